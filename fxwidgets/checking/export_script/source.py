"""The script writer, adapted to code that runs beside the user's own model."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from fxwidgets.faults.scripts.layout import bracketed_compactly, indented
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import MAX_DEPTH, attributes_of, form_of


class ExportScript(Script):
    """It takes from ``model`` what cannot be imported, and makes up no values.

    Attributes:
        bindings: Statements that name parts of ``model`` for the user's code.
        keywords: The keyword parameters of ``export`` that are not the model's.
    """

    def __init__(self, parts: dict[str, nn.Module], *, needs_grad: bool) -> None:
        """``parts`` has the model's modules, by an expression that reaches each."""
        super().__init__(needs_grad=needs_grad)
        self.bindings: list[str] = []
        self.keywords: list[str] = []
        self._parts = parts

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
        parameters = ", ".join(["model", "*args", *self.keywords, "**kwargs"])
        export = f"def export({parameters}):\n{code}"
        return self.text(headline, [export])

    def _define(self, name: str, value: Any) -> None:
        source = None if self.can_import(value) else self._in_model(value)
        if source:
            self.bindings.append(f"{name} = {source}")
        else:
            super()._define(name, value)

    def _in_model(self, value: Any) -> str | None:
        for source, module in self._parts.items():
            if value is module or value is type(module):
                return source if value is module else f"type({source})"
        return None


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
