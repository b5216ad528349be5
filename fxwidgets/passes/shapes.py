"""Keeping the shape metadata of a graph's nodes up to date as passes edit it."""

import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx, nn
from torch.fx.node import map_aggregate, map_arg

from fxwidgets.compat.fake_values import (
    FakeTensorMode,
    as_fake,
    autocast_around,
    computing_in,
    depends_on_data,
    fake_mode_of,
    new_fake_mode,
)
from fxwidgets.compat.fx_nodes import node_location, node_value
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.passes.execution import visit_nodes
from fxwidgets.passes.fx_reader import attribute, value_type
from fxwidgets.values.inputs import InputSet

Calls = dict[fx.Node, tuple[Any, ...]]

_ATTRIBUTE_OPS = ("get_attr", "call_module")


def graph_modules(root: nn.Module) -> Iterator[fx.GraphModule]:
    """``root`` and its subgraphs."""
    return (module for module in root.modules() if isinstance(module, fx.GraphModule))


def calls_in(root: fx.GraphModule) -> Calls:
    """Each node's target and arguments, to tell later which nodes a pass touched."""
    return {
        node: (node.target, node.args, node.kwargs)
        for module in graph_modules(root)
        for node in module.graph.nodes
    }


def infer_shapes(module: fx.GraphModule, input_set: InputSet) -> None:
    """Give shapes to a graph that has none, such as one from ``symbolic_trace``."""
    if fake_mode_of(module.graph) is not None:
        return
    mode = new_fake_mode()

    def set_value(node: fx.Node, value: Any) -> None:
        if not isinstance(value, nn.Module):
            node.meta["val"] = map_aggregate(value, lambda v: as_fake(v, mode))

    visit_nodes(module, input_set, set_value)


def keep_input_shapes(before: fx.GraphModule, after: fx.GraphModule) -> None:
    """Copy the placeholders' shapes to a graph that a pass rebuilt without them."""
    olds, news = (m.graph.find_nodes(op="placeholder") for m in (before, after))
    if len(olds) == len(news) and fake_mode_of(after.graph) is None:
        for old, new in zip(olds, news, strict=True):
            if (value := node_value(old)) is not None:
                new.meta["val"] = value


def refresh_shapes(
    module: fx.GraphModule, earlier: Calls, diagnostics: DiagnosticLog
) -> None:
    """Recompute the shapes of the nodes that a pass touched, and those downstream."""
    mode = fake_mode_of(module.graph)
    reshaped: set[fx.Node] = set()
    for node in module.graph.nodes:
        attr = attribute(module, node.target) if node.op in _ATTRIBUTE_OPS else None
        if isinstance(attr, fx.GraphModule):
            with autocast_around(node):
                refresh_shapes(attr, earlier, diagnostics)
        if mode is None or not _is_stale(node, earlier, reshaped):
            continue
        old = node_value(node)
        try:
            _refresh(module, node, mode)
        except Exception as error:
            _clear_shape(node)
            diagnostics.add(
                "unknown-shape",
                logging.WARNING,
                f"The shape of `{node.name}` is unknown: {summary(error)}",
                location=node_location(node),
            )
        if value_type(old) != value_type(node_value(node)):
            reshaped.add(node)


def _is_stale(node: fx.Node, earlier: Calls, reshaped: set[fx.Node]) -> bool:
    if node.op in ("placeholder", "output"):
        return False
    if node.op in _ATTRIBUTE_OPS:  # It can be swapped without editing the graph.
        return bool(node.users)
    call = earlier.get(node)
    return (
        call is None
        or call[0] != node.target
        or call[1] is not node.args
        or call[2] is not node.kwargs
        or not reshaped.isdisjoint(node.all_input_nodes)
    )


def _refresh(module: fx.GraphModule, node: fx.Node, mode: FakeTensorMode) -> None:
    old = node_value(node)
    if node.op == "get_attr":
        attr = attribute(module, str(node.target))
        if isinstance(attr, torch.Tensor) and value_type(attr) != value_type(old):
            node.meta["val"] = as_fake(attr, mode)
        return
    if any(s.op != "get_attr" and node_value(s) is None for s in node.all_input_nodes):
        _clear_shape(node)
        return
    value = _fake_value(module, node, mode)
    # A data-dependent size would get a new unbacked symbol, with no runtime assertions.
    if old is None or not (depends_on_data(value) and depends_on_data(old)):
        _clear_shape(node)
        node.meta["val"] = value


def _fake_value(module: fx.GraphModule, node: fx.Node, mode: FakeTensorMode) -> Any:
    def value_of(source: fx.Node) -> Any:
        value = node_value(source)
        if value is None:
            return attribute(module, str(source.target))
        return map_aggregate(value, detached)

    def detached(value: Any) -> Any:
        # An in-place operator must not reshape a value that the user's graph shares.
        is_tensor = isinstance(value, torch.Tensor)
        return as_fake(value, mode).detach() if is_tensor else value

    target: Any = node.target
    if node.op == "call_module":
        target = module.get_submodule(target)
        state = (*target.named_parameters(), *target.named_buffers())
        fakes = {name: as_fake(tensor, mode) for name, tensor in state}
    with computing_in(mode):
        args: Any = map_arg(node.args, value_of)
        kwargs: Any = map_arg(node.kwargs, value_of)
        if node.op == "call_module":
            return torch.func.functional_call(target, fakes, tuple(args), dict(kwargs))
        if node.op == "call_method":
            return getattr(args[0], target)(*args[1:], **kwargs)
        return target(*args, **kwargs)


def _clear_shape(node: fx.Node) -> None:
    for key in ("val", "example_value", "tensor_meta"):
        node.meta.pop(key, None)
