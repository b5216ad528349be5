"""Results that are judged by their SQNR, in the words that every view uses."""

import math
from collections.abc import Iterator

from fxwidgets.records.differences import Difference
from fxwidgets.records.modules import ModuleRecord, ModuleTree, Status, ancestors
from fxwidgets.records.noise import decibels
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Group, Report
from fxwidgets.reports.tolerance import worst_first

MAX_OUTPUTS = 4


def required_sqnr(report: Report) -> float | None:
    """The run's ``min_sqnr``, if any result was judged by it."""
    required = (d.min_sqnr for group in report.groups for d in group.differences)
    return next((each for each in required if each is not None), None)


def sqnr_remarks(group: Group) -> Iterator[str]:
    """A sentence for each output, about its noisiest input set. The worst is first."""
    judged = [d for d in worst_first(group.differences) if d.sqnr is not None]
    noisiest: dict[str, Difference] = {}
    for difference in judged:
        noisiest.setdefault(difference.name, difference)
    several = len({d.input_set for d in judged}) > 1
    for difference in [*noisiest.values()][:MAX_OUTPUTS]:
        is_worst = several and difference.sqnr != math.inf
        where = f"On its worst input set ({difference.input_set}), " if is_worst else ""
        yield where + _sentence(difference)
    if (rest := len(noisiest) - MAX_OUTPUTS) > 0:
        yield f"{counted(rest, 'more output has', 'more outputs have')} no lower SQNR."


def similarities(difference: Difference) -> dict[str, str]:
    """The measures beside its SQNR, by name."""
    found = {}
    if difference.cosine is not None:
        found["cosine similarity"] = f"{difference.cosine:z.4f}"
    if difference.top1 is not None:
        # Rounded down, since 100% says that no row differs.
        found["top-1 agreement"] = f"{int(difference.top1 * 1000 + 1e-4) / 10:g}%"
    return found


def similarities_text(difference: Difference) -> str:
    return ", ".join(map(" ".join, similarities(difference).items()))


def _sentence(difference: Difference) -> str:
    name, sqnr, required = difference.name, difference.sqnr, difference.min_sqnr
    if sqnr is None or sqnr == math.inf:
        return f"`{name}` is exact."
    text = f"`{name}` has an SQNR of {decibels(sqnr)}"
    if required is not None:
        side = "which reaches" if difference.close else "below"
        text += f", {side} the {required:g} dB required"
    others = similarities_text(difference)
    return f"{text} ({others})." if others else f"{text}."


def measured_layers(tree: ModuleTree) -> list[ModuleRecord]:
    """The culprits and innermost modules with an SQNR, in the order of results."""
    measured = [m for m in tree.records if m.calls and sqnrs_of(m)]
    last_calls: dict[str, tuple[int, int]] = {}
    for record in measured:
        call = record.calls[0].input_set, record.calls[0].order
        for path in ancestors(record.path):
            last_calls[path] = max(call, last_calls.get(path, call))

    def position(record: ModuleRecord) -> tuple[tuple[int, int], int]:
        call = record.calls[0].input_set, record.calls[0].order
        return last_calls.get(record.path, call), -len(record.path)

    shown = (
        m for m in measured if m.path not in last_calls or m.status == Status.CULPRIT
    )
    return sorted(shown, key=position)


def noisiest_first(tree: ModuleTree) -> list[ModuleRecord]:
    """The layers that have noise of their own."""
    own = ((m.noise.own, m) for m in measured_layers(tree) if m.noise)
    noisy = [(ratio, m) for ratio, m in own if ratio is not None and ratio < math.inf]
    return [record for _, record in sorted(noisy, key=lambda pair: pair[0])]


def sqnrs_of(record: ModuleRecord) -> list[float]:
    both = (record.noise.own, record.noise.inherited) if record.noise else ()
    return [ratio for ratio in both if ratio is not None]
