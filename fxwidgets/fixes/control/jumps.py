"""Moving the code after a ``return`` or a ``break`` into the sides that reach it."""

from collections.abc import Iterator
from typing import Any

import libcst as cst

from fxwidgets.fixes.candidates import DeclinedError
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.syntax import Block

MAX_STATEMENTS = 200  # The code after a jump is copied to each side that has none.

_JUMPS = (cst.Return, cst.Break, cst.Continue)


def jumps_in(node: cst.CSTNode) -> Iterator[Any]:
    """Those that leave it: not a nested function's, nor an inner loop's ``break``."""
    if isinstance(node, _JUMPS):
        yield node
    elif not isinstance(node, cst.FunctionDef | cst.BaseExpression):
        inner = (jump for each in syntax.children(node) for jump in jumps_in(each))
        is_loop = isinstance(node, cst.For | cst.While)
        yield from (j for j in inner if not is_loop or isinstance(j, cst.Return))


def always_leaves(block: Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, cst.If):
        return all(always_leaves(syntax.block_of(s)) for s in (last.body, last.orelse))
    return last is not None and isinstance(syntax.lone(last), (*_JUMPS, cst.Raise))


def with_jumps_last(block: Block) -> Block:
    """The same code, in which nothing follows a statement that has a jump."""
    for at, each in enumerate(block):
        if always_leaves([each]) and not isinstance(each, cst.If):
            return block[: at + 1]
        if not any(jumps_in(each)):
            continue
        if not isinstance(each, cst.If):
            kind = type(each).__name__.lower()
            raise DeclinedError(f"It returns from inside a `{kind}`.")
        return [*block[:at], _followed_by(each, block[at + 1 :])]
    return block


def with_continuation(
    tree: cst.FunctionDef, node: cst.If, *, always: bool = False
) -> tuple[Block, cst.If]:
    """An ``if`` that returns early, with the rest of the function in its sides.

    Args:
        always: Whether to move the rest there even if no side returns.

    Returns:
        The statements that the new one replaces, and the new one.
    """
    if not always and not any(jumps_in(node)):
        return [node], node
    old, code, chain = Block([node]), Block([node]), syntax.ancestors_in(tree, node)
    for outer, inner in zip(chain, [node, *chain], strict=False):
        if always_leaves(code):
            break
        if isinstance(outer, cst.IndentedBlock):
            rest = [*outer.body[outer.body.index(inner) + 1 :]]
            old += rest if inner is node else []
            code += syntax.block_of(outer.with_changes(body=rest))
        elif isinstance(outer, cst.FunctionDef):
            raise DeclinedError("One of its sides returns nothing.")
        elif not isinstance(outer, cst.If | cst.Else):
            kind = type(outer).__name__.lower()
            raise DeclinedError(f"It returns from inside a `{kind}`.")
    return old, _followed_by(node, code[1:])


def _followed_by(node: cst.If, rest: Block) -> cst.If:
    sides = map(syntax.block_of, (node.body, node.orelse))
    taken, other = (with_jumps_last([*side, *rest]) for side in sides)
    merged = syntax.with_sides(node, taken, other)
    if len(syntax.found_in([merged], cst.SimpleStatementLine)) > MAX_STATEMENTS:
        raise DeclinedError("It has too many paths to write out.")
    return merged


def without_needless_else(block: Block) -> Block:
    """Undo the nesting that is left of ``with_jumps_last`` at the end of a block."""
    *earlier, last = block
    if isinstance(last, cst.If) and isinstance(last.orelse, cst.Else):
        taken, other = syntax.block_of(last.body), syntax.block_of(last.orelse)
        if always_leaves(taken):
            alone = syntax.with_sides(last, without_needless_else(taken), [])
            return [*earlier, alone, *without_needless_else(other)]
    return block
