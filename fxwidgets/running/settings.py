"""A run's options as text that is the same in every process."""

import inspect
import re
from collections.abc import Mapping

from fxwidgets.checking.options import Options
from fxwidgets.checking.target import Target
from fxwidgets.eager.models import name_of
from fxwidgets.records.settings import Settings
from fxwidgets.values.inputs import describe

MAX_LENGTH = 2_000

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def settings_of(options: Options, target: Target) -> Settings:
    is_declared = not options.infers_shapes and options.dynamic_shapes is not None
    return Settings(
        exporter_kwargs={
            name: _text(value)
            for name, value in options.exporter_kwargs.items()
            if name not in target.neutral_options
        },
        dynamic_shapes=_text(options.dynamic_shapes) if is_declared else None,
        probe=options.probe,
        quantizer=options.recipe.title if options.recipe else None,
        reference=None if options.reference is None else name_of(options.reference),
    )


def _text(value: object) -> str:
    match value:
        case Mapping():
            entries = (f"{_text(k)}: {_text(v)}" for k, v in value.items())
            return f"{{{', '.join(sorted(entries))}}}"
        case list() | tuple():
            return f"[{', '.join(map(_text, value))}]"
        case set() | frozenset():
            return f"{{{', '.join(sorted(map(_text, value)))}}}"
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    if hasattr(value, "shape"):  # A report holds no weights.
        return describe(value)
    return _ADDRESS.sub("", repr(value))[:MAX_LENGTH]
