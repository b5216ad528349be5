"""Culprits grouped by fault, since one line is often at fault in every layer."""

from collections.abc import Sequence

from fxwidgets.records.culprits import Culprit


def by_fault(culprits: Sequence[Culprit]) -> list[list[Culprit]]:
    faults: dict[object, list[Culprit]] = {}
    for c in culprits:
        fault = (c.kind, c.module_type, c.file, c.line, c.op, c.pass_name, c.quantized)
        faults.setdefault(fault if c.file else (fault, c.reason), []).append(c)
    return list(faults.values())


def short_label(culprit: Culprit) -> str:
    """What tells a culprit from the others that have the same fault."""
    return culprit.module or culprit.node or culprit.title
