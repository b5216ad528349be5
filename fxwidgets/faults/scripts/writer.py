"""Building a script: its imports, its definitions, and source for any value."""

import ast
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.pytrees import IMPORT_TREE_LEAVES
from fxwidgets.faults.scripts import definitions
from fxwidgets.faults.scripts.literals import LITERALS, attribute_name, literal
from fxwidgets.faults.scripts.tensors import tensor_source
from fxwidgets.values.inputs import describe

MAX_DEPTH = 8
MAX_EXACT_INTEGERS = 16

# The operator namespaces that torch registers itself.
_BUILT_IN = ("aten", "prims", "higher_order", "quantized", "onnx", "onnx_symbolic")

_ASSERT_CLOSE = """\
def assert_close(actual, expected):
    got, wanted = (
        [x for x in tree_leaves(each) if isinstance(x, (torch.Tensor, Number))]
        for each in (actual, expected)
    )
    if len(got) != len(wanted):  # An exporter may drop plain numbers.
        wanted = [*filter(torch.is_tensor, wanted)]
    assert len(got) == len(wanted), f"{{len(got)}} outputs, not {{len(wanted)}}"
    for a, b in zip(map(torch.as_tensor, got), map(torch.as_tensor, wanted)):
        if b.is_complex() and not a.is_complex():
            b = torch.view_as_real(b.resolve_conj())
        torch.testing.assert_close(
            a, b, atol={atol}, rtol={rtol}, equal_nan=True, check_device=False
        )"""


class Script:
    """Collects what the statements of a script need before them.

    Attributes:
        blocks: Definitions, which come after the imports.
        missing: What could not be written, for the reader to fill in.
        operators: The custom operators that it has imported or declared.
        imports_model: Whether it imports the model's code, and so any operator.
        reserved: The variable names that its statements use themselves.
    """

    reserved: Sequence[str] = (
        *("module", "args", "kwargs", "exported"),
        *("inputs", "values", "check", "calls"),
    )

    def __init__(self) -> None:
        self.imports = {"import copy", "import torch"}
        self.blocks: list[str] = []
        self.missing: list[str] = []
        self.operators: set[Any] = set()
        self.imports_model = False
        self._defined: dict[str, Any] = {}

    def text(self, headline: str, statements: Iterable[str]) -> str:
        """The whole script, under a comment."""
        notes = (f"Fill in: {what}" for what in dict.fromkeys(self.missing))
        first = f"{headline} Seen with torch {torch.__version__}."
        header = "\n".join(map(comment, (first, *notes)))
        imports = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        parts = ["\n".join(imports), *self.blocks, *statements]
        return f"{header}\n" + "\n\n\n".join(parts) + "\n"

    def source(self, value: Any) -> str:
        """An expression for ``value``, or ``...`` with a note to fill it in."""
        return literal(value, self._special)

    def call(self, function: str, *arguments: str, options: Mapping[str, Any]) -> str:
        """A call with these arguments as source, and these options as keywords."""
        keywords = [
            f"{k}={self.source(v)}" if k.isidentifier() else f"**{self.source({k: v})}"
            for k, v in options.items()
        ]
        return bracketed(f"{function}(", [*arguments, *keywords], ")")

    def name_of(self, value: Any, fallback: str) -> str:
        """Define a function in the script, and return what it is called there."""
        name = getattr(value, "__name__", "")
        name = attribute_name(name if str(name).isidentifier() else fallback)
        while name in self.reserved or self._defined.get(name, value) is not value:
            name += "_"
        self._define(name, value)
        return name

    def imported(self, cls: type) -> str | None:
        """Import a class and return its name, if a fresh process could."""
        if line := definitions.import_of(cls.__name__, cls):
            self.imports.add(line)
        return line and cls.__name__

    def has_operator(self, operator: Any) -> bool:
        """Whether ``torch.ops`` will have this operator when the script runs."""
        is_built_in = namespace_of(operator) in (None, *_BUILT_IN)
        return is_built_in or self.imports_model or operator in self.operators

    def define_assert_close(self, atol: float, rtol: float) -> None:
        """Define ``assert_close(actual, expected)``, for nested results."""
        self.imports.update([IMPORT_TREE_LEAVES, "from numbers import Number"])
        self.blocks.append(_ASSERT_CLOSE.format(atol=atol, rtol=rtol))

    def _special(self, value: Any, depth: int) -> str | None:
        """Source for what is not a plain literal or container."""
        if isinstance(value, torch.Tensor):
            return getattr(value, "source", None) or similar_source(value)
        if isinstance(value, np.ndarray):
            self.imports.add("import numpy as np")
            return f"np.ones({value.shape}, {value.dtype.name!r})"
        if type(value) in LITERALS or namespace_of(value):
            return None
        if depth < MAX_DEPTH and not isinstance(value, nn.Module):
            if type(value) in (tuple, list, dict, torch.Size):
                return None
            if (arguments := definitions.constructor_arguments(value)) is not None:
                if name := self.imported(type(value)):
                    return f"{name}(**{literal(arguments, self._special, depth)})"
            elif callable(value):
                return self.name_of(value, "function")
        self.missing.append(f"a {describe(value)}, where the script has `...`.")
        return "..."

    def _define(self, name: str, value: Any) -> None:
        if name in self._defined:
            return
        self._defined[name] = value
        if line := definitions.import_of(name, value):
            self.imports.add(line)
        elif text := definitions.constant_source(value):
            self.blocks.append(f"{name} = {text}")
        elif not self._copy_source(name, value):
            self._leave_undefined(name)

    def _leave_undefined(self, name: str) -> None:
        self.missing.append(f"your `{name}`, where the script has `...`.")
        self.blocks.append(f"{name} = ...")

    def _copy_source(self, name: str, value: Any) -> bool:
        # A decorator such as ``onnxscript.script`` keeps the function that it wraps.
        function = getattr(value, "function", value)
        is_function = isinstance(function, FunctionType)
        if not is_function or (tree := definitions.syntax_tree(function)) is None:
            return False
        for variable, held in definitions.free_variables(function, tree).items():
            self._define(variable, held)
        if isinstance(tree, ast.Lambda):
            self.blocks.append(f"{name} = {ast.unparse(tree)}")
        else:
            tree.name = name
            self.blocks.append(ast.unparse(tree))
        return True


def similar_source(tensor: torch.Tensor) -> str:
    """Source for a tensor like this one. A few integers, often indices, are exact."""
    is_float = tensor.is_floating_point() or tensor.is_complex()
    return tensor_source(tensor, 0 if is_float else MAX_EXACT_INTEGERS)


def bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    """Items in brackets, one on each line."""
    body = "".join(f"{indented(item)},\n" for item in items)
    return f"{opening}\n{body}{closing}" if items else opening + closing


def indented(code: str) -> str:
    return "\n".join(f"    {line}" if line else "" for line in code.split("\n"))


def comment(text: str) -> str:
    """A line break in a user's text would end the comment, so none is kept."""
    printable = "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))
    return textwrap.fill(printable, 88, initial_indent="# ", subsequent_indent="# ")
