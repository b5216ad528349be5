"""Copying a function's source into a script, with all that it refers to."""

import ast
import builtins
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.faults.scripts.definitions import is_constant, is_installed

if TYPE_CHECKING:
    from fxwidgets.faults.scripts.writer import Script

_Tree = ast.FunctionDef | ast.Lambda
_ABSENT = object()


def copied_function(
    script: "Script", value: Any, name: str, *, is_method: bool = False
) -> str | None:
    """A statement that binds ``name`` to a function, or to what its decorators made.

    Whatever it refers to is defined in the script, under another name if need be.

    Returns:
        ``None`` if its source is gone, or would not make ``value``.
    """
    function = undecorated(value)
    if function is None or (text := _source(function.__code__)) is None:
        return None
    if "__class__" in function.__code__.co_freevars and not is_method:
        return None  # It calls ``super()``.
    tree = _parsed(text)
    scope = _scope(function)
    if isinstance(tree, ast.FunctionDef):
        if function is value:  # Any decorator only registered it.
            tree.decorator_list = []
        tree.name = name
    decorators = getattr(tree, "decorator_list", [])
    has_decorators = decorators and all(_resolves(d, scope) for d in decorators)
    if function is not value and not has_decorators:
        return None
    _settle_signature(script, tree, function, scope, keep_types=bool(decorators))
    references = _References(script, tree, scope, is_early=bool(decorators))
    tree = references.visit(tree)
    if isinstance(tree, ast.Lambda):
        return f"{name} = {ast.unparse(tree)}"
    # Only the text has the comments, so it is kept if the new names are all it needs.
    text = text.replace(f"def {function.__code__.co_name}(", f"def {name}(", 1)
    for old, new in references.names.items():
        text = text if old == new else re.sub(rf"(?<![.\w]){old}\b", new, text)
    return text if ast.dump(_parsed(text)) == ast.dump(tree) else ast.unparse(tree)


def undecorated(value: Any) -> FunctionType | None:
    """The function that was written under ``value``'s decorators."""
    for _ in range(32):
        # onnxscript keeps it as ``function``, and a property as ``fget``.
        names = "__wrapped__", "function", "fget"
        inner = (getattr(value, name, None) for name in names)
        if (wrapped := next(filter(callable, inner), None)) is None:
            break
        value = wrapped
    return value if isinstance(value, FunctionType) else None


def _parsed(text: str) -> _Tree:
    first = ast.parse(text).body[0]
    tree = first.value if isinstance(first, ast.Expr) else first
    assert isinstance(tree, _Tree)
    return tree


def _source(code: CodeType) -> str | None:
    return _source_in(code, code.co_filename)


@lru_cache(maxsize=1024)
def _source_in(code: CodeType, file: str) -> str | None:
    # Equal code objects can come from different files, so the file is part of the key.
    try:
        if code.co_name == "<lambda>":
            nodes = _lambdas("".join(inspect.findsource(code)[0]))
            # One line can hold several, and the innermost of nested ones comes last.
            found = next((n for n in reversed(nodes) if _spans(n, code)), None)
            return ast.unparse(found) if found else None
        given = inspect.getsource(code)
        nested = given[0].isspace()
        first: Any = ast.parse("if 1:\n" * nested + given).body[0]
    except (OSError, SyntaxError, IndexError):
        return None
    tree = first.body[0] if nested else first
    if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
        return None  # The file has changed since it was imported.
    text = textwrap.dedent(given).rstrip()
    return ast.unparse(tree) if text[0].isspace() or _has_long_string(tree) else text


@lru_cache(maxsize=8)
def _lambdas(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether all of a function's instructions come from this lambda's body."""
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    places = [
        (line, column or 0)
        for line, _, column, end_column in code.co_positions()
        if line and end_column
    ]
    inside = [start <= place < end for place in places]
    return node.lineno == code.co_firstlineno and bool(inside) and all(inside)


def _has_long_string(tree: ast.AST) -> bool:
    """Whether a string spans several lines, so that indenting would change it."""
    nodes = [*ast.walk(tree)]
    unused = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    return any(
        isinstance(node, ast.Constant | ast.JoinedStr)
        and getattr(node, "lineno", 0) != getattr(node, "end_lineno", 0)
        and id(node) not in unused
        for node in nodes
    )


def _scope(function: FunctionType) -> dict[str, Any]:
    scope = dict(function.__globals__)
    cells = function.__closure__ or ()
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        with suppress(ValueError):  # It is not bound yet.
            scope[name] = cell.cell_contents
    scope.pop("__class__", None)
    return scope


def _resolves(expression: ast.AST, scope: dict[str, Any]) -> bool:
    """False if it reads a variable of a function that has since returned."""
    names = (n.id for n in ast.walk(expression) if isinstance(n, ast.Name))
    return all(name in scope or hasattr(builtins, name) for name in names)


def _settle_signature(
    script: "Script",
    tree: _Tree,
    function: FunctionType,
    scope: dict[str, Any],
    *,
    keep_types: bool,
) -> None:
    """Write each default as the value that it has, and drop types that need more."""

    def default(written: ast.expr, value: Any) -> ast.expr:
        if isinstance(written, ast.Constant):
            return written
        if is_constant(value):
            return ast.parse(script.source(value), mode="eval").body
        held = written.id if isinstance(written, ast.Name) else "default"
        return ast.Name(script.bind(held, value))

    def annotation(written: ast.expr | None) -> ast.expr | None:
        if written is None or not _resolves(written, scope):
            return None
        names = (n.id for n in ast.walk(written) if isinstance(n, ast.Name))
        is_free = all(script.can_import(scope[n]) for n in names if n in scope)
        return written if is_free or keep_types else None

    given, keywords = tree.args, function.__kwdefaults__ or {}
    given.defaults = [*map(default, given.defaults, function.__defaults__ or ())]
    given.kw_defaults = [
        written and default(written, keywords.get(argument.arg))
        for argument, written in zip(given.kwonlyargs, given.kw_defaults, strict=True)
    ]
    for node in ast.walk(given):
        if isinstance(node, ast.arg):
            node.annotation = annotation(node.annotation)
    if isinstance(tree, ast.FunctionDef):
        tree.returns = annotation(tree.returns)


class _References(ast.NodeTransformer):
    """Binds a function's globals and closure variables in the script.

    Args:
        is_early: Whether a decorator may read them as the function is defined.

    Attributes:
        names: What each is called in the script.
    """

    def __init__(
        self, script: "Script", tree: _Tree, scope: dict[str, Any], *, is_early: bool
    ) -> None:
        self._script, self._scope, self._is_early = script, scope, is_early
        self._defaults = {*map(id, (*tree.args.defaults, *tree.args.kw_defaults))}
        self.names: dict[str, str] = {}
        if isinstance(tree, ast.FunctionDef):  # Its closure becomes the script's scope.
            for index, node in enumerate(tree.body):
                if isinstance(node, ast.Nonlocal):
                    tree.body[index] = ast.Global(node.names)
        table = symtable.symtable(ast.unparse(tree), "<function>", "exec")
        self._free = {*_globals_in(table)} & scope.keys()

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if id(node) not in self._defaults:
            node.id = self._renamed(node.id)
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.arg = self._renamed(node.arg)  # It shadows a name that is renamed.
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> ast.Global:
        return ast.Global([*map(self._renamed, node.names)])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self._member(node.value)
        if not isinstance(owner, ModuleType):
            return self.generic_visit(node)
        value = getattr(owner, node.attr, _ABSENT)
        is_library = is_installed(owner.__name__)
        if namespace_of(value):
            self._script.define_operator(value)
        elif isinstance(value, ModuleType):
            is_imported = sys.modules.get(f"{owner.__name__}.{node.attr}") is value
            if is_library and is_imported and owner.__name__ != "torch":
                self._script.imports.add(f"import {owner.__name__}.{node.attr}")
        if not self._script.can_import(owner) and value is not _ABSENT:
            return ast.Name(self._script.bind(node.attr, value, later=self._is_late))
        return self.generic_visit(node)

    @property
    def _is_late(self) -> bool:
        return not self._is_early

    def _member(self, node: ast.expr) -> Any:
        """What a name refers to, or a dotted path through modules."""
        if isinstance(node, ast.Name) and node.id in self._free:
            return self._scope[node.id]
        if isinstance(node, ast.Attribute):
            owner = self._member(node.value)
            if isinstance(owner, ModuleType):
                return getattr(owner, node.attr, None)
        return None

    def _renamed(self, name: str) -> str:
        if name in self._free and name not in self.names:
            value = self._scope[name]
            home = str(self._scope.get("__name__"))
            is_global = getattr(sys.modules.get(home), name, _ABSENT) is value
            if is_global and is_installed(home) and not self._script.can_import(value):
                self.names[name] = self._script.import_from(home, name, value)
            else:
                self.names[name] = self._script.bind(name, value, later=self._is_late)
        return self.names.get(name, name)


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        is_used = symbol.is_referenced() or symbol.is_declared_global()
        if symbol.is_global() and is_used:
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_in(child)
