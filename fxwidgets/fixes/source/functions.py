"""A function that the model runs, with its source as a tree that a fix can edit."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from fxwidgets.compat.sources import source_of
from fxwidgets.fixes.candidates import DeclinedError, NoSourceError
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.helpers import modules_used_by

_WRAPPER = "if 1:\n"  # What lets an indented ``def`` be parsed and printed as it is.
_Definition = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True)
class Origin:
    """Where a function is written. It is the same for every edit of the function.

    Attributes:
        copies: Each function that has this code, by an expression that reaches it
            from ``model``. Only a closure has several.
        lines: The numbers of its lines in ``file``, from ``def`` on.
        text: Those lines.
        around: For a lambda, the text before and after its body in those lines.
    """

    live: FunctionType
    copies: Mapping[str, FunctionType] = field(compare=False)
    code: CodeType = field(compare=False)
    lines: range = field(compare=False)
    text: tuple[str, ...] = field(compare=False)
    unit: str = field(compare=False)
    around: tuple[str, str] | None = field(compare=False)

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def name(self) -> str:
        return self.code.co_qualname.rpartition("<locals>.")[2]

    @property
    def indent(self) -> str:
        return self.text[0][: -len(self.text[0].lstrip())]


@dataclass(frozen=True, eq=False)
class Function:
    """A function as the fixes so far have left it.

    Attributes:
        needs: The modules and helper functions that its edits use and its file lacks.
    """

    origin: Origin
    tree: cst.FunctionDef
    needs: Mapping[str, ModuleType | Callable[..., Any]] = field(default_factory=dict)

    def edited(self, tree: cst.FunctionDef, *needs: Any) -> "Function":
        """The function with another tree, which may use these modules and helpers."""
        origin, used = self.origin, variables.reads(tree)
        if origin.around and syntax.block_of(tree.body)[1:]:
            raise DeclinedError("The rewrite takes statements, and this is a lambda.")
        if not origin.around:
            own = {line.strip() for line in origin.text}
            tree = layout.with_long_lines_broken(tree, own, origin.indent, origin.unit)
        known = origin.live.__globals__
        wanted = [each for each in needs if each.__name__ in used]
        wanted += [module for each in wanted for module in modules_used_by(each)]
        added = {n.__name__: n for n in wanted if known.get(n.__name__) is not n}
        return replace(self, tree=tree, needs={**self.needs, **added})

    def with_tree(self, tree: cst.FunctionDef) -> "Function":
        """The function with a tree that is only to be run, and so is not laid out."""
        return replace(self, tree=tree)

    @cached_property
    def file_lines(self) -> list[str]:
        """What stands in the file in place of ``origin.text``."""
        origin = self.origin
        if origin.around:
            body = _returned(syntax.block_of(self.tree.body)[0])
            return lines_of(body.join(origin.around))
        root: cst.BaseCompoundStatement = self.tree
        if origin.indent:
            block = cst.IndentedBlock([self.tree], indent=origin.indent)
            root = cst.If(cst.Integer("1"), block)
        text = cst.Module([root], default_indent=origin.unit).code
        return lines_of(text.removeprefix(_WRAPPER))

    def definition(self, name: str) -> str:
        """Source after which ``name`` is a function with this one's code.

        Its defaults, closure and globals stay those of the function that it patches.
        """
        tree = _bare(self.tree, self.origin.code).with_changes(name=cst.Name(name))
        if not (free := self.origin.code.co_freevars):
            return syntax.code(tree).rstrip("\n")
        outer = syntax.statement(f"def {name}({', '.join(free)}): pass")
        used = variables.reads(tree) | {"__class__"}
        if unused := [each for each in free if each not in used]:
            keeps = syntax.statement(f"nonlocal {', '.join(unused)}")
            tree = syntax.with_body(tree, [keeps, *syntax.block_of(tree.body)])
        body = [tree, syntax.statement(f"return {name}")]
        closing = f"{name} = {name}({', '.join(['None'] * len(free))})"
        return f"{syntax.code(syntax.with_body(outer, body))}\n\n{closing}"

    def statement_at(self, from_end: int) -> cst.BaseStatement | None:
        """The innermost statement on the line that is so far above the last one."""
        wrapper = MetadataWrapper(cst.Module([self.tree]), unsafe_skip_copy=True)
        spans = wrapper.resolve(PositionProvider)
        line = spans[self.tree].end.line - from_end
        on_line = [
            each
            for each in syntax.found_in([self.tree.body], cst.BaseStatement)
            if spans[each].start.line <= line <= spans[each].end.line
        ]
        return on_line[-1] if on_line else None

    def original_line(self, from_end: int) -> tuple[int, bool]:
        """The number in the file of such a line, and whether a fix has changed it."""
        old, new = self.origin.text, self.file_lines
        at = max(0, len(new) - 1 - from_end)
        matcher = SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)])
        for tag, start, stop, new_start, new_stop in matcher.get_opcodes():
            if new_start <= at < new_stop:
                index = min(start + at - new_start, max(start, stop - 1), len(old) - 1)
                return self.origin.lines[index], tag != "equal"
        return self.origin.lines[-1], True


def lines_of(text: str) -> list[str]:
    """Unlike ``splitlines``, it breaks only where Python and git do."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def file_text(file: str) -> list[str]:
    """The lines of a file or cell that still holds the code that runs."""
    source = source_of(file)
    if not source.lines:
        raise NoSourceError("There is no source for this code.")
    if not source.is_intact:
        raise NoSourceError(f"{PurePath(file).name} has changed since it was imported.")
    return [line or "" for line in source.lines]


def read_function(copies: Mapping[str, FunctionType]) -> Function:
    """Parse a function that no fix has patched.

    Raises:
        NoSourceError: If its source is not to be had.
    """
    live = next(iter(copies.values()))
    code, lines = live.__code__, file_text(live.__code__.co_filename)
    node = next(_definitions(ast.parse("".join(lines)), code), None)
    if node is None or node.end_lineno is None:
        raise NoSourceError(f"The source of `{code.co_name}` is not in its file.")
    numbers = range(node.lineno, node.end_lineno + 1)
    text, around = "".join(lines[node.lineno - 1 : node.end_lineno]), None
    source = text
    if isinstance(node, ast.Lambda):
        body = ast.get_source_segment("".join(lines), node.body) or ""
        start = len(text.encode()[: node.body.col_offset].decode())
        start = text.index(body, start if node.body.lineno == node.lineno else 0)
        around = text[:start], text[start + len(body) :]
        returned = syntax.code(syntax.expression(body))
        source = f"def function({ast.unparse(node.args)}):\n    return {returned}\n"
    tree, unit = _parsed(source)
    origin = Origin(live, copies, code, numbers, (*lines_of(text),), unit, around)
    return Function(origin, tree)


def _definitions(module: ast.Module, code: CodeType) -> Iterator[_Definition]:
    columns = [(n, c) for n, _, c, _ in code.co_positions() if n and c]
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            starts = [node.lineno, *(each.lineno for each in node.decorator_list)]
            if min(starts) == code.co_firstlineno:
                yield node
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            start = node.body.lineno, node.body.col_offset
            if node.lineno == code.co_firstlineno and start in columns:
                yield node


def _parsed(text: str) -> tuple[cst.FunctionDef, str]:
    """The tree, and one level of its indentation."""
    is_indented = text[0].isspace()
    module = cst.parse_module(_WRAPPER * is_indented + text.rstrip("\n") + "\n")
    tree = syntax.found_in([module], cst.FunctionDef)[0]
    unit = getattr(tree.body, "indent", None) or module.default_indent
    blocks = [b for b in syntax.found_in([tree], cst.IndentedBlock) if not b.indent]
    if unit != module.default_indent:
        explicit = dict.fromkeys(
            blocks, lambda block: block.with_changes(indent=module.default_indent)
        )
        tree = syntax.replaced(tree, explicit)
    if isinstance(tree.body, cst.SimpleStatementSuite):
        tree = syntax.with_body(tree, syntax.block_of(tree.body))
    return tree, unit


def _returned(line: cst.BaseStatement) -> str:
    value = getattr(syntax.lone(line), "value", None)
    return syntax.code(value) if value else ""


def _bare(tree: cst.FunctionDef, code: CodeType) -> cst.FunctionDef:
    """Without what a ``def`` evaluates, and with private names mangled."""
    header = ast.parse(syntax.code(tree)).body[0]
    assert isinstance(header, ast.FunctionDef)
    header.args.defaults = []
    header.args.kw_defaults = [None] * len(header.args.kwonlyargs)
    for each in ast.walk(header.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    blank = syntax.statement(f"def function({ast.unparse(header.args)}): pass")
    tree = cst.ensure_type(blank, cst.FunctionDef).with_changes(body=tree.body)
    owner = code.co_qualname.split(".")[-2:-1]
    if owner in ([], ["<locals>"]):
        return tree
    names = syntax.found_in([tree], cst.Name)
    private = [n for n in names if re.fullmatch(r"__\w+(?<!__)", n.value)]
    mangled = f"_{owner[0].lstrip('_')}"
    return syntax.rewritten(tree, {name: mangled + name.value for name in private})
