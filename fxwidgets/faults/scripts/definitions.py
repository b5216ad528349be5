"""Defining a user's object in a script: by an import, a literal or its source."""

import ast
import dataclasses
import inspect
import sys
import textwrap
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.pytrees import is_cache
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.faults.scripts.literals import LITERALS, literal
from fxwidgets.values.nested import flatten


def import_of(name: str, value: Any) -> str | None:
    """An import that binds ``name``, if the value comes from an installed library."""
    if isinstance(value, ModuleType):
        if value.__name__.startswith("torch.ops"):
            return None  # An operator namespace is not an importable module.
        alias = "" if value.__name__ == name else f" as {name}"
        return f"import {value.__name__}{alias}"
    home, own = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    if type(value).__module__.startswith("onnxscript") and hasattr(value, "version"):
        home, own = "onnxscript", f"opset{value.version}"
    module = sys.modules.get(str(home))
    if module is None or home == "__main__" or getattr(module, own, None) is not value:
        return None
    if isinstance(value, FunctionType) and is_user_file(value.__code__.co_filename):
        return None
    if not all(part.isidentifier() for part in (*str(home).split("."), own)):
        return None
    return f"from {home} import {own}" + ("" if own == name else f" as {name}")


def constant_source(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__
    if namespace_of(value):
        return literal(value)
    if isinstance(value, set | frozenset):
        inner = constant_source(list(value))
        return inner and f"set({inner})"
    plain = isinstance(value, (tuple, list, dict, *LITERALS)) and all(
        isinstance(leaf, LITERALS) or namespace_of(leaf)
        for leaf in flatten(value).leaves
    )
    return literal(value) if plain else None


def syntax_tree(function: FunctionType) -> ast.FunctionDef | ast.Lambda | None:
    """A function's syntax tree, unless its source is gone."""
    try:
        if function.__name__ != "<lambda>":
            first = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            return first if isinstance(first, ast.FunctionDef) else None
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return None
    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    # One line can hold several. ``ast.walk`` yields the innermost of nested ones last.
    return next((n for n in reversed(lambdas) if _spans(n, function.__code__)), None)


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


def free_variables(function: FunctionType, tree: ast.AST) -> dict[str, Any]:
    """The globals and closure variables that a function's source refers to."""
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    used = ({node.id for node in names} - local) & scope.keys()
    return {name: scope[name] for name in sorted(used)}


def constructor_arguments(value: Any) -> dict[str, Any] | None:
    """The keyword arguments that rebuild an object, if its class exposes them."""
    if is_cache(value) and type(value).__name__ == "DynamicCache":
        if any(type(layer).__name__ != "DynamicLayer" for layer in value.layers):
            return None
        layers = [(x.keys, x.values) for x in value.layers if x.keys is not None]
        return {"ddp_cache_data": layers or None}
    if isinstance(value, type):
        return None
    if hasattr(value, "to_diff_dict"):  # A transformers configuration.
        return dict(value.to_diff_dict())
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    return dict(value._asdict()) if hasattr(value, "_asdict") else None
