"""Fake tensors: finding a graph's mode, and computing in it without adding guards."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, has_free_unbacked_symbols
from torch.fx.node import map_aggregate

from fxwidgets.compat.fx_graphs import example_size
from fxwidgets.compat.fx_nodes import node_value, target_name


def fake_mode_of(graph: fx.Graph) -> FakeTensorMode | None:
    """The mode of the fake tensors that a tracer left on the graph's nodes."""
    values = map(node_value, graph.nodes)
    return next((v.fake_mode for v in values if isinstance(v, FakeTensor)), None)


def new_fake_mode() -> FakeTensorMode:
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def as_fake(value: Any, mode: FakeTensorMode) -> Any:
    """A tensor as a fake one of ``mode``; anything else as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    if not isinstance(value, FakeTensor):
        return mode.from_tensor(value, static_shapes=True)
    if value.fake_mode is mode:
        return value
    with mode:  # make_fx leaves each node with a mode of its own.
        return example_of(value)


@contextmanager
def computing_in(mode: FakeTensorMode) -> Iterator[None]:
    """Compute shapes, adding no guard to the program that the mode belongs to."""
    with ExitStack() as stack:
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.suppress_guards())
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        with mode, enable_python_dispatcher(), torch.no_grad():
            yield


def autocast_around(subgraph: fx.Node) -> AbstractContextManager[Any]:
    """The ``autocast`` context, if any, in which this node's subgraph runs."""
    for user in subgraph.users:
        if target_name(user.target) == "higher_order.wrap_with_autocast":
            return torch.autocast(*user.args[:4])  # type: ignore[arg-type]
    return nullcontext()


def depends_on_data(value: Any) -> bool:
    """Whether ``value`` has a data-dependent size, that is, an unbacked symbol."""
    symbolic = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    items = value if isinstance(value, tuple | list) else [value]
    return any(has_free_unbacked_symbols(v) for v in items if isinstance(v, symbolic))


def example_of(value: Any) -> Any:
    """A real, uninitialised value of the sizes that ``value`` was traced at."""

    def example(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            sizes, strides = ([*map(example, s)] for s in (item.shape, item.stride()))
            return torch.empty_strided(
                sizes, strides, dtype=item.dtype, device=item.device
            )
        return example_size(item)

    return map_aggregate(value, example)
