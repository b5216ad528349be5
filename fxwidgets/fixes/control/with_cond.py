"""Lowering that runs only one side, with ``torch.cond``."""

from typing import Any

import libcst as cst

from fxwidgets.fixes.candidates import DeclinedError
from fxwidgets.fixes.control import jumps
from fxwidgets.fixes.control.conditions import Conditions
from fxwidgets.fixes.control.lowering import Lowering, Position
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.source.variables import FreshNames

CONTIGUOUS_CLONE = ".clone(memory_format=torch.contiguous_format)"


class WithCond(Lowering):
    """Each side becomes a function, which returns new tensors.

    Args:
        is_contiguous: Whether to give both sides' results one layout, as torch needs.
        is_lazy: Whether ``and`` and ``or`` evaluate their right side only if they must.
    """

    def __init__(
        self,
        conditions: Conditions,
        names: FreshNames,
        *,
        is_contiguous: bool = False,
        is_lazy: bool = False,
    ) -> None:
        super().__init__(conditions, names)
        self._is_contiguous, self._is_lazy = is_contiguous, is_lazy

    def ternary(self, test: cst.BaseExpression, taken: str, other: str) -> str:
        if self._is_lazy and isinstance(test, cst.BooleanOperation):
            inner = self.ternary(test.right, taken, other)
            is_and = isinstance(test.operator, cst.And)
            return self.ternary(
                test.left, *((inner, other) if is_and else (taken, inner))
            )
        sides = (self._fresh(syntax.expression(each)) for each in (taken, other))
        return self._call(test, *(f"lambda: {syntax.argument(s)}" for s in sides), "()")

    def choose(
        self, test: cst.BaseExpression, taken: Block, other: Block, at: Position
    ) -> Block:
        if self._is_lazy and isinstance(test, cst.BooleanOperation):
            inner = [
                syntax.with_sides(
                    cst.If(test.right, cst.IndentedBlock([])), taken, other
                )
            ]
            sides = (
                (inner, other) if isinstance(test.operator, cst.And) else (taken, inner)
            )
            return self.branch(test.left, [*sides[0]], [*sides[1]], at)
        returns = any(jump for each in taken for jump in jumps.jumps_in(each))
        outputs = [] if returns else at.outputs(taken, other)
        if not returns and not outputs:
            raise DeclinedError("Its sides compute nothing that is used after them.")
        ending = [] if returns else [syntax.statement(f"return {', '.join(outputs)}")]
        inside = Position(at.bound, {*outputs})
        first, second = (
            layout.inlined([*self.block(side, inside), *ending], outputs)
            for side in (taken, other)
        )
        start = "return " if returns else f"{', '.join(outputs)} = "
        values = [_returned(side) for side in (first, second)]
        if all(values):
            chosen = self.ternary(test, *map(syntax.argument, values))
            return [syntax.statement(start + chosen)]
        needed = variables.live_before(first, set()) | variables.live_before(
            second, set()
        )
        operands = [
            v for v in variables.writes(*first, *second) if v in at.bound & needed
        ]
        names = self._names("if_true"), self._names("if_false")
        call = self._call(test, *names, syntax.tuple_of(operands))
        return [
            syntax.definition(names[0], operands, self._with_fresh_results(first)),
            syntax.definition(names[1], operands, self._with_fresh_results(second)),
            syntax.after_blank_line(syntax.statement(start + call)),
        ]

    def _call(self, test: cst.BaseExpression, *rest: str) -> str:
        is_python = self.conditions.is_python(test)
        predicate = syntax.argument(test) if is_python else self.conditions.tensor(test)
        return f"torch.cond({', '.join([predicate, *rest])})"

    def _with_fresh_results(self, side: Block) -> Block:
        values = [jump.value for each in side for jump in jumps.jumps_in(each)]
        changed = dict.fromkeys(filter(None, values), self._fresh)
        return [*syntax.replaced(cst.IndentedBlock(side), changed).body]

    def _fresh(self, value: Any) -> Any:
        return with_fresh_tensors(value, is_contiguous=self._is_contiguous)


def with_fresh_tensors(value: Any, *, is_contiguous: bool = False) -> Any:
    """A result in which each tensor is a copy, unless an operator has just made it."""
    if isinstance(value, cst.Tuple | cst.List | cst.Dict):
        parts = [
            each.with_changes(
                value=with_fresh_tensors(each.value, is_contiguous=is_contiguous)
            )
            for each in value.elements
        ]
        return value.with_changes(elements=parts)
    is_new = isinstance(
        value, cst.BinaryOperation | cst.UnaryOperation | cst.Comparison
    )
    is_new |= syntax.callee(value).endswith(("torch.cond", ".clone", "_like"))
    if (is_new and not is_contiguous) or syntax.code(value) == "None":
        return value
    clone = CONTIGUOUS_CLONE if is_contiguous else ".clone()"
    return syntax.expression(syntax.operand(value) + clone)


def _returned(side: Block) -> Any:
    small = syntax.lone(side[0]) if len(side) == 1 else None
    return small.value if isinstance(small, cst.Return) else None
