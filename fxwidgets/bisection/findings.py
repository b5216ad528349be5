"""From guilty nodes to a culprit: its module, its line and its words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.fx import Node

from fxwidgets.bisection.backends import Backend
from fxwidgets.bisection.reproducers.script import slice_reproducer
from fxwidgets.bisection.subject import label_of
from fxwidgets.bisection.trials import Trial
from fxwidgets.compat.fx_graphs import namespace_of, origin_operator
from fxwidgets.compat.fx_nodes import node_location, node_module
from fxwidgets.compat.stacks import excerpt
from fxwidgets.diagnostics import root_cause, summary, traceback_text
from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.records.source import Location

MAX_NAMED_OPERATORS = 4


def node_culprit(
    nodes: Sequence[Node],
    kind: Kind,
    reason: str,
    *,
    error: BaseException | None = None,
    **fields: Any,
) -> Culprit:
    """A culprit at the last of ``nodes``."""
    last = nodes[-1]
    culprit = Culprit(
        kind=kind,
        reason=reason,
        module=node_module(last),
        op=blamed_operator(last),
        node=last.name,
        nodes=tuple(node.name for node in nodes),
        **fields,
    )
    return raising(located(culprit, node_location(last)), error)


def located(culprit: Culprit, where: Location | None) -> Culprit:
    if where is None:
        return culprit
    lines = excerpt(where.file, where.line)
    return replace(culprit, file=where.file, line=where.line, excerpt=lines)


def raising(culprit: Culprit, error: BaseException | None) -> Culprit:
    if error is None:
        return culprit
    return replace(culprit, exception=error, traceback=traceback_text(error))


def blamed_operator(node: Node) -> str:
    """The operator to report. Nobody writes a primitive, so its source is named."""
    if namespace_of(node.target) in ("prims", "higher_order", None):
        return origin_operator(node) or label_of(node)
    return label_of(node)


def uses(nodes: Sequence[Node]) -> str:
    """The start of a reason: ``uses `aten.sin```, and what that was lowered from."""
    if len(nodes) > MAX_NAMED_OPERATORS:
        return f"ends a group of {len(nodes)} nodes, from `{nodes[0].name}` on"
    if len(nodes) > 1:
        return "uses " + " with ".join(f"`{label_of(node)}`" for node in nodes)
    own, origin = label_of(nodes[0]), origin_operator(nodes[0])
    if origin is None or origin.rstrip("_") == own:
        return f"uses `{own}`"
    return f"uses `{origin}` and so `{own}`"


def trial_culprit(trial: Trial, nodes: Sequence[Node], backend: Backend) -> Culprit:
    """The culprit that a failing slice shows.

    Args:
        nodes: The slice's operators, without the ``getitem``s that go with them.
    """
    together = " together" if len(nodes) > 1 else ""
    if trial.error is not None:
        kind = Kind.OPERATOR_CRASH
        fault = f"on which{together} {backend.name} raises "
        fault += f"`{summary(root_cause(trial.error))}`"
    else:
        kind = Kind.WRONG_OPERATOR
        fault = f"for which{together} {backend.name} gives other numbers than eager"
    evidence = (
        f"Fed the reference's inputs, it fails alone on input set {trial.input_set}."
    )
    if together:
        evidence = (
            f"Fed the reference's inputs, these {len(nodes)} nodes fail together on "
            f"input set {trial.input_set}. It is the smallest failing group found."
        )
    culprit = node_culprit(
        nodes,
        kind,
        f"{uses(nodes)}, {fault}",
        error=trial.error,
        difference=None if trial.error else trial.difference,
        evidence=evidence,
        advice=backend.advice(nodes[-1]),
    )
    return replace(culprit, script=trial_reproducer(trial, backend, culprit.reason))


def trial_reproducer(trial: Trial, backend: Backend, reason: str) -> Reproducer:
    difference = None if trial.error else trial.difference
    return slice_reproducer(
        trial.piece,
        backend.recipe,
        f"This {reason}.",
        tolerance=(difference.atol, difference.rtol) if difference else None,
    )
