"""The culprit for a user's pass that failed or changed the results."""

import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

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
from fxwidgets.records.diffs import GraphDiff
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
    """The first node that the pass rewrote and whose value changed.

    It is a node of ``after``, or of ``before`` if the pass removed it.
    """
    pairs = list(dict.fromkeys(_counterparts(diff)))
    expected = _values(before, inputs, {old for old, _ in pairs})
    allowing = nodes_tolerance(tolerance, before, inputs, {*expected})
    actual = _values(after, inputs, {new for _, new in pairs})
    kept = {row.node.name for row in diff.rows if row.before and row.after}
    removed = {node.name for node in diff.removed}
    for old, new in pairs:
        if old not in expected or new not in actual:
            continue
        if _values_differ(expected[old], actual[new], allowing, old):
            bypassed = old in removed and new in kept
            module, name = (before, old) if bypassed else (after, new)
            nodes: Iterable[fx.Node] = module.graph.nodes
            return next(node for node in nodes if node.name == name)
    return _changed_weight(before, after, tolerance)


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
            return _inherit_source(found, row.before)
    return found


def _inherit_source(found: Culprit, node: GraphNode) -> Culprit:
    if found.module is None:
        found = replace(found, module=node.module)
    return found if found.file else with_location(found, node.location)


def _counterparts(diff: GraphDiff) -> Iterator[tuple[str, str]]:
    """The names of old and new nodes that should agree, in the new graph's order."""
    partners = {r.before.name: r.after.name for r in diff.rows if r.before and r.after}
    for row in diff.changed:
        assert row.before is not None
        old, new = row.before, row.node
        if len(old.inputs) == len(new.inputs) and row.aspects == ("inputs",):
            read = zip(old.inputs, new.inputs, strict=True)
            yield from ((a, b) for a, b in read if partners.get(a) != b)
        yield old.name, new.name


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
