"""Making a user's function available to a script: by its source, or by an import."""

import ast
import inspect
import sys
import textwrap
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fxwidgets.bisection.reproducers.graph_text import attribute_name, literal
from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.values.nested import take_apart

_LITERALS = (bool, int, float, complex, str, type(None))
_BUILT_IN = (
    None,
    "aten",
    "prims",
    "higher_order",
    "onnx",
    "onnx_symbolic",
    "quantized",
)


@dataclass
class Definitions:
    """The imports and definitions that a script begins with.

    Attributes:
        custom_operators: Those that the script has imported or declared.
    """

    imports: set[str] = field(default_factory=lambda: {"import torch"})
    blocks: list[str] = field(default_factory=list)
    custom_operators: set[Any] = field(default_factory=set)
    _defined: dict[str, Any] = field(default_factory=dict)

    def name_of(self, value: Any, fallback: str) -> str:
        """Define ``value`` in the script, and return what it is called there."""
        name = getattr(value, "__name__", "")
        name = attribute_name(name if str(name).isidentifier() else fallback)
        while self._defined.get(name, value) is not value:
            name += "_"
        self._define(name, value)
        return name

    def can_spell(self, operator: Any) -> bool:
        """Whether naming this operator works in the script."""
        return not is_custom(operator) or operator in self.custom_operators

    def lines(self) -> list[str]:
        ordered = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        return ["\n".join(ordered), *self.blocks]

    def _define(self, name: str, value: Any) -> None:
        if name in self._defined:
            return
        self._defined[name] = value
        if line := _import_of(name, value):
            self.imports.add(line)
        elif text := _constant(value):
            self.blocks.append(f"{name} = {text}")
        elif not self._copy_source(name, value):
            self.blocks.append(
                f"def {name}(*args, **kwargs):\n"
                f'    raise NotImplementedError("Paste your {name} here.")'
            )

    def _copy_source(self, name: str, value: Any) -> bool:
        # An ``onnxscript.script`` keeps the function that it was made from.
        function = getattr(value, "function", value)
        tree = _definition(function) if isinstance(function, FunctionType) else None
        if tree is None:
            return False
        closure = inspect.getclosurevars(function)
        scope = function.__globals__ | dict(closure.nonlocals)
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        for used in sorted(({node.id for node in names} - local) & scope.keys()):
            self._define(used, scope[used])
        if isinstance(tree, ast.Lambda):
            self.blocks.append(f"{name} = {ast.unparse(tree)}")
        else:
            tree.name = name
            self.blocks.append(ast.unparse(tree))
        return True


def is_custom(operator: Any) -> bool:
    """Whether it is under ``torch.ops`` only once some library has put it there."""
    return namespace_of(operator) not in _BUILT_IN


def _import_of(name: str, value: Any) -> str | None:
    """An import that binds ``name``, if the value comes from an installed library."""
    if isinstance(value, ModuleType):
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
    return f"from {home} import {own}" + ("" if own == name else f" as {name}")


def _constant(value: Any) -> str | None:
    if namespace_of(value):
        return literal(value)
    if isinstance(value, set | frozenset):
        inner = _constant(list(value))
        return inner and f"set({inner})"
    plain = isinstance(value, (tuple, list, dict, *_LITERALS)) and all(
        isinstance(leaf, _LITERALS) or namespace_of(leaf)
        for leaf in take_apart(value).leaves
    )
    return literal(value) if plain else None


def _definition(function: FunctionType) -> ast.FunctionDef | ast.Lambda | None:
    """A function's syntax tree, unless its source is gone."""
    try:
        if function.__name__ != "<lambda>":
            first = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            return first if isinstance(first, ast.FunctionDef) else None
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return None
    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    # One line can hold several. The walk meets the innermost of nested ones last.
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
