"""Lowering that computes both sides, and chooses each result with ``torch.where``."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes.candidates import DeclinedError
from fxwidgets.fixes.control import jumps
from fxwidgets.fixes.control.conditions import Conditions
from fxwidgets.fixes.control.lowering import Lowering, Position, opposite
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.source.variables import FreshNames


def _where(condition: Any, a: Any, b: Any) -> Any:
    """`torch.where` for each tensor in two tuples, lists or dicts of one structure."""
    if isinstance(a, dict) and a.keys() == b.keys():
        return type(a)(**{key: _where(condition, a[key], b[key]) for key in a})
    if isinstance(a, (tuple, list)) and type(a) is type(b):
        parts = [_where(condition, x, y) for x, y in zip(a, b, strict=True)]
        return type(a)(*parts) if hasattr(a, "_fields") else type(a)(parts)
    if not torch.is_tensor(a) and not torch.is_tensor(b) and a == b:
        return a
    return torch.where(condition, a, b)


NESTED_WHERE = _where


class WithWhere(Lowering):
    """Each side assigns variables of its own, which are merged after both.

    Args:
        is_nested: Whether a result may be a container, or ``None``.
        flag: In a loop, the variable that a ``break`` sets to false.
        unset: Variables that are ``None`` until a loop's first round.
    """

    def __init__(
        self,
        conditions: Conditions,
        names: FreshNames,
        *,
        is_nested: bool = False,
        flag: str | None = None,
        unset: Collection[str] = (),
    ) -> None:
        super().__init__(conditions, names)
        self._is_nested, self._flag, self._unset = is_nested, flag, unset

    def ternary(self, test: cst.BaseExpression, taken: str, other: str) -> str:
        return self._chosen(self.conditions.tensor(test), taken, other)

    def statement(self, node: cst.BaseStatement, at: Position) -> Block:
        small = syntax.lone(node)
        if self._flag and isinstance(small, cst.Break):
            goes_on = syntax.operand(" | ".join(map(opposite, at.guard)) or "False")
            return [syntax.assignment(self._flag, f"{self._flag} & {goes_on}")]
        if self._flag and isinstance(small, cst.Continue):
            return []
        if at.guard and isinstance(node, cst.While):
            raise DeclinedError(
                "It would run a `while` that only the branch makes end."
            )
        return super().statement(node, at)

    def choose(
        self, test: cst.BaseExpression, taken: Block, other: Block, at: Position
    ) -> Block:
        return self.masked(self.conditions.tensor(test), taken, other, at)

    def masked(self, condition: str, taken: Block, other: Block, at: Position) -> Block:
        """As ``choose``, for a condition that is code for a tensor already."""
        name = self._names("condition")
        outputs = at.outputs(taken, other)
        taken = self.block(taken, replace(at, guard=(*at.guard, name)))
        other = self.block(other, replace(at, guard=(*at.guard, f"~{name}")))
        shared = {*variables.writes(*taken)} & {*variables.writes(*other)}
        shared = (shared | at.bound) - {self._flag}
        taken, first = self._renamed(taken, shared, "if", at)
        if any(isinstance(j, cst.Return) for s in taken for j in jumps.jumps_in(s)):
            body, temporaries = self._returning(name, taken, other)
        else:
            other, second = self._renamed(other, shared, "else", at)
            merges = (
                self._merged(name, each, first.get(each, each), second.get(each, each))
                for each in outputs
            )
            body, temporaries = [*taken, *other, *merges], [*second.values()]
        whole = [syntax.assignment(name, condition), *body]
        return layout.inlined(whole, {name, *first.values(), *temporaries})

    def _chosen(self, condition: str, taken: str, other: str) -> str:
        function = NESTED_WHERE.__name__ if self._is_nested else "torch.where"
        return f"{function}({condition}, {taken}, {other})"

    def _merged(
        self, condition: str, name: str, taken: str, other: str
    ) -> cst.BaseStatement:
        value = self._chosen(condition, taken, other)
        if name in self._unset and other == name:
            value = f"{taken} if {name} is None else {value}"
        return syntax.assignment(name, value)

    def _returning(
        self, condition: str, taken: Block, other: Block
    ) -> tuple[Block, list[str]]:
        returned = [j.value for s in (*taken, *other) for j in jumps.jumps_in(s)]
        lengths = {
            len(each.elements) if _is_plain_tuple(each) else 1 for each in returned
        }
        count = lengths.pop() if len(lengths) == 1 and not self._is_nested else 1
        first, second = (
            [self._names(f"result_{side}") for _ in range(count)]
            for side in ("if", "else")
        )
        chosen = (
            self._chosen(condition, a, b) for a, b in zip(first, second, strict=True)
        )
        last = syntax.statement(f"return {', '.join(chosen)}")
        return [*_assigning(taken, first), *_assigning(other, second), last], [
            *first,
            *second,
        ]

    def _renamed(
        self, side: Block, shared: Collection[str | None], suffix: str, at: Position
    ) -> tuple[Block, dict[str, str]]:
        """The side with new names for those of ``shared`` that it assigns."""
        names: dict[str, str] = {}
        renamed: Block = []
        for each in side:
            written = (
                v for v in variables.writes(each) if v in shared and v not in names
            )
            new = {name: self._names(f"{name}_{suffix}") for name in written}
            if isinstance(small := syntax.lone(each), cst.Assign | cst.AnnAssign):
                renamed.append(_with_new_targets(each, small, names, names | new))
            else:  # It may assign them only sometimes, or read them first.
                renamed += [syntax.assignment(new[v], v) for v in new if v in at.bound]
                renamed.append(variables.substituted(each, names | new))
            names |= new
        return renamed, names


def _with_new_targets(
    line: cst.BaseStatement,
    small: cst.Assign | cst.AnnAssign,
    before: Mapping[str, str],
    after: Mapping[str, str],
) -> cst.BaseStatement:
    value = small.value and variables.substituted(small.value, before)
    new = variables.substituted(small, after).with_changes(value=value)
    return line.with_changes(body=[new])


def _is_plain_tuple(node: Any) -> bool:
    is_tuple = isinstance(node, cst.Tuple) and len(node.elements) > 1
    return is_tuple and not any(
        isinstance(e, cst.StarredElement) for e in node.elements
    )


def _assigning(side: Block, names: Sequence[str]) -> Block:
    """The side with assignments to ``names`` in place of each ``return``."""

    def assignments(line: cst.SimpleStatementLine) -> Iterator[cst.BaseStatement]:
        value: Any = getattr(syntax.lone(line), "value", None) or cst.Name("None")
        parts = [each.value for each in value.elements] if names[1:] else [value]
        for name, part in zip(names, parts, strict=True):
            yield syntax.assignment(name, syntax.argument(part))

    returns = {jump for each in side for jump in jumps.jumps_in(each)}
    lines = syntax.found_in(side, cst.SimpleStatementLine)
    changed = dict.fromkeys(
        (line for line in lines if syntax.lone(line) in returns),
        lambda line: layout.with_comments_of([line], [*assignments(line)]),
    )
    return [*syntax.replaced(cst.IndentedBlock(side), changed).body]
