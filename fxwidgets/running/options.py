"""Checking the options of a run, before anything runs."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from fxwidgets.checking.options import Options
from fxwidgets.checking.patches import Patch
from fxwidgets.passes.runner import check_passes
from fxwidgets.targets.registry import suggestion
from fxwidgets.values.comparing import Tolerance


def read_options(given: Mapping[str, Any]) -> Options:
    """The options, or a ``TypeError`` or ``ValueError`` that says what to change."""
    known = [each.name for each in fields(Options)]
    for name in given.keys() - known:
        raise TypeError(f"There is no option {name!r}. {suggestion(name, known)}")
    values = dict(given)
    values["exporter_kwargs"] = _keywords(values.get("exporter_kwargs"))
    values["passes"] = check_passes(values.get("passes", ()))
    values["patches"] = _patches(values.get("patches", ()))
    options = Options(**values)
    Tolerance(options.atol, options.rtol)
    for name in ("decompose", "check", "flops", "progress", "isolate"):
        _require(name, getattr(options, name), bool, "True or False")
    _require("verbosity", options.verbosity, int, "a level such as logging.INFO")
    _require_positive("memory_budget", options.memory_budget, "a number of bytes")
    if options.timeout is not None:
        _require_positive("timeout", options.timeout, "a number of seconds")
    if options.is_isolated and os.name != "posix":
        raise ValueError(
            "isolate and timeout need Linux or macOS; on Windows, use WSL."
        )
    if options.infers_shapes and options.dynamic_shapes != "infer":
        raise ValueError(
            f'dynamic_shapes must be "infer", None or a torch.export specification, '
            f"not {options.dynamic_shapes!r}."
        )
    return options


def _keywords(value: object) -> dict[str, Any]:
    _require(
        "exporter_kwargs", value, Mapping | None, "a dict such as {'strict': True}"
    )
    return dict(value or {})  # type: ignore[call-overload, no-any-return]


def _patches(value: Any) -> tuple[Patch, ...]:
    _require("patches", value, list | tuple, "a list, such as patches=[my_patch]")
    for patch in value:
        if hasattr(patch, "__enter__") and not isinstance(patch, type):
            raise TypeError(
                "Each of patches must make a context manager, since it is entered for "
                f"every export, but {patch!r} is one already. Write "
                "patches=[lambda: my_patch(...)]."
            )
        if not callable(patch):
            raise TypeError(f"Each of patches must be callable, but {patch!r} is not.")
    return tuple(value)


def _require(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {value!r}.")


def _require_positive(name: str, value: float, wanted: str) -> None:
    _require(name, value, int | float, wanted)
    if not value > 0:
        raise ValueError(f"{name} must be {wanted} above zero, not {value!r}.")
