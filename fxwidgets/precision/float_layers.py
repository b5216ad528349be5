"""Which layers must stay in float, confirmed by quantising again without them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.fx_nodes import label_of, node_module
from fxwidgets.eager.models import name_of
from fxwidgets.faults.culprits import culprit
from fxwidgets.precision.pairs import ConvertedGraph
from fxwidgets.precision.ranges import explanations
from fxwidgets.precision.search import FloatSearch, sqnr_of
from fxwidgets.precision.sensitivity import Sensitivity
from fxwidgets.records.bisections import Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Progress
from fxwidgets.records.noise import decibels
from fxwidgets.records.notation import counted
from fxwidgets.values.comparing import worst

MAX_CONFIRMATIONS = 3
# A back end's integer kernels round in their own way. A larger gap, in dB, is a fault.
ROUNDING_GAP = 6.0


@dataclass
class FloatLayers:
    """What the search found.

    Attributes:
        context, result: The run with the culprits in float, and its export. If that
            fails, it has some other fault.
        gains: For each module, what the output gains when it alone is in float.
    """

    context: RunContext
    result: ExportResult
    culprits: list[Culprit] = field(default_factory=list)
    gains: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def find_float_layers(
    context: RunContext, result: ExportResult, graph: ConvertedGraph
) -> FloatLayers:
    """Search the converted graph of an export whose SQNR is too low."""
    least, index = context.tolerance.min_sqnr, result.failed_set
    assert least is not None
    assert index is not None
    sets = result.request.input_sets
    sensitivity = Sensitivity(graph, sets, index, context.tolerance)
    found = FloatLayers(context, result)
    in_graph = sqnr_of(worst(sensitivity.differences(())))
    gap = in_graph - sqnr_of(worst(result.differences))
    if in_graph >= least and not gap < ROUNDING_GAP:
        return found
    search = FloatSearch(_items(graph), sensitivity.differences, context.listen)
    ranked = sensitivity.ranked(partial(_tell, context, "Quantising each layer alone"))
    wanted, layers = least + (gap if in_graph >= least else 0), list[str]()
    for _ in range(MAX_CONFIRMATIONS):
        context.listen(Progress("Looking for the layers that must stay in float"))
        layers = search.smallest(ranked, wanted)
        found.context, found.result = _confirmation(context, result, search, layers)
        gap = search.sqnr_with(layers) - sqnr_of(worst(found.result.differences))
        if not (found.result.failed and found.result.error is None):
            break
        if not gap < ROUNDING_GAP:
            break
        wanted = least + gap + 0.1
    found.culprits = _culprits(found, search, sensitivity, layers)
    found.notes += _notes(found, len(graph.layers))
    search.bisection.finish(found.culprits)
    found.gains = sensitivity.gains(partial(_tell, context, "Leaving each in float"))
    return found


def _tell(context: RunContext, stage: str, done: int, count: int) -> None:
    context.listen(Progress(f"{stage} ({done} of {count})"))


def _items(graph: ConvertedGraph) -> list[Item]:
    heads = ((layer, nodes[0]) for layer, nodes in graph.layers.items())
    return [Item(layer, label_of(head), node_module(head)) for layer, head in heads]


def _confirmation(
    context: RunContext,
    failed: ExportResult,
    search: FloatSearch,
    layers: Sequence[str],
) -> tuple[RunContext, ExportResult]:
    assert context.options.recipe is not None
    what = f"Quantising again with {search.listed(layers)} in float"
    context.listen(Progress(what))
    context = context.with_options(quantizer=context.options.recipe.leaving(layers))
    result = export_and_check(context, failed.request)
    search.record(layers, what, result.error or result.differences)
    return context, result


def _culprits(
    found: FloatLayers, search: FloatSearch, sensitivity: Sensitivity, layers: list[str]
) -> list[Culprit]:
    graph, modules = sensitivity.graph, found.context.modules
    explained = explanations(sensitivity.run(graph.layers), layers)
    others = " and the other culprits in float" if layers[1:] else ""
    confirmed = _confirmed(found.result, len(layers))
    culprits = []
    for layer in layers:
        without = search.worst_with([each for each in layers if each != layer])
        made = culprit(
            explained[layer].fault,
            f"With it quantised{others}, {without}. {confirmed}",
            nodes=graph.layers[layer][:1],
            layer=layer,
            difference=without,
            quantized=explained[layer].tensor,
        )
        path = made.module if made.module and made.module in modules else ""
        culprits.append(replace(made, module=path, module_type=name_of(modules[path])))
    return culprits


def _confirmed(result: ExportResult, count: int) -> str:
    which = "it" if count == 1 else f"all {count}"
    if result.failed:
        return (
            f"Bypassing the quantisation of {which} restores the converted graph, but "
            "the export that leaves them in float still fails."
        )
    ratio = decibels(sqnr_of(worst(result.differences)))
    return f"Quantised again with {which} in float, the worst result is {_at(ratio)}."


def _at(ratio: str) -> str:
    return ratio if ratio == "exact" else f"at {ratio}"


def _notes(found: FloatLayers, total: int) -> list[str]:
    count = len(found.culprits)
    if found.result.failed or not count:
        return []
    if count == total:
        return [
            "No layer can stay quantised. Try another quantizer, or lower `min_sqnr`."
        ]
    ratio = decibels(sqnr_of(worst(found.result.differences)))
    return [
        f"Quantised again with {count} of the {counted(total, 'layer')} in float, the "
        f"worst result is {_at(ratio)}."
    ]
