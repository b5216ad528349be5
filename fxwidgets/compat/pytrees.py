"""Torch's pytrees, which decide what inputs and outputs an export accepts."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.utils import _pytree as pytree

CACHE_SETUP = (
    "from transformers.exporters.exporter_dynamo import "
    "register_cache_pytrees_for_model\n"
    "register_cache_pytrees_for_model(model)"
)

IMPORT_TREE_LEAVES = "from torch.utils._pytree import tree_leaves"
IMPORT_PYTREE = "from torch.utils import _pytree as pytree"

_EXPORTABLE = (torch.Tensor, bool, int, float, str, type(None), torch.ScriptObject)


def leaves(value: Any) -> list[Any]:
    return list(pytree.tree_leaves(value))


def with_leaves(value: Any, new_leaves: Iterable[Any]) -> Any:
    return pytree.tree_unflatten(new_leaves, pytree.tree_structure(value))


def spec_from_text(text: str) -> Any:
    """A serialised ``TreeSpec``; ``None`` if it names an unregistered class."""
    try:
        return pytree.treespec_loads(text)
    except Exception:
        return None


def mapped_besides_caches(function: Callable[[Any], Any], value: Any) -> Any:
    """``tree_map``, except that a cache stays the object that its caller holds."""
    return pytree.tree_map(function, value, is_leaf=is_cache)


def rebuilt_outputs(program: torch.export.ExportedProgram, outputs: list[Any]) -> Any:
    """What the program would return, from outputs that may lack its constants."""
    specs = program.graph_signature.output_specs
    args = [spec.arg for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    constants = {
        i: a.value for i, a in enumerate(args) if isinstance(a, ConstantArgument)
    }
    if len(outputs) != len(args) - len(constants):
        constants = {i: value for i, value in constants.items() if value is None}
    parts = [*outputs]
    for index, value in constants.items():
        parts.insert(index, value)
    return pytree.tree_unflatten(parts, program.call_spec.out_spec)


def registered_children(value: Any) -> list[Any] | None:
    """The parts of an instance of a registered class; ``None`` for anything else."""
    node = pytree.SUPPORTED_NODES.get(type(value))
    return None if node is None else list(node.flatten_fn(value)[0])


def unregistered(value: Any) -> list[Any]:
    """The objects in ``value`` that ``torch.export`` can neither flatten nor accept."""
    return [
        leaf
        for leaf in leaves(value)
        if not isinstance(leaf, _EXPORTABLE)
        and not pytree.is_constant_class(type(leaf))
    ]


def untraceable(value: Any) -> list[Any]:
    """The objects in ``value`` that TorchScript's tracer refuses."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items for found in untraceable(item)]
    return [] if isinstance(value, _EXPORTABLE) else [value]


def is_cache(value: Any) -> bool:
    """Whether ``value`` is one of transformers' caches, or of a subclass."""
    return "transformers" in sys.modules and any(
        cls.__module__.startswith("transformers.") and cls.__name__.endswith("Cache")
        for cls in type(value).__mro__
    )


def register_caches(model: nn.Module) -> bool:
    """Register transformers' caches as pytrees, permanently. False if it is too old."""
    try:
        from transformers.exporters import exporter_dynamo
    except ImportError:
        return False
    for path in cache_definers(model):
        exporter_dynamo.register_cache_pytrees_for_model(model.get_submodule(path))  # type: ignore[arg-type]
    return True


def cache_definers(model: nn.Module) -> list[str]:
    """The model, and a module from each other file that may define a cache class."""
    by_file: dict[str, str] = {}
    for path, module in model.named_modules():
        by_file.setdefault(type(module).__module__, path)
    return [path for name, path in by_file.items() if not path or _defines_cache(name)]


def _defines_cache(module_name: str) -> bool:
    members = getattr(sys.modules.get(module_name), "__dict__", {}).values()
    own = (c for c in members if isinstance(c, type) and c.__module__ == module_name)
    return any("Cache" in cls.__name__ for cls in own)
