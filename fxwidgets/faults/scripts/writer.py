"""Building a script: its imports, its definitions, and source for any value."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.faults.scripts import definitions
from fxwidgets.faults.scripts.functions import copied_function
from fxwidgets.faults.scripts.layout import call_source, comment
from fxwidgets.faults.scripts.literals import LITERALS, attribute_name, literal
from fxwidgets.values.inputs import describe, signature_of
from fxwidgets.values.nested import attributes_of, form_of


class Script:
    """Collects what the statements of a script need before them.

    It imports what this process can, and copies the user's functions. Anything else is
    left for the reader to fill in.

    Attributes:
        blocks: Definitions, which come after the imports.
        helpers: The script's own functions, which come before its statements.
        missing: What could not be written, for the reader to fill in.
        needs_grad: Whether the model was run with autograd.
        reserved: The variable names that its statements use themselves.
    """

    reserved: Sequence[str] = (
        *("export", "model", "args", "kwargs", "dynamic_shapes", "forward", "function"),
        *("order", "sizes", "program", "original", "file", "name", "compiled"),
        *("quantizer", "calibration", "call", "state"),
        *("as_module", "flattened", "resized", "after_pass"),
        *("fixes", "register", "rewritten", "assigned", "implemented", "precomputed"),
    )

    def __init__(self, *, needs_grad: bool = False) -> None:
        self.imports = {"import torch"}
        self.blocks: list[str] = []
        self.helpers: dict[str, None] = {}
        self.missing: list[str] = []
        self.needs_grad = needs_grad
        self._bound: dict[str, Any] = {}

    def text(self, headline: str, statements: Iterable[str]) -> str:
        """The whole script, under a comment."""
        notes = (f"Fill in: {what}" for what in dict.fromkeys(self.missing))
        first = f"{headline} Seen with torch {torch.__version__}."
        header = "\n".join(map(comment, (first, *notes)))
        imports = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        parts = ["\n".join(imports), *self._definitions(), *statements]
        return f"{header}\n" + "\n\n\n".join(parts) + "\n"

    def source(self, value: Any) -> str:
        """An expression for ``value``, or ``...`` with a note to fill it in."""
        return literal(value, self._special)

    def call(self, function: str, *arguments: str, options: Mapping[str, Any]) -> str:
        """A call with these arguments as source, and these options as keywords."""
        sources = {name: self.source(value) for name, value in options.items()}
        return call_source(function, arguments, sources)

    def name_of(self, value: Any, fallback: str) -> str:
        """Define a function or class in the script, and return its name there."""
        name = getattr(value, "__name__", "")
        name = attribute_name(name if str(name).isidentifier() else fallback)
        return self.bind(self._unused(name, value), value)

    def callable_source(self, value: Any, fallback: str) -> str:
        """An expression for a function of the user's, or an object that acts as one."""
        if type(value) is functools.partial:
            return self.source(value)
        cls = type(value)
        is_stateless = form_of(cls) == "object" and not attributes_of(value)
        if is_stateless and not signature_of(cls).parameters:
            return f"{self.name_of(cls, fallback)}()"
        return self.name_of(value, fallback)

    def bind(self, name: str, value: Any, *, later: bool = False) -> str:
        """Define a variable that the user's code reads, and return its name here.

        Args:
            later: Whether it is read only once the script's definitions have all run.
        """
        if name not in self._bound:
            self._bound[name] = value
            self._define(name, value)
        return name

    def import_from(self, module: str, name: str, value: Any) -> str:
        """Import a library's global variable, and return its name here."""
        alias = self._unused(name, value)
        self._bound[alias] = value
        self.imports.add(
            f"from {module} import {name}" + f" as {alias}" * (alias != name)
        )
        return alias

    def can_import(self, value: Any) -> bool:
        """Whether the script may import this module, class or function."""
        line = definitions.import_of("name", value)
        if line is None:
            return isinstance(value, ModuleType)  # A namespace of operators.
        return self._has_module(definitions.module_in(line))

    def define_operator(self, operator: Any) -> None:
        """See to it that ``torch.ops`` has this operator when the script runs."""

    def has_operator(self, operator: Any) -> bool:
        """Whether it will. Beside the user's model, every operator is there."""
        return True

    def _has_module(self, name: str) -> bool:
        return not definitions.is_own(name)

    def _definitions(self) -> list[str]:
        return [*self.blocks, *self.helpers]

    def _unused(self, name: str, value: Any) -> str:
        while name in self.reserved or self._bound.get(name, value) is not value:
            name += "_"
        return name

    def _special(self, value: Any, depth: int) -> str | None:
        """Source for what is not a plain literal or container."""
        cls = type(value)
        if cls in LITERALS or namespace_of(value):
            return None
        if cls in (tuple, list, dict, torch.Size) and depth < definitions.MAX_DEPTH:
            return None
        return self._simple(value) or self._object(value, depth) or self._left(value)

    def _simple(self, value: Any) -> str | None:
        cls = type(value)
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if cls in (set, frozenset):
            return f"{cls.__name__}({self.source([*value])})"
        if cls is functools.partial:
            self.imports.add("import functools")
            given = map(self.source, (value.func, *value.args))
            return self.call("functools.partial", *given, options=value.keywords)
        for name, member in getattr(cls, "__members__", {}).items():
            if member == value and name.isidentifier():
                is_onnx = getattr(torch.onnx, cls.__name__, None) is cls
                owner = f"torch.onnx.{cls.__name__}" if is_onnx else None
                return f"{owner or self.name_of(cls, 'Choice')}.{name}"
        return None

    def _object(self, value: Any, depth: int) -> str | None:
        if depth >= definitions.MAX_DEPTH or isinstance(value, nn.Module):
            return None
        arguments = definitions.constructor_arguments(value)
        if arguments is None:
            return self.name_of(value, "function") if callable(value) else None
        if not self.can_import(type(value)):
            return None
        name = self.name_of(type(value), "Class")
        return f"{name}(**{literal(arguments, self._special, depth)})"

    def _left(self, value: Any) -> str:
        self.missing.append(f"your {describe(value)}, where the script has `...`.")
        return "..."

    def _define(self, name: str, value: Any) -> None:
        if not self._imported(name, value):
            text = definitions.constant_source(value)
            block = f"{name} = {text}" if text else copied_function(self, value, name)
            if block:
                self.blocks.append(block)
            else:
                # Pasted into a notebook, a placeholder would replace the real thing.
                note = f"your `{name}`, which the script uses and cannot define."
                self.missing.append(note)

    def _imported(self, name: str, value: Any) -> bool:
        line = definitions.import_of(name, value)
        if line is None or not self.can_import(value):
            return False
        if line != f"from builtins import {name}":
            self.imports.add(line)
        return True
