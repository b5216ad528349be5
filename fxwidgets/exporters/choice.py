"""From the ``exporter`` option to an exporter that is known to be usable."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from inspect import Parameter
from typing import Any

from fxwidgets.exporters.fx import FX
from fxwidgets.exporters.inductor import INDUCTOR
from fxwidgets.exporters.onnx_dynamo import ONNX_DYNAMO
from fxwidgets.exporters.protocol import Exporter
from fxwidgets.exporters.torch_script import TORCH_SCRIPT
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.values.inputs import signature_of

BUILT_IN = {each.name: each for each in (FX, ONNX_DYNAMO, TORCH_SCRIPT, INDUCTOR)}

_ALIASES = {"onnx": ONNX_DYNAMO}
_SET_BY_THE_RUN = ("args", "kwargs", "dynamic_shapes", "dynamo", "model", "mod")


def choose_exporter(option: object, exporter_kwargs: Mapping[str, Any]) -> Exporter:
    """The exporter that ``option`` names.

    Raises:
        ValueError: If there is none of that name.
        TypeError: If it cannot take what it would be given.
        ImportError: If it needs a package that is missing.
    """
    exporter = _named(option) if isinstance(option, str) else _own(option)
    if missing := missing_packages(exporter):
        raise ImportError(
            f"exporter={option!r} needs {', '.join(missing)}. "
            'Install them with: pip install "fxwidgets[onnx]"'
        )
    _check_keywords(exporter, exporter_kwargs)
    return exporter


def missing_packages(exporter: Exporter) -> list[str]:
    return [name for name in exporter.packages if find_spec(name) is None]


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or all of them."""
    names = [*known]
    if near := get_close_matches(name, names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from {', '.join(map(repr, names))}."


def _named(name: str) -> Exporter:
    known = BUILT_IN | _ALIASES
    if name not in known:
        raise ValueError(f"There is no exporter {name!r}. {suggestion(name, known)}")
    return known[name]


def _own(function: object) -> Exporter:
    if not callable(function):
        raise TypeError(
            f"exporter must be one of {', '.join(map(repr, BUILT_IN))} or a callable, "
            f"not {function!r}."
        )
    name = getattr(function, "__name__", type(function).__name__)
    title = "your exporter" if name in ("<lambda>", "partial") else name

    def script(script: Script, options: Mapping[str, Any]) -> str:
        arguments = "module", "args", "kwargs=kwargs", "dynamic_shapes=dynamic_shapes"
        call = script.call(
            script.name_of(function, "export"), *arguments, options=options
        )
        return (
            f"exported = {call}\n"
            "if isinstance(exported, torch.export.ExportedProgram):\n"
            "    exported = exported.module()"
        )

    return Exporter(name, title, function, "unknown", script=script)


def _check_keywords(exporter: Exporter, exporter_kwargs: Mapping[str, Any]) -> None:
    if exporter.accepts is None:
        given: dict[str, Any] = {
            **exporter_kwargs,
            "kwargs": {},
            "dynamic_shapes": None,
        }
        try:
            signature_of(exporter.export).bind(None, (), **given)
        except TypeError as error:
            raise TypeError(
                f"The exporter {exporter.name} is called as (module, args, kwargs=..., "
                f"dynamic_shapes=..., **exporter_kwargs), which does not fit: {error}."
            ) from None
        return
    parameters = signature_of(exporter.accepts()).parameters.values()
    known = [
        p.name
        for p in parameters
        if p.name not in _SET_BY_THE_RUN and p.kind is not Parameter.VAR_KEYWORD
    ]
    for name in exporter_kwargs:
        if name in _SET_BY_THE_RUN:
            raise TypeError(
                f"exporter_kwargs cannot hold {name!r}: it follows from the inputs and "
                "the options `exporter` and `dynamic_shapes`."
            )
        if name not in known:
            raise TypeError(
                f"{exporter.title} has no option {name!r} (in exporter_kwargs). "
                f"{suggestion(name, known)}"
            )
