"""Replacing each ``if`` and ``assert`` that an export cannot decide with operators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

import libcst as cst

from fxwidgets.fixes.candidates import Decision, DeclinedError
from fxwidgets.fixes.control import jumps
from fxwidgets.fixes.control.conditions import Conditions, negated
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.source.variables import FreshNames

_Node = TypeVar("_Node", bound=cst.CSTNode)

_CHECKS = {
    **dict.fromkeys(("AssertionError", "RuntimeError", "Exception"), "torch._check("),
    "ValueError": "torch._check_value(",
    "IndexError": "torch._check_index(",
}


@dataclass(frozen=True)
class Position:
    """What is known at a statement.

    Attributes:
        bound: The variables that have a value before it.
        live: Those that may be read after it.
        guard: The conditions under which the original code runs it, as tensors.
    """

    bound: Set[str]
    live: Set[str]
    guard: tuple[str, ...] = ()

    def outputs(self, taken: Block, other: Block) -> list[str]:
        """The variables whose values after a branch depend on its side."""
        both = {*variables.writes(*taken)} & {*variables.writes(*other)}
        written = variables.writes(*taken, *other)
        return [v for v in written if v in self.live and (v in self.bound or v in both)]


class Lowering(ABC):
    """The part that does not depend on the operator that chooses between sides.

    Attributes:
        conditions: Which conditions to replace. The others stay Python's.
    """

    def __init__(self, conditions: Conditions, names: FreshNames) -> None:
        self.conditions, self._names = conditions, names

    @abstractmethod
    def choose(
        self, test: cst.BaseExpression, taken: Block, other: Block, at: Position
    ) -> Block:
        """Statements that do what the branch does. Its sides are not lowered yet."""

    @abstractmethod
    def ternary(self, test: cst.BaseExpression, taken: str, other: str) -> str:
        """An expression that chooses between two others."""

    def _inline(self, test: cst.BaseExpression, taken: str, other: str) -> str:
        """As ``ternary``, and Python still decides the parts that it can."""
        if split := self._split(test):
            static, dynamic, is_and = split
            inner = self._inline(dynamic, taken, other)
            first, second = (inner, other) if is_and else (taken, inner)
            return f"{first} if {syntax.code(static)} else {second}"
        return self.ternary(test, taken, other)

    def block(self, statements: Block, at: Position) -> Block:
        lowered: Block = []
        for index, each in enumerate(statements):
            live = variables.live_before(statements[index + 1 :], at.live)
            new = self.statement(each, replace(at, live=live))
            lowered += (
                new
                if new == [each] or not new
                else layout.with_comments_of([each], new)
            )
            at = replace(at, bound={*at.bound, *variables.writes(each)})
        return lowered

    def statement(self, node: cst.BaseStatement, at: Position) -> Block:
        if branch := as_branch(node):
            if self.conditions.is_dynamic(branch[0]):
                return self.branch(*branch, at)
            if isinstance(node, cst.If):
                sides = (self.block(side, at) for side in branch[1:])
                return [_if(node, *sides)]
        elif isinstance(node, cst.For | cst.While | cst.With):
            if any(jumps.jumps_in(node.body)):
                return [node]  # The loop's rule comes to it next.
            bound = {*at.bound, *variables.reads(getattr(node, "target", cst.Pass()))}
            inside = replace(
                at, bound=bound, live=variables.live_before([node], at.live)
            )
            return [
                syntax.with_body(node, self.block(syntax.block_of(node.body), inside))
            ]
        if isinstance(node, cst.SimpleStatementLine):
            return (
                []
                if isinstance(syntax.lone(node), cst.Pass)
                else [self.ternaries(node)]
            )
        return [node]

    def ternaries(self, root: _Node, within: Iterable[cst.CSTNode] = ()) -> _Node:
        """Lower each dynamic ``a if test else b`` in ``within``, or in ``root``."""

        def chosen(node: cst.IfExp) -> Callable[[cst.IfExp], str]:
            return lambda new: self._inline(
                node.test, *map(syntax.argument, (new.body, new.orelse))
            )

        found = syntax.found_in(within or [root], cst.IfExp)
        dynamic = (each for each in found if self.conditions.is_dynamic(each.test))
        return syntax.rewritten(root, {each: chosen(each) for each in dynamic})

    def branch(
        self, test: cst.BaseExpression, taken: Block, other: Block, at: Position
    ) -> Block:
        if split := self._split(test):
            static, dynamic, is_and = split
            inner = self.branch(dynamic, taken, other, at)
            rest = self.block(other if is_and else taken, at)
            outer = cst.If(static, cst.IndentedBlock([]))
            return [_if(outer, inner, rest) if is_and else _if(outer, rest, inner)]
        if error := raised_by(taken):
            return [self._check(negated(test), error, at), *self.block(other, at)]
        if error := raised_by(other):
            return [self._check(test, error, at), *self.block(taken, at)]
        if any(raised_by(side[-1:]) for side in (taken, other)):
            raise DeclinedError("One of its sides does other work before it raises.")
        return self.choose(test, taken, other, at)

    def _split(
        self, test: cst.BaseExpression
    ) -> tuple[cst.BaseExpression, cst.BaseExpression, bool] | None:
        """Its static and its dynamic operands, and whether ``and`` joins them.

        The static ones stay Python's, since ``x is not None`` may guard a side.
        """
        for is_and in (True, False):
            parts = [*_operands(test, is_and=is_and)]
            dynamic = [each for each in parts if self.conditions.is_dynamic(each)]
            if static := [each for each in parts if each not in dynamic]:
                return (
                    _joined(static, is_and=is_and),
                    _joined(dynamic, is_and=is_and),
                    is_and,
                )
        return None

    def _check(
        self, test: cst.BaseExpression, error: cst.BaseExpression, at: Position
    ) -> cst.BaseStatement:
        if self.conditions.is_python(test) and not at.guard:
            holds = syntax.argument(test)
        else:
            ways = [*map(opposite, at.guard), self.conditions.tensor(test)]
            either = " | ".join(map(syntax.operand, ways)) if at.guard else ways[0]
            holds = f"{syntax.operand(either)}.item()"
        name = syntax.callee(error) or syntax.code(error)
        given = syntax.positional(error) if isinstance(error, cst.Call) else []
        message = "".join(f", lambda: {syntax.argument(each)}" for each in given[:1])
        if name not in _CHECKS:
            return syntax.statement(
                f"torch._check_with({name}, {holds}{message or ', None'})"
            )
        return syntax.statement(f"{_CHECKS[name]}{holds}{message})")


def as_branch(node: cst.CSTNode) -> tuple[cst.BaseExpression, Block, Block] | None:
    """The condition and the sides of an ``if``, or of an ``assert`` seen as one."""
    if isinstance(node, cst.If):
        return node.test, syntax.block_of(node.body), syntax.block_of(node.orelse)
    if isinstance(small := syntax.lone(node), cst.Assert):
        message = syntax.argument(small.msg) if small.msg else ""
        return small.test, [], [syntax.statement(f"raise AssertionError({message})")]
    return None


def raised_by(side: Block) -> cst.BaseExpression | None:
    """The exception of a side that does nothing but raise."""
    small = syntax.lone(side[0]) if len(side) == 1 else None
    return small.exc if isinstance(small, cst.Raise) else None


def _branches_in(
    region: Iterable[cst.CSTNode],
) -> Iterator[tuple[cst.BaseExpression, bool | None]]:
    """Each condition, with the outcome on which the code raises, if there is one."""
    for node in syntax.found_in(region, cst.CSTNode):
        if isinstance(node, cst.IfExp):
            yield node.test, None
        elif branch := as_branch(node):
            test, taken, other = branch
            yield (
                test,
                True if raised_by(taken) else False if raised_by(other) else None,
            )


def tests_in(region: Iterable[cst.CSTNode]) -> list[cst.BaseExpression]:
    return [*dict.fromkeys(test for test, _ in _branches_in(region))]


def decisions_in(
    region: Iterable[cst.CSTNode], conditions: Conditions
) -> list[Decision]:
    found = (
        decision
        for test, fails_when in _branches_in(region)
        for decision in conditions.decisions(test, fails_when=fails_when)
    )
    return [*dict.fromkeys(found)]


def opposite(condition: str) -> str:
    return condition[1:] if condition.startswith("~") else f"~{condition}"


def _operands(
    test: cst.BaseExpression, *, is_and: bool
) -> Iterator[cst.BaseExpression]:
    if (
        isinstance(test, cst.BooleanOperation)
        and isinstance(test.operator, cst.And) == is_and
    ):
        yield from _operands(test.left, is_and=is_and)
        yield from _operands(test.right, is_and=is_and)
    else:
        yield test


def _joined(parts: Sequence[cst.BaseExpression], *, is_and: bool) -> cst.BaseExpression:
    *others, last = parts
    if not others:
        return last
    sign = cst.And() if is_and else cst.Or()
    return cst.BooleanOperation(_joined(others, is_and=is_and), sign, last)


def _if(node: cst.If, taken: Block, other: Block) -> cst.If:
    test = syntax.expression(syntax.code(node.test))
    return syntax.with_sides(
        node, taken or [syntax.statement("pass")], other
    ).with_changes(test=test)
