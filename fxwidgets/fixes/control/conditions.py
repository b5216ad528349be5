"""Which parts of a condition an export cannot decide, and those as tensors."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

import libcst as cst
import torch

from fxwidgets.fixes.candidates import Decision
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.watching import Values

_READS_VALUES = {"item", "equal", "allclose", "is_nonzero"}
_ORDERINGS = (
    *(cst.LessThan, cst.LessThanEqual, cst.GreaterThan, cst.GreaterThanEqual),
    *(cst.Equal, cst.NotEqual),
)


def leaves_of(
    test: cst.BaseExpression, *, holds: bool = True
) -> Iterator[tuple[cst.BaseExpression, bool]]:
    """The operands of ``and``, ``or`` and ``not``.

    Each comes with the truth value by which it helps ``test`` to be ``holds``.
    """
    match test:
        case cst.BooleanOperation():
            yield from leaves_of(test.left, holds=holds)
            yield from leaves_of(test.right, holds=holds)
        case cst.UnaryOperation(cst.Not(), inner):
            yield from leaves_of(inner, holds=not holds)
        case _:
            yield test, holds


def negated(test: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return test.expression
    return cst.UnaryOperation(cst.Not(), test)


@dataclass(frozen=True)
class Conditions:
    """Reads conditions by the values that they were seen to have.

    Attributes:
        blamed: The condition at fault, which is dynamic whatever was seen.
        tensors: Variables that the rewrite makes tensors, such as a loop's counter.
    """

    values: Values
    blamed: cst.BaseExpression | None = None
    tensors: Collection[str] = ()

    def is_dynamic(self, test: cst.BaseExpression) -> bool:
        return any(self._is_dynamic(leaf) for leaf, _ in leaves_of(test))

    def may_be_dynamic(self, leaf: cst.BaseExpression) -> bool:
        return not self.values.of(leaf) or self._is_dynamic(leaf)

    def decisions(
        self, test: cst.BaseExpression, *, fails_when: bool | None = None
    ) -> Iterator[Decision]:
        """The whole test is one only if no static operand can settle it."""
        leaves = [*leaves_of(test, holds=bool(fails_when))]
        dynamic = [(leaf, helps) for leaf, helps in leaves if self._is_dynamic(leaf)]
        if is_whole := len(dynamic) == len(leaves) > 1:
            yield Decision(test, fails_when=fails_when)
        for leaf, helps in dynamic:
            fails = None if fails_when is None else helps
            yield Decision(leaf, is_optional=is_whole, fails_when=fails)

    def is_python(self, test: cst.BaseExpression) -> bool:
        """Whether it is one Python bool, which an export makes symbolic."""
        is_leaf = [leaf for leaf, _ in leaves_of(test)] == [test]
        is_chain = isinstance(test, cst.Comparison) and not self._is_ordering(test, 1)
        is_bool = self.values.are(test, bool) and not self._has_tensors(test)
        return is_leaf and is_bool and not is_chain

    def tensor(self, test: cst.BaseExpression) -> str:
        """Code for the condition as a boolean tensor with no axes."""
        match test:
            case cst.BooleanOperation(left, operator, right):
                sign = "&" if isinstance(operator, cst.And) else "|"
                return f" {sign} ".join(
                    syntax.operand(self.tensor(s)) for s in (left, right)
                )
            case cst.UnaryOperation(cst.Not(), inner):
                return f"~{syntax.operand(self.tensor(inner))}"
        text = syntax.argument(test)
        if not self._is_dynamic(test):
            return f"torch.tensor(bool({text}))"
        if isinstance(test, cst.Comparison) and (compared := self._compared(test)):
            text = compared
        elif self.values.are(test, bool) and not self._is_tensor(test):
            return f"torch.full((), {text}, dtype=torch.bool)"
        elif not self._is_tensor(test):
            return f"{self._number(test)} != 0"
        elif getattr(self.values.first(test), "dtype", None) != torch.bool:
            text = f"{syntax.operand(test)} != 0"
        has_axes = any(getattr(each, "ndim", 0) for each in self.values.of(test))
        return f"{syntax.operand(text)}.reshape(())" if has_axes else text

    def _compared(self, test: cst.Comparison) -> str | None:
        match test:
            case cst.Comparison(
                left,
                [
                    cst.ComparisonTarget(
                        cst.In() | cst.NotIn() as sign,
                        cst.Tuple(items) | cst.List(items),
                    )
                ],
            ) if items:
                number = self._number(left)
                listed = (f"({number} == {syntax.operand(i.value)})" for i in items)
                either = " | ".join(listed)
                return f"~({either})" if isinstance(sign, cst.NotIn) else either
        if not self._is_ordering(test, len(test.comparisons)):
            return None
        sides = [test.left, *(each.comparator for each in test.comparisons)]
        pairs = []
        for (left, right), each in zip(pairwise(sides), test.comparisons, strict=True):
            first = _term(left) if self._is_tensor(right) else self._number(left)
            pairs.append(f"{first} {syntax.code(each.operator).strip()} {_term(right)}")
        return " & ".join(map(syntax.operand, pairs)) if pairs[1:] else pairs[0]

    def _is_ordering(self, test: cst.Comparison, count: int) -> bool:
        """Whether it is so many comparisons of numbers or tensors."""
        sides = [test.left, *(each.comparator for each in test.comparisons)]
        are_numbers = not any(self.values.are(side, tuple | list) for side in sides)
        signs = [isinstance(each.operator, _ORDERINGS) for each in test.comparisons]
        return are_numbers and signs == [True] * count

    def _number(self, node: cst.BaseExpression) -> str:
        if self._is_tensor(node):
            return _term(node)
        dtype = ", dtype=torch.float64" * self.values.are(node, float)
        return f"torch.full((), {syntax.argument(node)}{dtype})"

    def _is_tensor(self, node: cst.BaseExpression) -> bool:
        return any(map(torch.is_tensor, self.values.of(node))) or self._has_tensors(
            node
        )

    def _has_tensors(self, node: cst.BaseExpression) -> bool:
        return not variables.reads(node).isdisjoint(self.tensors)

    def _is_dynamic(self, leaf: cst.BaseExpression) -> bool:
        if self._is_seen_dynamic(leaf):
            return True
        blamed = [each for each, _ in leaves_of(self.blamed)] if self.blamed else []
        return leaf in blamed and not any(map(self._is_seen_dynamic, blamed))

    def _is_seen_dynamic(self, leaf: cst.BaseExpression) -> bool:
        calls = (syntax.method_call(each) for each in syntax.walk(leaf))
        reads_values = any(call and call[1] in _READS_VALUES for call in calls)
        return reads_values or self._is_tensor(leaf) or self.values.varies(leaf)


def _term(node: cst.BaseExpression) -> str:
    """Code that can stand on a side of a comparison."""
    is_tight = isinstance(node, cst.BinaryOperation) or (
        isinstance(node, cst.UnaryOperation) and not isinstance(node.operator, cst.Not)
    )
    return syntax.code(node) if is_tight else syntax.operand(node)
