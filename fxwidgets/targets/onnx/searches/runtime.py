"""Faults of onnxruntime's own graph optimisation, in a model that is right."""

from dataclasses import replace

import onnx_ir as ir
import torch

from fxwidgets.bisection.methods import first_true
from fxwidgets.bisection.reproducer import result_reproducer
from fxwidgets.bisection.search import Search
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import uses
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.notation import counted
from fxwidgets.targets.onnx.searches.alignment import Alignment, onnx_item
from fxwidgets.targets.onnx.searches.backends import onnx_culprit
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.targets.onnx.searches.reproducing import exported_alone, with_getitems
from fxwidgets.targets.onnx.searches.submodels import reads, submodel
from fxwidgets.targets.onnx.session import onnx_session, ort_message, result_or_error
from fxwidgets.values.comparing import compare, worst

# How far back a reproducer reaches, until it holds the whole of the fused pattern.
_FUSED_DEPTHS = (1, 3, 10)
_STEP_OPS = ("Floor", "Ceil", "Round", "Sign")


def ort_optimiser_culprits(
    model: ir.Model, reference: LoweredReference
) -> list[Culprit]:
    """The first node at which optimised and unoptimised sessions differ."""
    aligned = Alignment(reference.bound, model)
    nodes = list(model.graph)
    title = "ONNX nodes with and without onnxruntime's optimisation"
    items = tuple(onnx_item(node, aligned.origin(node)) for node in nodes)
    start = Bisection("nodes", "binary", title, items)
    search = Search(start, reference.context.listen)
    found: dict[int, Difference | Exception | None] = {}

    def differs_by(count: int) -> bool:
        what = f"the first {counted(count, 'node')}"
        outcome = result_or_error(_prefix_differences, aligned, count, reference)
        found[count] = outcome if isinstance(outcome, Exception) else worst(outcome)
        return search.record([(0, count)], what, outcome).result != "pass"

    culprits = []
    if differs_by(len(nodes)):
        count = first_true(1, len(nodes), differs_by)
        node, outcome = nodes[count - 1], found[count]
        if outcome and (isinstance(outcome, Exception) or not _is_discontinuous(node)):
            culprits = [_culprit(aligned, node, outcome, reference)]
    return search.finish(culprits).culprits


def _prefix_differences(
    aligned: Alignment, count: int, reference: LoweredReference
) -> list[Difference]:
    """Compare only what leaves the prefix: a value that is fetched is never fused."""
    nodes = list(aligned.model.graph)
    later = {value for node in nodes[count:] for value in reads(node)}
    made = (value for node in nodes[:count] for value in node.outputs)
    leaving = [value for value in made if value in later or value.is_graph_output()]
    if not leaving:
        return []
    part = submodel(aligned.model, leaving, lambda value: False)
    sides = []
    for optimise in (False, True):
        with onnx_session(part.model, optimise=optimise) as run:
            feeds = map(aligned.feed, reference.values)
            sides.append([run(part.feed(known)) for known in feeds])
    return [
        compare(str(value.name), a, b, reference.tolerance, index)
        for index, plain, optimised in zip(reference.values, *sides, strict=True)
        for value, a, b in zip(leaving, plain, optimised, strict=True)
        if isinstance(a, torch.Tensor)
    ]


def _is_discontinuous(node: ir.Node) -> bool:
    """Whether one ULP in its input can flip its result, as for ``ArgMax``."""

    def is_float(value: ir.Value | None) -> bool:
        return bool(value and value.dtype and value.dtype.is_floating_point())

    discrete = any(map(is_float, node.inputs)) and not all(map(is_float, node.outputs))
    return discrete or node.op_type in _STEP_OPS


def _culprit(
    aligned: Alignment,
    node: ir.Node,
    outcome: Difference | Exception,
    reference: LoweredReference,
) -> Culprit:
    difference = outcome if isinstance(outcome, Difference) else None
    error = outcome if isinstance(outcome, Exception) else None
    fault = catalogue.WRONG_ONCE_OPTIMISED
    if error is not None:
        fault = catalogue.FAILS_ONCE_OPTIMISED.format(error=ort_message(error))
    origin = aligned.origin(node)
    origins = [origin] if origin in aligned.bound.position else []
    found = onnx_culprit(
        fault.format(uses=uses(origins), backend="onnxruntime"),
        "With onnxruntime's graph optimisation off, the outputs are right. This is "
        "the first node whose value it changes.",
        reference.context,
        [node],
        nodes=origins,
        error=error,
        difference=difference,
    )
    if not origins:
        return found
    index = difference.input_set if difference else next(iter(reference.values))
    for depth in _FUSED_DEPTHS:
        nodes = with_getitems(aligned.bound.leading_to(origins[0], depth))
        result, backend = exported_alone(reference, nodes, index)
        if result.failed:
            break
    caveat = "" if result.failed else ", and only inside the whole model"
    script = result_reproducer(result, backend, found.reason + caveat)
    return replace(found, script=script)
