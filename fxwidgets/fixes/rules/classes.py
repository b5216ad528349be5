"""Input and output classes that an export cannot take apart."""

import ast
import dataclasses
import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import suppress

from fxwidgets.compat.script_helpers import register_attributes
from fxwidgets.faults.scripts.layout import bracketed_compactly, indented
from fxwidgets.fixes.candidates import (
    Candidate,
    Code,
    Declined,
    DeclinedError,
    TextEdit,
)
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source.diffs import edit_after, import_edit
from fxwidgets.fixes.source.functions import file_text
from fxwidgets.fixes.source.helpers import helper_source
from fxwidgets.fixes.source.routes import class_route
from fxwidgets.values.nested import form_of, objects_in

_SUMMARY = "Register {names} as a pytree"


def classes(site: Site) -> Iterator[Candidate | Declined]:
    capture = site.context.target.capture
    if not (found := _refused_classes(site)):
        return
    summary = _SUMMARY.format(names=" and ".join(f"`{cls.__name__}`" for cls in found))
    if not capture.takes_pytrees:
        yield Declined(
            summary, f"{site.context.target.title} takes no registered class."
        )
        return
    routes = [class_route(site.context.runner.model, site.path, cls) for cls in found]
    calls = [_registering(cls, route) for cls, route in zip(found, routes, strict=True)]
    guarded = [
        f"with contextlib.suppress(ValueError):  # If it is already.\n{indented(c)}"
        for c in calls
    ]
    helpers = [] if all(map(dataclasses.is_dataclass, found)) else [register_attributes]
    edits: list[TextEdit] = []
    with suppress(DeclinedError, OSError, TypeError):
        edits = [edit for cls in found for edit in _edits(cls)]
    yield Candidate(
        summary=summary,
        registration=Code("\n".join(guarded), helpers),
        edits=edits,
        shown="\n".join(_registering(cls, cls.__name__) for cls in found),
        assumes=[
            "The program needs the registration wherever it runs. The script makes it, "
            "and `repair` has undone its own."
        ],
        is_local=False,
    )


def _refused_classes(site: Site) -> list[type]:
    context = site.context
    values = [*context.eager_run.output_objects]
    values += objects_in([each[:] for each in site.trial.whole.input_sets.values()])
    with site.changes.registered():
        refused = [
            each for value in values for each in context.target.capture.rejected(value)
        ]
    kinds = dict.fromkeys(
        type(each)
        for each in refused
        if hasattr(each, "__dict__") or dataclasses.is_dataclass(each)
    )
    return [cls for cls in kinds if form_of(cls) == "object"]


def _registering(cls: type, name: str) -> str:
    qualified = f"{cls.__module__}.{cls.__qualname__}"
    if not dataclasses.is_dataclass(cls):
        return f"{register_attributes.__name__}({name})"
    given = [name, f"serialized_type_name={json.dumps(qualified)}"]
    return bracketed_compactly("torch.export.register_dataclass(", given, ")")


def _edits(cls: type) -> Iterator[TextEdit]:
    home = sys.modules[cls.__module__]
    file = inspect.getfile(cls)
    top_level = ast.parse("".join(file_text(file))).body
    lines = [
        n.lineno
        for n in top_level
        if isinstance(n, ast.ClassDef) and n.name == cls.__qualname__
    ]
    if not lines:
        raise DeclinedError("The class is not at the top level of a file.")
    if "torch" not in vars(home):
        yield import_edit(file, "torch")
    helper = (
        ""
        if dataclasses.is_dataclass(cls)
        else f"{helper_source(register_attributes)}\n\n\n"
    )
    yield edit_after(file, lines[-1], helper + _registering(cls, cls.__name__))
