"""What the delegates took, and what they left behind, as every view words it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import NamedTuple

from fxwidgets.records.delegation import Delegation, PlacedOperator
from fxwidgets.records.notation import counted, listed
from fxwidgets.records.report import Report
from fxwidgets.records.source import Location
from fxwidgets.records.tables import text_table

TITLE = "Operators left behind"
COLUMNS = ("operator", "count", "module", "line", "source")
MODULES_NAMED = 2
ROWS_PRINTED = 8
OPERATORS_NAMED = 3


class LeftBehind(NamedTuple):
    """An operator and a line, with their nodes: often one in each layer."""

    op: str
    location: Location | None
    nodes: list[PlacedOperator]

    @property
    def by_module(self) -> list[PlacedOperator]:
        """The first node of each module."""
        firsts: dict[str | None, PlacedOperator] = {}
        for node in self.nodes:
            firsts.setdefault(node.module, node)
        return [*firsts.values()]

    def cells(self) -> list[str]:
        """Its text under each of ``COLUMNS``."""
        names = [module_label(node) for node in self.by_module]
        if (rest := len(names) - MODULES_NAMED) > 0:
            names[MODULES_NAMED:] = [counted(rest, "other")]
        at = self.location
        line = (str(at), at.text) if at else ("", "")
        return [self.op, f"{len(self.nodes):,}", listed(names, "and"), *line]


def left_behind(delegation: Delegation) -> list[LeftBehind]:
    """In the order in which they first run."""
    found: dict[tuple[str, Location | None], list[PlacedOperator]] = {}
    for node in delegation.left_behind:
        found.setdefault((node.op, node.location), []).append(node)
    return [LeftBehind(*key, nodes) for key, nodes in found.items()]


def left_behind_tables(report: Report) -> Iterator[tuple[str, list[list[str]]]]:
    """A title and rows, for each group that has any operator left behind."""
    for group in report.groups:
        if group.delegation and (rows := left_behind(group.delegation)):
            which = f" ({group.label})" if group.label else ""
            yield TITLE + which, [row.cells() for row in rows]


def left_behind_texts(report: Report) -> Iterator[str]:
    """The start of each table. A transformer has dozens of rows."""
    for title, rows in left_behind_tables(report):
        text = text_table(COLUMNS, rows[:ROWS_PRINTED])
        if (rest := len(rows) - ROWS_PRINTED) > 0:
            text += f"\n… and {counted(rest, 'more row')}, in the group's `delegation`."
        yield f"{title}:\n{indent(text, '  ')}"


def module_label(node: PlacedOperator) -> str:
    return "(unknown)" if node.module is None else node.module or "(root)"


def delegation_remark(delegation: Delegation) -> str:
    """``XNNPACK runs 5 of 7 operators, in 2 partitions. Left behind: …``"""
    total, left = len(delegation.operators), delegation.left_behind
    if not total:
        return "The program has no operator to delegate."
    if len(left) == total:
        text = "No operator is delegated."
    else:
        names = [*dict.fromkeys(delegation.partitions)]
        verb = "run" if len(names) > 1 else "runs"
        every = "the only operator" if total == 1 else f"all {total:,} operators"
        share = f"{total - len(left):,} of {total:,} operators" if left else every
        partitions = counted(len(delegation.partitions), "partition")
        text = f"{listed(names, 'and')} {verb} {share}, in {partitions}."
    if left:
        text += f" Left behind for the runtime's own kernels: {_commonest(left)}."
    return text


def _commonest(nodes: Sequence[PlacedOperator]) -> str:
    counts = Counter(node.op for node in nodes).most_common()
    names = [f"`{op}`" + f" ×{n:,}" * (n > 1) for op, n in counts[:OPERATORS_NAMED]]
    if rest := sum(count for _, count in counts[OPERATORS_NAMED:]):
        names.append(counted(rest, "other"))
    return listed(names, "and")
