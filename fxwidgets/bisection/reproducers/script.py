"""The script for a slice that a back end gets wrong."""

import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fxwidgets.bisection.reproducers.definitions import Definitions
from fxwidgets.bisection.reproducers.graph_text import attribute_name, graph_lines
from fxwidgets.bisection.reproducers.tensors import written_values
from fxwidgets.bisection.slices import Slice
from fxwidgets.compat.fx_graphs import (
    defining_module,
    namespace_of,
    qualified_name,
    schema_of,
)
from fxwidgets.records.culprits import Reproducer
from fxwidgets.values.nested import tensors_in

# Source that runs ``model`` on ``inputs()`` in a back end and binds ``actual``.
Recipe = Callable[[Definitions], str]

_CHECK = """\
expected = model(*inputs())
for want, got in zip(tree_leaves(expected), tree_leaves(actual), strict=True):
    want, got = torch.as_tensor(want), torch.as_tensor(got)
    if want.is_complex() and not got.is_complex():
        want = torch.view_as_real(want.resolve_conj())
    torch.testing.assert_close(
        got, want, atol={atol}, rtol={rtol}, equal_nan=True, check_device=False
    )"""


def slice_reproducer(
    piece: Slice,
    recipe: Recipe,
    headline: str,
    *,
    tolerance: tuple[float, float] | None = None,
    needs_values: bool = True,
) -> Reproducer:
    """A script that raises as long as the fault is there.

    Args:
        tolerance: The (atol, rtol) to compare with; ``None`` if the back end raises.
        needs_values: False if only the types and shapes of the values can matter.
    """
    graph, attributes = piece.graph(), piece.attributes()
    definitions = Definitions()
    for node in _calls(graph, attributes):
        _provide(node, definitions, stand_in=None if needs_values else piece)
    data = {node.name: piece.given[node] for node in piece.inputs} | {
        attribute_name(name): value
        for name, value in attributes.items()
        if not isinstance(value, GraphModule)
    }
    file_name = f"{piece.nodes[0].name}_values.pt"
    values = written_values(data, file_name, matter=needs_values)
    definitions.imports.update(values.imports, ["import copy"])
    arguments = "".join(f"values[{node.name!r}], " for node in piece.inputs)
    body = [
        values.source,
        *_classes("Fault", graph, attributes),
        f"def inputs():\n    return copy.deepcopy(({arguments.rstrip()}))",
        f"model = Fault()\nmodel.training = False\n{recipe(definitions)}",
    ]
    if tolerance:
        definitions.imports.add("from torch.utils._pytree import tree_leaves")
        body[-1] += "\n\n" + _CHECK.format(atol=tolerance[0], rtol=tolerance[1])
    comment = f"{' '.join(headline.split())} Seen with torch {torch.__version__}."
    printable = "".join(c if c.isprintable() else "?" for c in comment)
    header = textwrap.fill(printable, 88, initial_indent="# ", subsequent_indent="# ")
    script = f"{header}\n" + "\n\n\n".join([*definitions.lines(), *body]) + "\n"
    return Reproducer(script, values.file, file_name if values.file else None)


def _classes(name: str, graph: Graph, attributes: dict[str, Any]) -> Iterator[str]:
    """The class of a graph, after those of its subgraphs."""
    setup = []
    for target, value in attributes.items():
        field = attribute_name(target)
        if isinstance(value, GraphModule):
            inner = f"{name}_{field}"
            yield from _classes(inner, value.graph, dict(value.named_children()))
            setup.append(f"self.{field} = {inner}()")
        elif isinstance(value, torch.Tensor):
            setup.append(f"self.register_buffer({field!r}, values[{field!r}])")
        else:
            setup.append(f"self.{field} = values[{field!r}]")
    lines = graph_lines(graph)
    if setup:
        statements = [f"    {line}" for line in ("super().__init__()", *setup)]
        lines = ["def __init__(self):", *statements, "", *lines]
    yield f"class {name}(torch.nn.Module):\n" + textwrap.indent(
        "\n".join(lines), "    "
    )


def _calls(graph: Graph, attributes: dict[str, Any]) -> Iterator[Node]:
    yield from (node for node in graph.nodes if node.op == "call_function")
    for value in attributes.values():
        if isinstance(value, GraphModule):
            yield from _calls(value.graph, dict(value.named_children()))


def _provide(node: Node, definitions: Definitions, stand_in: Slice | None) -> None:
    """Have the script import or declare the function that a node calls."""
    if namespace_of(node.target) is None:
        module = qualified_name(node.target).rpartition(".")[0]
        if module in sys.modules and module.partition(".")[0] != "torch":
            definitions.imports.add(f"import {module}")
    elif not definitions.can_spell(node.target):
        definitions.custom_operators.add(node.target)
        declared = stand_in and _declaration(node, stand_in)
        home = defining_module(node.target)
        if declared:
            definitions.blocks.append(declared)
        elif home and home != "__main__":
            definitions.imports.add(f"import {home}")
        else:
            note = f"# Import or paste the definition of {node.target} here."
            definitions.blocks.append(note)


def _declaration(node: Node, piece: Slice) -> str | None:
    """A custom operator with only a schema and result types: enough to export it."""
    schema = schema_of(node.target)
    results = tensors_in(list(piece.results.values()))
    if schema is None or not results:
        return None
    name, bracket, signature = schema.partition("(")
    blanks = ", ".join(
        f"torch.empty({list(t.shape)}, dtype={t.dtype})" for t in results
    )
    if schema.endswith("[]"):
        blanks = f"[{blanks}]"
    return (
        "# The operator's declaration. What it computes does not matter here.\n"
        f"torch.library.define({name!r}, {bracket + signature!r})\n"
        f"torch.library.register_fake({name!r}, lambda *args, **kwargs: ({blanks}))"
    )
