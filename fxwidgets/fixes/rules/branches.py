"""Branches and assertions on a value or a size."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes import effects
from fxwidgets.fixes.candidates import (
    Candidate,
    Decision,
    Declined,
    DeclinedError,
    Paths,
)
from fxwidgets.fixes.control import jumps, lowering
from fxwidgets.fixes.control.conditions import Conditions, leaves_of
from fxwidgets.fixes.control.lowering import Lowering, Position
from fxwidgets.fixes.control.regions import CAN_RAISE, Region
from fxwidgets.fixes.control.with_cond import WithCond
from fxwidgets.fixes.control.with_where import NESTED_WHERE, WithWhere
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.source.variables import FreshNames

WHERE = "Choose with `torch.where`"
COND = "Choose with `torch.cond`"
CHECK = "Assert with `torch._check`"

MAX_REPEATED = 4  # The statements after a branch that may be copied into its sides.

_LAZY = f"{COND}, for one operand at a time"
_CONTIGUOUS = f"{COND}, on contiguous results"
_POLES = re.compile(r"[^/]/[^/]|sqrt|log|acos|asin")
_GRADIENTS = "In training, a NaN on the side that is not chosen reaches the gradients."
_Rewrite = Callable[[Lowering], cst.FunctionDef]


def statements(site: Site) -> Iterator[Candidate | Declined]:
    """An ``if`` or an ``assert``, with all the branches inside it."""
    node, tree = site.statement, site.function.tree
    if not (branch := lowering.as_branch(node)) or _jumps_out_of_a_loop(node):
        return
    if any(isinstance(each, cst.Try) for each in syntax.ancestors_in(tree, node)):
        raise DeclinedError("It is inside a `try`, whose handler no export would run.")
    if not isinstance(node, cst.If):
        yield from _statement(site, [node], node, branch[0])
        return
    yield from _statement(site, *jumps.with_continuation(tree, node), node.test)
    # Sides whose shapes differ may have one shape by the end of the function.
    with suppress(DeclinedError):
        old, whole = jumps.with_continuation(tree, node, always=True)
        if not any(jumps.jumps_in(node)) and len(old) <= 1 + MAX_REPEATED:
            for each in _statement(site, old, whole, node.test):
                yield replace(each, summary=f"{each.summary}, at the function's end")


def _statement(
    site: Site, old: Block, whole: cst.BaseStatement, test: cst.BaseExpression
) -> Iterator[Candidate | Declined]:
    """Rewrite ``whole``, which does what the statements ``old`` do."""
    function, tree = site.function, site.function.tree
    (whole,), unshared = effects.without_writes_in_place([whole])
    effects.refuse_written_effects(tree, [whole])
    before = function.with_tree(layout.spliced(tree, old, [whole]))
    region = Region(before, [whole], [*_blocks_of(whole)], test, unshared)
    conditions = region.watch(site)
    at = Position(
        variables.bound_before(tree, old[0]), variables.live_after(tree, old[-1])
    )

    def rewrite(how: Lowering) -> cst.FunctionDef:
        new = jumps.without_needless_else(how.statement(whole, at))
        return layout.spliced(tree, old, layout.with_comments_of(old, new))

    decisions = lowering.decisions_in([whole], conditions)
    if any(each.fails_when is None for each in decisions):
        yield from _candidates(site, region, conditions, rewrite)
        return
    is_assert = bool(syntax.found_in([whole], cst.Assert))
    yield Candidate(
        summary=CHECK,
        function=function.edited(
            rewrite(WithWhere(conditions, FreshNames(tree))), torch
        ),
        paths=Paths(before, decisions),
        assumes=["A failed `assert` now raises `RuntimeError`."] * is_assert,
    )


def ternaries(site: Site) -> Iterator[Candidate | Declined]:
    """Every ``a if condition else b`` in the statement."""
    function, found = site.function, syntax.found_in(site.header, cst.IfExp)
    if not found:
        return
    is_alone = len(found) == 1 and not lowering.as_branch(site.statement)
    blamed = found[0].test if is_alone else None
    dynamic = [n for n in found if Conditions(site.values, blamed).is_dynamic(n.test)]
    if sides := [side for each in dynamic for side in (each.body, each.orelse)]:
        region = Region(function, dynamic, sides, blamed)
        yield from _candidates(
            site,
            region,
            region.watch(site),
            lambda how: how.ternaries(function.tree, dynamic),
        )


def logic(site: Site) -> Iterator[Candidate]:
    """``and``, ``or`` and ``not`` of tensors, where the result is kept as a value."""
    tests = [each.test for each in syntax.found_in(site.header, cst.IfExp)]
    tests += (lowering.as_branch(site.statement) or ())[:1]
    tests += [site.statement.test] if isinstance(site.statement, cst.While) else []
    inside = {node for test in tests for node in syntax.walk(test)}
    conditions, outermost = Conditions(site.values), []
    for node in syntax.found_in(site.header, cst.BaseExpression):
        leaves = [leaf for leaf, _ in leaves_of(node)]
        if node not in inside and leaves != [node] and conditions.is_dynamic(node):
            inside.update(syntax.walk(node))
            outermost.append(node)
    if outermost:
        function = site.function
        templates = {each: _logic_of(each, conditions) for each in outermost}
        yield Candidate(
            summary="Write the logic with operators",
            function=function.edited(syntax.rewritten(function.tree, templates), torch),
            paths=Paths(
                function, [d for n in outermost for d in _deciding(n, conditions)]
            ),
            stands_alone=False,
        )


def _gives_an_operand(node: cst.BaseExpression, conditions: Conditions) -> bool:
    """Whether it is such as ``count or 1``, whose value is no truth value."""
    dtypes = {getattr(each, "dtype", type(each)) for each in conditions.values.of(node)}
    return isinstance(node, cst.BooleanOperation) and not dtypes <= {torch.bool, bool}


def _logic_of(node: Any, conditions: Conditions) -> str:
    if not _gives_an_operand(node, conditions):
        return conditions.tensor(node)
    sides = [*map(syntax.argument, (node.left, node.right))]
    taken, other = sides if isinstance(node.operator, cst.Or) else sides[::-1]
    return f"torch.where({conditions.tensor(node.left)}, {taken}, {other})"


def _deciding(node: Any, conditions: Conditions) -> Iterator[Decision]:
    return conditions.decisions(
        node.left if _gives_an_operand(node, conditions) else node
    )


def _jumps_out_of_a_loop(node: cst.CSTNode) -> bool:
    return any(not isinstance(jump, cst.Return) for jump in jumps.jumps_in(node))


def _blocks_of(node: object) -> Iterator[cst.CSTNode]:
    """The bodies of an ``if``, of its ``elif``s and of its ``else``."""
    while isinstance(node, cst.If | cst.Else):
        yield node.body
        node = getattr(node, "orelse", None)


def _candidates(
    site: Site, region: Region, conditions: Conditions, rewrite: _Rewrite
) -> Iterator[Candidate | Declined]:
    function, names = site.function, partial(FreshNames, site.function.tree)
    paths = Paths(region.function, lowering.decisions_in(region.nodes, conditions))
    can_raise = region.can_raise(conditions.values)

    def where() -> Candidate:
        new = function.edited(rewrite(WithWhere(conditions, names())), torch)
        pairs = [*_chosen_between(site, function, new)]
        if not all(
            isinstance(v, torch.Tensor | int | float) for pair in pairs for v in pair
        ):
            nested = WithWhere(conditions, names(), is_nested=True)
            new = function.edited(rewrite(nested), torch, NESTED_WHERE)
        doubt = CAN_RAISE if can_raise else None
        if not all(map(_are_alike, pairs)):
            doubt = "Its sides differ in shape or dtype"
        has_poles = _POLES.search("".join(map(syntax.code, region.sides)))
        return Candidate(
            summary=WHERE,
            function=new,
            paths=paths,
            needs_every_path=doubt,
            assumes=[_GRADIENTS] * bool(has_poles),
        )

    def cond(summary: str, **form: bool) -> Candidate:
        new = rewrite(WithCond(conditions, names(), **form))
        return Candidate(
            summary=summary, function=function.edited(new, torch), paths=paths
        )

    forms: list[tuple[str, Callable[[], Candidate]]] = [(WHERE, where)]
    if site.context.target.capture.has_control_flow:
        goes_first = can_raise or region.is_costly(conditions.values)
        forms.insert(0 if goes_first else 1, (COND, partial(cond, COND)))
        if any(each.is_optional for each in paths.decisions):
            forms.append((_LAZY, partial(cond, _LAZY, is_lazy=True)))
        forms.append((_CONTIGUOUS, partial(cond, _CONTIGUOUS, is_contiguous=True)))
    for summary, make in forms:
        try:
            yield make()
        except DeclinedError as error:
            yield Declined(summary, str(error))


def _chosen_between(
    site: Site, old: Function, new: Function
) -> Iterator[tuple[Any, Any]]:
    """The two results of each ``torch.where`` that the rewrite adds, as they run."""
    known = {syntax.one_line(call) for call in syntax.found_in([old.tree], cst.Call)}
    sides = [
        syntax.positional(call)[1:]
        for call in syntax.found_in([new.tree], cst.Call)
        if syntax.callee(call) == "torch.where" and syntax.one_line(call) not in known
    ]
    values = site.watch(new, [side for pair in sides for side in pair])
    for run in values.runs:
        for taken, other in (pair for pair in sides if len(pair) == 2):
            yield from zip(run.get(taken, ()), run.get(other, ()), strict=False)


def _are_alike(pair: tuple[Any, Any]) -> bool:
    """Whether choosing between them broadcasts and promotes nothing."""
    if isinstance(pair[0], tuple | list) and type(pair[0]) is type(pair[1]):
        return all(map(_are_alike, zip(*pair, strict=False)))
    kinds = {
        (getattr(each, "shape", ()), getattr(each, "dtype", None)) for each in pair
    }
    return len(kinds) == 1
