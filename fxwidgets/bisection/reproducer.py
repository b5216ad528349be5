"""The script for a slice that a back end gets wrong."""

import io
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fxwidgets.bisection.slice_runner import SliceResult
from fxwidgets.bisection.slices import Slice
from fxwidgets.checking.target import Target
from fxwidgets.compat.fx_graphs import (
    defining_module,
    namespace_of,
    qualified_name,
    schema_of,
)
from fxwidgets.faults.scripts.literals import attribute_name, graph_lines, literal
from fxwidgets.faults.scripts.tensors import tensor_source
from fxwidgets.faults.scripts.writer import Script, bracketed, indented
from fxwidgets.records.culprits import Reproducer
from fxwidgets.values.nested import has_data, size_in_bytes, tensors_in

MAX_INLINE_ELEMENTS = 2_048
MAX_INLINE_WHEN_IRRELEVANT = 32
MAX_FILE_BYTES = 1 << 26

_LOAD_VALUES = """\
# Culprit.save_reproducer() writes the failing values beside this script.
saved = Path(globals().get("__file__", "script")).with_name({name!r})
if saved.exists():
    values = torch.load(saved{options})
else:
    print(f"{{saved}} is missing, so the values are only similar.")
{similar}"""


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
    script, graph, attributes = Script(), piece.graph(), piece.attributes()
    for node in _calls(graph, attributes):
        _import_or_declare(node, script, stub_from=None if needs_values else piece)
    data = {node.name: piece.given[node] for node in piece.inputs} | {
        attribute_name(name): value
        for name, value in attributes.items()
        if not isinstance(value, GraphModule)
    }
    file_name = f"{piece.nodes[0].name}_values.pt"
    values, file = _values(data, file_name, script, are_needed=needs_values)
    arguments = "".join(f"values[{node.name!r}], " for node in piece.inputs)
    run = [
        "module = Fault()",
        "module.training = False",
        "args, kwargs, dynamic_shapes = inputs(), {}, None",
        backend.script(script),
        "actual = exported(*inputs())",
    ]
    if tolerance:
        script.define_assert_close(*tolerance)
        run.append("assert_close(actual, module(*inputs()))")
    body = [
        values,
        *_classes("Fault", graph, attributes),
        f"def inputs():\n    return copy.deepcopy(({arguments.rstrip()}))",
        "\n".join(run),
    ]
    return Reproducer(script.text(headline, body), file, file_name if file else None)


def result_reproducer(result: SliceResult, backend: Target, reason: str) -> Reproducer:
    difference = None if result.error else result.difference
    tolerance = (difference.atol, difference.rtol) if difference else None
    return slice_reproducer(result.piece, backend, f"This {reason}.", tolerance)


def _values(
    values: dict[str, Any], file_name: str, script: Script, *, are_needed: bool
) -> tuple[str, bytes | None]:
    """Source that binds ``values``, and the file that it reads if they are large."""
    tensors = tensors_in(values)
    has_modules = any(isinstance(value, torch.nn.Module) for value in values.values())
    similar = _dictionary(values, MAX_INLINE_WHEN_IRRELEVANT)
    if not has_modules:
        if not are_needed or not all(map(has_data, tensors)):
            return similar, None
        if sum(tensor.numel() for tensor in tensors) <= MAX_INLINE_ELEMENTS:
            return _dictionary(values, MAX_INLINE_ELEMENTS), None
    if size_in_bytes(values) > MAX_FILE_BYTES:
        comment = "# The failing values are too large to keep. These are like them."
        return f"{comment}\n{similar}", None
    saved = io.BytesIO()
    torch.save(values, saved)
    script.imports.add("from pathlib import Path")
    options = ", weights_only=False" if has_modules else ""
    fields = {"name": file_name, "options": options, "similar": indented(similar)}
    return _LOAD_VALUES.format_map(fields), saved.getvalue()


def _dictionary(values: dict[str, Any], most: int) -> str:
    def special(value: Any, _: int) -> str | None:
        if isinstance(value, torch.nn.Module):
            name = attribute_name(type(value).__name__)
            is_stock = getattr(torch.nn, name, None) is type(value)
            is_leaf = is_stock and "\n" not in repr(value)
            return f"torch.nn.{value!r}.train({value.training})" if is_leaf else "None"
        return tensor_source(value, most) if torch.is_tensor(value) else None

    def wrapped(entry: str) -> str:
        if entry.count("'") > 2:  # Wrapping would break a string that has spaces.
            return entry
        breaks = {"break_long_words": False, "break_on_hyphens": False}
        return textwrap.fill(entry, 83, subsequent_indent=" " * 4, **breaks)  # type: ignore[arg-type]

    entries = [wrapped(f"{k!r}: {literal(v, special)}") for k, v in values.items()]
    seed = "torch.manual_seed(0)\n" * any("torch.rand" in entry for entry in entries)
    return seed + bracketed("values = {", entries, "}")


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
    body = textwrap.indent("\n".join(lines), "    ")
    yield f"class {name}(torch.nn.Module):\n{body}"


def _calls(graph: Graph, attributes: dict[str, Any]) -> Iterator[Node]:
    yield from (node for node in graph.nodes if node.op == "call_function")
    for value in attributes.values():
        if isinstance(value, GraphModule):
            yield from _calls(value.graph, dict(value.named_children()))


def _import_or_declare(node: Node, script: Script, stub_from: Slice | None) -> None:
    """Have the script import or declare the function that a node calls."""
    if namespace_of(node.target) is None:
        module = qualified_name(node.target).rpartition(".")[0]
        if module in sys.modules and module.partition(".")[0] != "torch":
            script.imports.add(f"import {module}")
    elif not script.has_operator(node.target):
        script.operators.add(node.target)
        declared = stub_from and _declaration(node, stub_from)
        home = defining_module(node.target)
        if declared:
            script.blocks.append(declared)
        elif home and home != "__main__":
            script.imports.add(f"import {home}")
        else:
            script.missing.append(f"an import or the definition of {node.target}.")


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
