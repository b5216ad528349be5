"""The script writer, adapted to code that runs beside the user's own model."""

import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.faults.scripts import definitions
from fxwidgets.faults.scripts.writer import Script, bracketed, indented
from fxwidgets.values.inputs import InputSet, describe, signature_of
from fxwidgets.values.nested import MAX_DEPTH, attributes_of, form_of

WIDTH = 84  # Of a line in the body of ``export``.


class ExportScript(Script):
    """It takes from ``model`` what cannot be imported, and makes up no values.

    Attributes:
        helpers: The script's own functions, which come before ``export``.
        needs_grad: Whether the model was run with autograd.
        bindings: Statements that name parts of ``model`` for the user's code.
    """

    reserved = (
        *("export", "model", "args", "kwargs", "dynamic_shapes", "forward", "function"),
        *("order", "sizes", "program", "original", "file", "name", "compiled"),
        *("as_module", "flattened", "resized", "after_pass"),
    )

    def __init__(self, parts: dict[str, nn.Module], *, needs_grad: bool) -> None:
        """``parts`` has the model's modules, by an expression that reaches each."""
        super().__init__()
        self.imports, self.imports_model = {"import torch"}, True
        self.helpers: dict[str, None] = {}
        self.bindings: list[str] = []
        self.needs_grad = needs_grad
        self._parts = parts

    def call(self, function: str, *arguments: str, options: Any) -> str:
        return compact(super().call(function, *arguments, options=options))

    def callable_source(self, value: Any, fallback: str) -> str:
        """An expression for a function of the user's, or an object that acts as one."""
        if type(value) is functools.partial:
            return self.source(value)
        cls = type(value)
        is_stateless = form_of(cls) == "object" and not attributes_of(value)
        if is_stateless and not signature_of(cls).parameters:
            return f"{self.name_of(cls, fallback)}()"
        return self.name_of(value, fallback)

    def with_export(
        self, headline: str, docstring: str, opening: list[str], body: list[str]
    ) -> str:
        """The whole script.

        Args:
            opening: The paragraphs of ``export`` after which ``model`` is a module.
            body: Its other paragraphs.
        """
        if self.bindings:  # Then the user's code needs ``model``.
            needed = [line for line in self.bindings if line != "model = model"]
            body, self.blocks = ["\n".join(needed), *self.blocks, *body], []
        paragraphs = "\n\n".join(filter(None, [*opening, *body]))
        code = indented(f'"""{docstring}"""\n{paragraphs}')
        export = f"def export(model, *args, **kwargs):\n{code}"
        return self.text(headline, [*self.helpers, export])

    def _special(self, value: Any, depth: int) -> str | None:
        if isinstance(value, torch.Tensor | np.ndarray):
            self.missing.append(f"your {describe(value)}, where the script has `...`.")
            return "..."
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if isinstance(value, set | frozenset):
            return f"set({self.source([*value])})"
        if type(value) is functools.partial:
            self.imports.add("import functools")
            given = map(self.source, (value.func, *value.args))
            return self.call("functools.partial", *given, options=value.keywords)
        for name, member in getattr(type(value), "__members__", {}).items():
            if member == value and (cls := self._enum_name(type(value))):
                return f"{cls}.{name}"
        return super()._special(value, depth)

    def _enum_name(self, cls: type) -> str | None:
        is_onnx = getattr(torch.onnx, cls.__name__, None) is cls
        return f"torch.onnx.{cls.__name__}" if is_onnx else self.imported(cls)

    def _define(self, name: str, value: Any) -> None:
        if name in self._defined:
            return
        line = definitions.import_of(name, value)
        if line and line.split()[1].partition(".")[0] == "fxwidgets":
            self._leave_undefined(name)
        elif not line and (source := self._in_model(value)):
            self.bindings.append(f"{name} = {source}")
        else:
            super()._define(name, value)
        self._defined[name] = value

    def _in_model(self, value: Any) -> str | None:
        for source, module in self._parts.items():
            if value is module or value is type(module):
                return source if value is module else f"type({source})"
        return None

    def _leave_undefined(self, name: str) -> None:
        # Pasted into a notebook, a placeholder would replace the real thing.
        self.missing.append(f"your `{name}`, which the script uses and cannot define.")


def compact(code: str) -> str:
    """A bracketed list on one line, if it fits."""
    first, *items = code.split("\n")
    if len(items) < 2:
        return code
    line = first + " ".join(map(str.strip, items[:-1])).removesuffix(",") + items[-1]
    is_flat = all(item.endswith(",") for item in items[:-1])
    return line if is_flat and len(line) <= WIDTH - 8 else code


def bracketed_compactly(opening: str, items: list[str], closing: str) -> str:
    return compact(bracketed(opening, items, closing))


def keywords_in_order(keywords: list[str]) -> list[str]:
    """The statement, if any is needed, that gives ``kwargs`` this order."""
    if len(keywords) < 2:
        return []
    order = bracketed_compactly("order = [", [*map(repr, keywords)], "]")
    return [f"{order}\nkwargs = {{name: kwargs[name] for name in order}} | kwargs"]


def parts_of(example: InputSet) -> Iterator[tuple[str, Any]]:
    """Each container and leaf in the arguments, after the expression that reads it."""
    seen: set[int] = set()

    def walk(source: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        yield source, value
        form = form_of(type(value))
        if form == "leaf" or id(value) in seen or depth > MAX_DEPTH:
            return
        seen.add(id(value))
        if form == "object":
            parts = [(f".{k}", part) for k, part in attributes_of(value).items()]
        else:
            items = value.items() if form == "mapping" else enumerate(value)
            parts = [(f"[{key!r}]", part) for key, part in items]
        for step, part in parts:
            yield from walk(source + step, part, depth + 1)

    yield from walk("args", example.args, 0)
    yield from walk("kwargs", example.kwargs, 0)
