"""Faults of onnxruntime's own graph optimisation, in a model that is right."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import Node

from fxwidgets.bisection.findings import node_culprit, trial_reproducer, uses
from fxwidgets.bisection.methods import first_true
from fxwidgets.bisection.onnx import advice
from fxwidgets.bisection.onnx.alignment import Alignment, describe_onnx, onnx_item
from fxwidgets.bisection.onnx.baseline import Baseline
from fxwidgets.bisection.onnx.parts import part_of, reads
from fxwidgets.bisection.onnx.reproducing import exported_alone, with_picks
from fxwidgets.bisection.search import Search
from fxwidgets.exporters.onnx_session import onnx_session
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import compare, worst

# onnxruntime's fusions span a handful of nodes.
MAX_FUSED_DEPTH = 4

_STEPS = ("Floor", "Ceil", "Round", "Sign")


def runtime_optimiser_culprits(model: ir.Model, baseline: Baseline) -> list[Culprit]:
    """The first node at which optimised and unoptimised sessions part."""
    aligned = Alignment(baseline.subject, model)
    nodes = list(model.graph)
    title = "ONNX nodes with and without onnxruntime's optimisation"
    items = tuple(onnx_item(node, aligned.origin(node)) for node in nodes)
    search = Search(Bisection("nodes", "binary", title, items), baseline.inquiry.listen)
    found: dict[int, Difference | None] = {}

    def parts_by(count: int) -> bool:
        differences = _prefix_differences(aligned, nodes, count, baseline)
        search.record([(0, count)], f"the first {count} nodes", differences)
        found[count] = worst(differences)
        return not all(difference.close for difference in differences)

    culprits = []
    if parts_by(len(nodes)):
        count = first_true(1, len(nodes), parts_by)
        if not _tips_over(nodes[count - 1]):
            culprits = [_culprit(aligned, nodes[count - 1], found[count], baseline)]
    search.update(culprits=culprits, finished=True)
    return culprits


def _prefix_differences(
    aligned: Alignment, nodes: Sequence[ir.Node], count: int, baseline: Baseline
) -> list[Difference]:
    """Compare only what leaves the prefix: a value that is fetched is never fused."""
    later = {value for node in nodes[count:] for value in reads(node)}
    leaving = [
        value
        for node in nodes[:count]
        for value in node.outputs
        if value in later or value.is_graph_output()
    ]
    if not leaving:
        return []
    part = part_of(aligned.model, leaving, lambda value: False)
    sides: list[list[list[Any]]] = []
    for optimise in (False, True):
        with onnx_session(part.model, optimise=optimise) as run:
            feeds = map(aligned.feed, baseline.inquiry.input_sets.values())
            sides.append([run(part.feed(known)) for known in feeds])
    return [
        compare(str(value.name), a, b, baseline.tolerance, index)
        for index, plain, optimised in zip(baseline.values, *sides, strict=True)
        for value, a, b in zip(leaving, plain, optimised, strict=True)
        if isinstance(a, torch.Tensor)
    ]


def _tips_over(node: ir.Node) -> bool:
    """Whether a last digit in its input is enough to change its result altogether."""

    def is_float(value: ir.Value | None) -> bool:
        return (
            value is not None
            and value.dtype is not None
            and value.dtype.is_floating_point()
        )

    discrete = any(map(is_float, node.inputs)) and not all(map(is_float, node.outputs))
    return discrete or node.op_type in _STEPS


def _culprit(
    aligned: Alignment, node: ir.Node, difference: Difference | None, baseline: Baseline
) -> Culprit:
    fault = "is right in the ONNX model, and wrong once onnxruntime optimises the graph"
    fields: dict[str, Any] = {
        "onnx_nodes": describe_onnx([node]),
        "difference": difference,
        "advice": advice.WITHOUT_RUNTIME_OPTIMISER,
        "evidence": "With onnxruntime's graph optimisation off, the outputs are right. "
        "This is the first node whose value it changes.",
    }
    origin = aligned.origin(node)
    if origin is None or origin not in aligned.subject.position or difference is None:
        return Culprit(kind=Kind.RUNTIME_OPTIMISER, reason=fault, **fields)
    reason = f"{uses([origin])}, which {fault}"
    culprit = node_culprit([origin], Kind.RUNTIME_OPTIMISER, reason, **fields)
    nodes: set[Node] = {origin}
    for _ in range(MAX_FUSED_DEPTH):
        nodes |= {
            n for m in nodes for n in m.all_input_nodes if n in aligned.subject.position
        }
        trial, backend = exported_alone(
            baseline, with_picks([*nodes]), difference.input_set
        )
        if trial.failed:
            break
    return replace(culprit, script=trial_reproducer(trial, backend, reason))
