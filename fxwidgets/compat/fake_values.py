"""Fake tensors: finding a graph's mode, and computing in it without leaving a trace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, has_free_unbacked_symbols
from torch.fx.node import map_aggregate

from fxwidgets.compat.fx_nodes import node_value

__all__ = [
    "FakeTensorMode",
    "as_fake",
    "computing_in",
    "depends_on_data",
    "example_of",
    "fake_mode_of",
    "new_fake_mode",
]


def fake_mode_of(graph: fx.Graph) -> FakeTensorMode | None:
    """The mode of the fake tensors that a tracer left on the graph's nodes."""
    values = map(node_value, graph.nodes)
    return next((v.fake_mode for v in values if isinstance(v, FakeTensor)), None)


def new_fake_mode() -> FakeTensorMode:
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def as_fake(value: Any, mode: FakeTensorMode) -> Any:
    """A tensor as a fake one of the same sizes; anything else as it is."""
    if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor):
        return value
    return mode.from_tensor(value, static_shapes=True)


@contextmanager
def computing_in(mode: FakeTensorMode) -> Iterator[None]:
    """Compute shapes, adding no guard to the program that the mode belongs to."""
    with ExitStack() as stack:
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.suppress_guards())
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        with mode, enable_python_dispatcher(), torch.no_grad():
            yield


def depends_on_data(value: Any) -> bool:
    """Whether ``value`` has a size that is known only once the graph runs."""
    symbolic = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    items = value if isinstance(value, tuple | list) else [value]
    return any(has_free_unbacked_symbols(v) for v in items if isinstance(v, symbolic))


def example_of(value: Any) -> Any:
    """A real value, with no data worth reading, of the sizes ``value`` was traced at."""

    def example(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            sizes, strides = ([*map(example, s)] for s in (item.shape, item.stride()))
            return torch.empty_strided(
                sizes, strides, dtype=item.dtype, device=item.device
            )
        symbolic = isinstance(item, torch.SymInt | torch.SymFloat | torch.SymBool)
        return item.node.hint if symbolic else item

    return map_aggregate(value, example)
