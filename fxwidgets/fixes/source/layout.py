"""Making rewritten code fit among the user's: its comments, and its long lines."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import libcst as cst

from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.source.syntax import Block

WIDTH = 88
# An indentation is not known while temporaries are inlined, so assume a method's.
_METHOD_INDENT = 8


def spliced(
    tree: cst.FunctionDef, old: Sequence[cst.BaseStatement], new: Block
) -> cst.FunctionDef:
    """The function with ``new`` in place of the consecutive statements ``old``."""
    outer = syntax.parents_in(tree)[old[0]]
    if isinstance(outer, cst.If):  # It is an ``elif``.
        return syntax.replaced(
            tree,
            {outer: lambda it: syntax.with_sides(it, syntax.block_of(it.body), new)},
        )
    gone: dict[Any, syntax.Replacement] = dict.fromkeys(old, lambda _: [])
    return syntax.replaced(tree, gone | {old[0]: lambda _: new})


def with_comments_of(old: Sequence[Any], new: Block) -> Block:
    """``new``, headed by the blank lines and the comments that ``old`` would lose."""
    first: Any = new[0]
    ending = getattr(old[0], "trailing_whitespace", None) or getattr(
        old[0].body, "header", None
    )
    is_one_line = (
        not new[1:]
        and syntax.lone(first)
        and not _comments([first.trailing_whitespace])
    )
    if is_one_line and ending and ending.comment:
        new = [first := first.with_changes(trailing_whitespace=ending)]
    own = [line for line in first.leading_lines if line.comment]
    above = [line for line in old[0].leading_lines if line not in own]
    if not above and first.leading_lines[:1] and not first.leading_lines[0].comment:
        above = [first.leading_lines[0]]
    kept = Counter(_comments([*above, *new]))
    lost = Counter(_comments(old)) - kept
    moved = [cst.EmptyLine(comment=cst.Comment(text)) for text in lost.elements()]
    return [first.with_changes(leading_lines=[*above, *moved, *own]), *new[1:]]


def _comments(roots: Sequence[cst.CSTNode]) -> list[str]:
    return [
        text
        for root in roots
        for text in (
            [root.value] if isinstance(root, cst.Comment) else _comments(root.children)
        )
    ]


def inlined(block: Block, temporaries: Collection[str]) -> Block:
    """Put each temporary that is read once where it is read, if the line has room."""
    block = [*block]
    for at in reversed(range(len(block))):
        name, value = syntax.assigned_name(block[at]) or ("", None)
        if value is None or name not in temporaries or _comments([block[at]]):
            continue
        later = block[at + 1 :]
        uses = [s for s in later for n in variables.occurrences(s) if n.value == name]
        if len(uses) != 1 or not syntax.lone(uses[0]):
            continue
        between = later[: later.index(uses[0])]
        if name in variables.writes(uses[0]) or not _can_move(value, between):
            continue
        merged = variables.substituted(uses[0], {name: syntax.argument(value)})
        is_short = len(syntax.one_line(merged)) + _METHOD_INDENT <= WIDTH
        if is_short or isinstance(value, cst.Name):
            block[at:] = [merged if each is uses[0] else each for each in later]
    return block


def _can_move(value: cst.BaseExpression, past: Block) -> bool:
    """Whether these statements leave it the same. Only assignments are known to."""
    are_plain = all(syntax.assigned_name(each) for each in past)
    return are_plain and not variables.reads(value) & {*variables.writes(*past)}


def with_long_lines_broken(
    tree: cst.FunctionDef, old_lines: Collection[str], indent: str, unit: str
) -> cst.FunctionDef:
    """Break the value of each new line that is too long.

    Args:
        old_lines: The user's own, with no indentation. They stay as they are.
        indent: That of the ``def``. Each block adds ``unit``.
    """
    values: dict[Any, syntax.Replacement] = {}
    for line in syntax.found_in([tree], cst.SimpleStatementLine):
        small = syntax.lone(line)
        text = syntax.code(small) if small else ""
        value = getattr(small, "value", None)
        if (
            value is None
            or "\n" in text
            or any(old.startswith(text) for old in old_lines)
        ):
            continue
        blocks = syntax.ancestors_in(tree, line)
        depth = sum(isinstance(each, cst.IndentedBlock) for each in blocks)
        room = WIDTH - len((indent + unit * depth).expandtabs(4))
        if len(text) > room:
            values[value] = _breaking(unit, room - len(unit.expandtabs(4)))
    return syntax.replaced(tree, values)


def _breaking(unit: str, room: int) -> syntax.Replacement:
    def broken(value: cst.BaseExpression) -> cst.BaseExpression:
        opening, parts, joint = "", _links(value), ""
        if isinstance(value, cst.Call) and not syntax.found_in([value.func], cst.Call):
            opening, parts, joint = (
                syntax.code(value.func),
                syntax.arguments_of(value),
                ",",
            )
        elif isinstance(value, cst.Tuple) and value.elements[1:]:
            items = (
                each.with_changes(comma=cst.MaybeSentinel.DEFAULT)
                for each in value.elements
            )
            parts, joint = [*map(syntax.code, items)], ","
        inside = (joint and ", ").join(parts)
        if len(inside) > room:
            inside = f"{joint}\n{unit}".join(part.strip() for part in parts) + joint
        return syntax.expression(f"{opening}(\n{unit}{inside}\n)")

    return broken


def _links(value: cst.BaseExpression) -> list[str]:
    """Its code in pieces, each of which may start a line."""
    text = syntax.code(value)
    if isinstance(value, cst.BinaryOperation) and not value.lpar:
        return [syntax.code(value.left), text.removeprefix(syntax.code(value.left))]
    method = syntax.method_call(value)
    if method and not value.lpar and isinstance(method[0], cst.Call):
        return [*_links(method[0]), text.removeprefix(syntax.code(method[0]))]
    return [text]
