"""The script for a slice that a back end gets wrong."""

from collections.abc import Iterator
from typing import Any

from torch.fx import Graph, GraphModule, Node

from fxwidgets.bisection.slice_runner import SliceResult
from fxwidgets.bisection.slices import Slice
from fxwidgets.checking.target import Target
from fxwidgets.compat.fx_graphs import schema_of
from fxwidgets.faults.scripts.comparison import define_assert_close
from fxwidgets.faults.scripts.graphs import graph_classes
from fxwidgets.faults.scripts.layout import indented, tuple_source
from fxwidgets.faults.scripts.operators import operator_key
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.records.culprits import Reproducer
from fxwidgets.values.nested import tensors_in


def slice_reproducer(
    piece: Slice,
    backend: Target,
    headline: str,
    tolerance: tuple[float, float] | None = None,
    *,
    needs_values: bool = True,
) -> Reproducer:
    """A script that raises as long as the fault is there.

    Args:
        tolerance: The (atol, rtol) to compare with; ``None`` if the back end raises.
        needs_values: False if only the types and shapes of the values can matter.
    """
    script = StandaloneScript(needs_values=needs_values)
    graph, attributes = piece.graph(), piece.attributes()
    for node in () if needs_values else _calls(graph, attributes):
        if not script.has_operator(node.target) and (text := _declaration(node, piece)):
            script.operators.add(operator_key(node.target))
            script.blocks.append(text)
    given = [script.named(piece.given[node], node.name) for node in piece.inputs]
    classes = [*graph_classes(script, "Fault", graph, attributes)]
    run = [
        "module = Fault()",
        "module.training = False",
        "args, kwargs, dynamic_shapes = inputs(), {}, None",
        backend.script(script),
        "actual = exported(*inputs())",
    ]
    if tolerance:
        define_assert_close(script, *tolerance)
        run.append("assert_close(actual, module(*inputs()))")
    inputs = indented(f"return copy.deepcopy({tuple_source(given)})")
    body = [*classes, f"def inputs():\n{inputs}", "\n".join(run)]
    return script.reproducer(headline, body, piece.nodes[0].name)


def result_reproducer(result: SliceResult, backend: Target, reason: str) -> Reproducer:
    difference = None if result.error else result.difference
    tolerance = (difference.atol, difference.rtol) if difference else None
    return slice_reproducer(result.piece, backend, f"This {reason}.", tolerance)


def _calls(graph: Graph, attributes: dict[str, Any]) -> Iterator[Node]:
    yield from (node for node in graph.nodes if node.op == "call_function")
    for value in attributes.values():
        if isinstance(value, GraphModule):
            yield from _calls(value.graph, dict(value.named_children()))


def _declaration(node: Node, piece: Slice) -> str | None:
    """A custom operator with only a schema and result types: enough to export it."""
    schema = schema_of(node.target)
    results = tensors_in(list(piece.results.values()))
    if schema is None or not results:
        return None
    name, bracket, signature = schema.partition("(")
    empties = [f"torch.empty({list(t.shape)}, dtype={t.dtype})" for t in results]
    blanks = f"[{', '.join(empties)}]" if schema.endswith("[]") else ", ".join(empties)
    return (
        "# The operator's declaration. What it computes does not matter here.\n"
        f"torch.library.define({name!r}, {bracket + signature!r})\n"
        f"torch.library.register_fake({name!r}, lambda *args, **kwargs: ({blanks}))"
    )
