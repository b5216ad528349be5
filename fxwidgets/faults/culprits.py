"""The one way to build a culprit: from a fault in the catalogue and a location."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from torch.fx import Node

from fxwidgets.compat.fx_graphs import namespace_of, origin_operator
from fxwidgets.compat.fx_nodes import (
    is_runtime_assertion,
    label_of,
    node_location,
    node_module,
)
from fxwidgets.compat.stacks import excerpt
from fxwidgets.compat.stacks import location as line_at
from fxwidgets.diagnostics import traceback_text
from fxwidgets.eager.places import caller_of
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.source import Location

MAX_NAMED_OPERATORS = 4


class Adviser(Protocol):
    """The part of ``Target`` that this layer needs."""

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        """Advice that fits this target better than the catalogue's, if it has any."""


def culprit(
    fault: Fault,
    evidence: str | None = None,
    *,
    target: Adviser | None = None,
    location: Location | None = None,
    nodes: Sequence[Node] = (),
    error: BaseException | None = None,
    **fields: Any,
) -> Culprit:
    """A culprit with the fault's kind, reason and advice.

    Args:
        evidence: How it was found, in a sentence.
        target: Asked for advice first.
        nodes: The FX nodes at fault. Their ``acting_node`` gives the module, line
            and operator, unless those are given.
        fields: Any other fields of ``Culprit``.
    """
    node = acting_node(nodes) if nodes else None
    if node is not None:
        location = location or node_location(node)
        fields = {
            "module": node_module(node),
            "op": _operator(node),
            "node": node.name,
            "nodes": tuple(each.name for each in nodes),
        } | fields
    fields.setdefault("caller", caller_of(location, error, node))
    found = Culprit(
        evidence=evidence, **_words(fault, target, node, location), **fields
    )
    return with_error(with_location(found, location), error)


def acting_node(nodes: Sequence[Node]) -> Node:
    """The last of a group, unless one is called only for its effect, as a write is.

    The nodes after that one are in the group only to read what it wrote.
    """
    for_effect = (n for n in nodes[::-1] if not n.users and not is_runtime_assertion(n))
    return next(for_effect, nodes[-1])


def reworded(
    found: Culprit, fault: Fault, target: Adviser | None = None, **fields: Any
) -> Culprit:
    """The same culprit, with the kind, reason and advice of another fault."""
    at = line_at(found.file, found.line) if found.file and found.line else None
    return replace(found, **_words(fault, target, None, at), **fields)


def with_location(found: Culprit, location: Location | None) -> Culprit:
    if location is None:
        return found
    lines = excerpt(location.file, location.line)
    return replace(found, file=location.file, line=location.line, excerpt=lines)


def with_error(found: Culprit, error: BaseException | None) -> Culprit:
    if error is None:
        return found
    return replace(found, exception=error, traceback=traceback_text(error))


def uses(nodes: Sequence[Node]) -> str:
    """The start of an operator's reason, which also names what it was lowered from."""
    if not nodes:
        return "uses an operator"
    if len(nodes) > MAX_NAMED_OPERATORS:
        return f"ends a group of {len(nodes)} nodes, from `{nodes[0].name}` on"
    if len(nodes) > 1:
        *others, last = (f"`{label_of(node)}`" for node in nodes)
        return f"uses {', '.join(others)} and {last} together"
    own, origin = label_of(nodes[0]), origin_operator(nodes[0])
    if origin is None or origin.rstrip("_") == own:
        return f"uses `{own}`"
    return f"uses `{origin}` and so `{own}`"


def _words(
    fault: Fault, target: Adviser | None, node: Node | None, at: Location | None
) -> dict[str, Any]:
    advice = _advice_for_line(fault, at) or (target and target.advice(fault, node))
    return {
        "kind": fault.kind,
        "reason": fault.reason.format_map(fault.details),
        "advice": advice or fault.advice.format_map(fault.details),
    }


def _advice_for_line(fault: Fault, at: Location | None) -> str | None:
    code = at.text.partition("#")[0] if at else ""
    if at and code.startswith("if "):  # What it guards tells a check from a branch.
        code += line_at(at.file, at.line + 1).text.partition(" ")[0]
    for pattern, advice in fault.by_line:
        if found := re.search(pattern, code):
            return advice.format(found=found[0])
    return None


def _operator(node: Node) -> str:
    """Nobody writes a ``prims`` operator, so the one that it came from is reported."""
    if namespace_of(node.target) in ("prims", "higher_order", None):
        return origin_operator(node) or label_of(node)
    return label_of(node)
