"""The culprit for a user's pass that failed or changed the results."""

import traceback
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch import fx

from fxwidgets.compat.fx_nodes import node_location, node_module, operator_name
from fxwidgets.compat.stacks import user_location
from fxwidgets.diagnostics import summary
from fxwidgets.eager.graphs import NodeError
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, with_location
from fxwidgets.passes.execution import nodes_tolerance, visit_nodes
from fxwidgets.passes.fx_reader import attribute
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.diffs import DiffRow, GraphDiff
from fxwidgets.records.graphs import GraphNode
from fxwidgets.values.comparing import Tolerance, compare_nested
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied


def raised(error: Exception, node: fx.Node | None) -> Culprit:
    """A pass that raised, located in its own code. ``node`` was being visited."""
    frames = traceback.walk_tb(error.__traceback__)
    line = user_location((frame.f_code.co_filename, number) for frame, number in frames)
    found = at_node(_failure(catalogue.PASS_RAISES, error), node)
    if node is not None:
        made = f", made at {found.where}" if found.where else ""
        found = replace(found, evidence=f"It was at node `{node.name}`{made}.")
    return with_location(found, line)


def invalid(error: Exception) -> Culprit:
    """A pass after which the graph does not lint or compile."""
    return _failure(catalogue.INVALID_GRAPH, error)


def unrunnable(error: Exception, module: fx.GraphModule, inputs: InputSet) -> Culprit:
    """A pass after which the graph fails on inputs that it ran on before."""
    node = None
    try:
        visit_nodes(module, inputs, lambda node, value: None)
    except Exception as failure:  # It may also fail before any node, on its inputs.
        node = failure.node if isinstance(failure, NodeError) else None
    evidence = "The graph before it ran on the same inputs."
    return at_node(_failure(catalogue.UNRUNNABLE_GRAPH, error, evidence), node)


def mismatch(difference: Difference, *, changed: bool, random: bool) -> Culprit:
    """A pass after which the graph gives different results."""
    index = difference.input_set
    evidence = f"The graphs before and after it ran on input set {index}."
    if random:
        evidence += (
            " The graph draws random numbers, so a pass that only changes the order "
            "of the draws would differ too."
        )
    how = "" if changed else ", though not the nodes"
    fault = catalogue.WRONG_PASS.format(how=how, difference=difference)
    return culprit(fault, evidence, difference=difference)


def first_wrong_node(
    before: fx.GraphModule,
    after: fx.GraphModule,
    diff: GraphDiff,
    inputs: InputSet,
    tolerance: Tolerance,
) -> fx.Node | None:
    """The first node that the pass changed or rewired, and whose value differs.

    If it only reads another node in place of one, that one is at fault: the added node
    of ``after``, or the removed node of ``before``.
    """
    partners = {r.before.name: r.after.name for r in diff.rows if r.before and r.after}
    suspects = [_Suspect.of(row, partners) for row in diff.changed]
    pairs = [pair for each in suspects for pair in (each.own, *each.inputs)]
    expected = _values(before, inputs, {old for old, _ in pairs})
    allowing = nodes_tolerance(tolerance, before, inputs, {*expected})
    actual = _values(after, inputs, {new for _, new in pairs})
    added, removed = ({n.name for n in nodes} for nodes in (diff.added, diff.removed))

    def differs(old: str, new: str) -> bool:
        is_known = old in expected and new in actual
        return is_known and _values_differ(expected[old], actual[new], allowing, old)

    for suspect in suspects:
        wrong = [pair for pair in suspect.inputs if differs(*pair)]
        if not (differs(*suspect.own) or (suspect.is_output and wrong)):
            continue
        # With several new inputs, each may differ and the result still be right.
        if wrong and (suspect.is_output or len(suspect.inputs) == 1):
            old, new = wrong[0]
            if new in added:
                return _named(after, new)
            if old in removed:
                return _named(before, old)
        return _named(after, suspect.own[1])
    return _changed_weight(before, after, tolerance)


class _Suspect(NamedTuple):
    """A changed node's old and new name, and those of each input that is another."""

    own: tuple[str, str]
    inputs: list[tuple[str, str]]
    is_output: bool

    @staticmethod
    def of(row: DiffRow, partners: Mapping[str, str]) -> "_Suspect":
        assert row.before is not None
        old, new = row.before, row.node
        is_rewired = len(old.inputs) == len(new.inputs) and row.aspects == ("inputs",)
        read = zip(old.inputs, new.inputs, strict=True) if is_rewired else ()
        others = dict.fromkeys((a, b) for a, b in read if partners.get(a) != b)
        return _Suspect((old.name, new.name), [*others], new.opcode == "output")


def _named(module: fx.GraphModule, name: str) -> fx.Node:
    nodes: Iterable[fx.Node] = module.graph.nodes
    return next(node for node in nodes if node.name == name)


def at_node(found: Culprit, node: fx.Node | None) -> Culprit:
    """The culprit, with the node, its module and its line."""
    if node is None:
        return found
    found = replace(
        found,
        node=node.name,
        nodes=(node.name,),
        op=operator_name(node),
        module=node_module(node),
    )
    return with_location(found, node_location(node))


def with_replaced_source(found: Culprit, diff: GraphDiff) -> Culprit:
    """Give a new node with no metadata the module and line of what it replaced."""
    for replacement in diff.replacements:
        if any(node.name == found.node for node in replacement.after):
            return _inherit_source(found, replacement.before[-1])
    for row in diff.rows:
        if row.before and row.after and row.after.name == found.node:
            return _inherit_source(found, _bypassed(row, diff) or row.before)
    return found


def _bypassed(row: DiffRow, diff: GraphDiff) -> GraphNode | None:
    """The node that an output no longer returns, since an output has no line."""
    if row.before is None or row.node.opcode != "output":
        return None
    dropped = {*row.before.inputs} - {*row.node.inputs}
    return next((node for node in diff.before.nodes if node.name in dropped), None)


def _inherit_source(found: Culprit, node: GraphNode) -> Culprit:
    if found.module is None:
        found = replace(found, module=node.module)
    return found if found.file else with_location(found, node.location)


def _values(
    module: fx.GraphModule, inputs: InputSet, names: set[str]
) -> dict[str, Any]:
    values = {}

    def keep(node: fx.Node, value: Any) -> None:
        if node.name in names:
            values[node.name] = copied(value)  # A later node may write to it.

    if names:
        visit_nodes(module, inputs, keep)
    return values


def _changed_weight(
    before: fx.GraphModule, after: fx.GraphModule, tolerance: Tolerance
) -> fx.Node | None:
    """The first node to use a tensor of the model whose values the pass changed."""
    nodes: list[fx.Node] = list(after.graph.nodes)
    for node in nodes:
        if node.op in ("get_attr", "call_module") and node.users:
            old, new = (attribute(m, str(node.target)) for m in (before, after))
            if node.op == "call_module" and old is not None:
                old, new = old.state_dict(), new.state_dict()
            if _values_differ(old, new, tolerance):
                return node if node.op == "call_module" else next(iter(node.users))
    return None


def _values_differ(old: Any, new: Any, tolerance: Tolerance, name: str = "") -> bool:
    # A value of another shape or dtype may be the same one, laid out differently.
    differences = compare_nested(name, old, new, tolerance)
    return any(not d.close and d.problem is None for d in differences)


def _failure(fault: Fault, error: Exception, evidence: str | None = None) -> Culprit:
    return culprit(fault.format(error=summary(error)), evidence, error=error)
