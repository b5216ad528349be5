"""Copying graph modules without copying their weights."""

import copy
from typing import Any, TypeVar

import torch
from torch import fx, nn

_Module = TypeVar("_Module", bound=nn.Module)
_BUILT_IN = ("builtins", "collections")


def copy_module(module: _Module, *, own_tensors: bool = False) -> _Module:
    """A copy whose graphs, submodules and attributes can be edited freely.

    ``deepcopy`` would copy the weights too, and drop a graph module's hooks.

    Args:
        own_tensors: Give the copy its own tensor objects, over the same memory, so
            that assigning to their ``data`` or ``requires_grad`` stays in the copy.
    """
    result: _Module = _Copier(own_tensors).copy(module)
    return result


def copy_graph(graph: fx.Graph) -> fx.Graph:
    """A copy with the same names and metadata, called in the same way."""
    result = fx.Graph(tracer_cls=graph._tracer_cls)
    result.set_codegen(copy.copy(graph._codegen))
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        copies[node] = result.node_copy(node, copies.__getitem__)
    return result


class _Copier:
    def __init__(self, own_tensors: bool) -> None:
        self._own_tensors = own_tensors
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, torch.Tensor):
            return self._copies.setdefault(id(value), self._tensor(value))
        if isinstance(value, nn.Module):
            return self._module(value)
        if not isinstance(value, dict | list | set):
            return value
        result = self._copies[id(value)] = copy.copy(value)
        if isinstance(value, dict | list) and type(value).__module__ in _BUILT_IN:
            for key in value if isinstance(value, dict) else range(len(value)):
                result[key] = self.copy(value[key])  # type: ignore[index]
        return result

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        cls = type(tensor)
        if not self._own_tensors or nn.parameter.is_lazy(tensor):
            return tensor
        if issubclass(cls, nn.Parameter):
            own = torch.Tensor._make_subclass(cls, tensor.data, tensor.requires_grad)
            vars(own).update(vars(tensor))
            return own
        return tensor.data if cls is torch.Tensor else tensor

    def _module(self, module: nn.Module) -> nn.Module:
        if isinstance(module, torch.jit.ScriptModule):
            return module  # Its state is not in Python.
        # For a graph module this makes a new class, to hold its own ``forward``.
        result = self._copies[id(module)] = type(module).__new__(type(module))
        vars(result).update({k: self.copy(v) for k, v in vars(module).items()})
        if isinstance(module, fx.GraphModule):
            type(result).__name__ = type(module).__name__
            result.graph = copy_graph(module.graph)  # type: ignore[assignment]
        return result
