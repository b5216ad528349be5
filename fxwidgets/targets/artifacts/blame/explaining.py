"""From a value that a file gets wrong to its culprit: a module, operator and line."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import torch

from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.eager.models import name_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.graphs import GraphNode
from fxwidgets.records.modules import is_within
from fxwidgets.records.noise import decibels
from fxwidgets.targets.artifacts.blame.eager_values import EagerValues
from fxwidgets.targets.artifacts.blame.search import ValueSearch
from fxwidgets.targets.artifacts.blame.weights import differing_weight
from fxwidgets.targets.artifacts.inputs import quoted

_MAX_NODES = 8


def explained(
    search: ModuleSearch, values: ValueSearch, wrong: Sequence[str], *, is_mended: bool
) -> Iterator[tuple[str, Culprit]]:
    """For each wrong value, a culprit at the first operator whose result is missing.

    Operators and lines are the eager run's. The file's own may be of older code.
    """
    graph, pairs = values.graph, values.pairs
    parts = {name: graph.leading_to(name, pairs) for name in wrong}
    suspects = {name: _suspects(values, name) for name in wrong}
    inner = {n: [v for node in part for v in node.results] for n, part in parts.items()}
    computed = values.run([value for each in inner.values() for value in each], pairs)
    run = values.run_eagerly(set[str]().union(*suspects.values()))
    for at, name in enumerate(wrong):
        theirs = [
            *map(computed.get, inner[name]),
            *values.fed(values.cuts(name)).values(),
        ]
        missing = _missing(values, run, suspects[name], filter(torch.is_tensor, theirs))
        nodes = run.leading_to(pairs[name].node.name, missing)
        first, *rest = [n for n in nodes if n.name in run.acting] or nodes[-1:]
        path, fault = first.module or "", _fault(search, values, name, [first, *rest])
        is_unexplained = fault is catalogue.DIFFERS_IN_FILE
        if is_unexplained and any(values.bypasses(name, e) for e in wrong[:at]):
            continue
        evidence = (
            f"Given eager's inputs, {values.own[name]}. This is the first operator on "
            "the way whose result the file does not compute."
        )
        if is_mended:
            evidence += " With eager's results for the culprits, the file agrees."
        yield (
            name,
            culprit(
                fault,
                evidence,
                module=path,
                module_type=name_of(search.modules[path]),
                location=first.location,
                op=f"aten.{first.target}"
                if hasattr(torch.ops.aten, first.target)
                else None,
                difference=values.own[name],
                **graph.culprit_fields(parts[name][-_MAX_NODES:]),
            ),
        )


def _suspects(values: ValueSearch, name: str) -> set[str]:
    """The eager operators that a value's nodes stand for.

    They are those of its module, and any that lead there from real-valued data. The
    rest, such as masks, an exporter may compute in a way of its own.
    """
    tensor, run = values.pairs[name], values.eager
    trusted = {each.node.name for each in values.pairs.values()}
    data, inside = trusted | run.real_inputs, set()
    for node in run.nodes:
        if not data.isdisjoint(node.inputs):
            data.add(node.name)
        if node.module is not None and node.name not in trusted:
            is_own = is_within(node.module, tensor.maker)
            inside |= {node.name} if is_own or node.name in data else set()
    return {node.name for node in run.leading_to(tensor.node.name, inside)}


def _missing(
    values: ValueSearch,
    run: EagerValues,
    suspects: Collection[str],
    theirs: Iterable[torch.Tensor],
) -> set[str]:
    """The suspects with a result that the file lacks, in any order of its elements."""
    known = [*map(_elements, theirs)]

    def is_known(tensor: torch.Tensor) -> bool:
        own = _elements(tensor)
        return any(
            own.shape == each.shape and values.agrees(own, each) for each in known
        )

    return {name for name in suspects if not all(map(is_known, run.results[name]))}


def _elements(tensor: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.flatten().cpu().float().sort().values


def _fault(
    search: ModuleSearch,
    values: ValueSearch,
    name: str,
    operators: Sequence[GraphNode],
) -> Fault:
    if values.is_quantized and (sqnr := values.own[name].sqnr) is not None:
        return catalogue.NOISY_IN_FILE.format(sqnr=decibels(sqnr))
    path, *others = dict.fromkeys(node.module or "" for node in operators)
    if absent := [p for p in (path, *others) if p not in values.boundaries.modules]:
        merged = catalogue.MERGED_IN_FILE.format(
            others=quoted(others), absent=quoted(absent)
        )
        return merged if others else catalogue.MISSING_FROM_FILE
    part = values.graph.leading_to(name, values.pairs)
    reads = (values.graph.weight(read) for node in part for read in node.reads)
    stored = [weight for weight in reads if weight is not None]
    is_leaf = not search.callees[path]
    weight = differing_weight(search.modules[path], stored, recurse=is_leaf)
    if weight and not values.is_quantized:  # A scale can have the shape of a bias.
        return catalogue.OTHER_WEIGHTS_IN_FILE.format(name=weight)
    return catalogue.DIFFERS_IN_FILE
