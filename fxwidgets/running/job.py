"""Checking a run's model, inputs and options before anything runs."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib import metadata
from typing import Any

import torch
from torch import nn

from fxwidgets.checking.export_script.wrappers import Conversion, conversion_of
from fxwidgets.checking.options import Options
from fxwidgets.checking.patches import FixPatch, Patch
from fxwidgets.checking.target import Target
from fxwidgets.compat.pytrees import leaves
from fxwidgets.eager.models import as_module, name_of
from fxwidgets.eager.weightless import WeightlessMode
from fxwidgets.passes.runner import check_passes
from fxwidgets.quantization.recipe import QUANTIZATION_PACKAGE
from fxwidgets.records.report import Report
from fxwidgets.running.artifact_options import artifact_target
from fxwidgets.running.exporter_choices import ExporterChoices
from fxwidgets.running.precision_options import with_precision_checked
from fxwidgets.running.redefinitions import redefinition_notes
from fxwidgets.running.settings import settings_of
from fxwidgets.running.shape_options import checked_shapes, one_specification
from fxwidgets.targets import registry
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.inputs import (
    InputSet,
    describe_arguments,
    positional_names,
    read_inputs,
    signature_of,
)


@dataclass(frozen=True)
class Job:
    """A user's arguments, checked by ``prepare`` and ready to run.

    Attributes:
        options: With the specification of shapes, wherever it was given, as
            ``dynamic_shapes``.
        given: The options as the user gave them.
        conversion: How ``model`` was made of what the user gave.
        notes: On options that the exporter ignores.
        exporters: This exporter, and those of the jobs that this one was changed from.
        fixes: Those of a repair's round. ``changed`` drops them.
    """

    model: nn.Module
    input_sets: list[InputSet]
    options: Options
    target: Target
    given: Mapping[str, Any]
    conversion: Conversion
    notes: tuple[str, ...]
    exporters: ExporterChoices
    fixes: FixPatch | None = None

    def changed(self, options: Mapping[str, Any]) -> "Job":
        """The same job with some other options. Each exporter keeps its own."""
        exporter = options.get("exporter", self.options.exporter)
        own = {"exporter_kwargs": self.exporters.kwargs_of(exporter)}
        given = {**self.given, **own, **options}
        return _checked(
            self.model, self.input_sets, given, self.conversion, self.exporters
        )

    def require_export(self, what: str) -> None:
        """Raise if the job checks a file, so that ``what`` cannot be done."""
        if self.target.artifact:
            raise TypeError(
                f"{what} takes an export, and with `artifact` there is none: "
                f"{self.target.artifact} is checked as it is. Give `exporter` instead."
            )

    def first_report(self) -> Report:
        """What is known before anything has run."""
        signature = signature_of(self.model.forward)
        packages = ["fxwidgets", "torch", *self.target.packages]
        packages += [QUANTIZATION_PACKAGE] * bool(self.options.recipe)
        if "transformers" in sys.modules and any(
            type(m).__module__.startswith("transformers.") for m in self.model.modules()
        ):
            packages.append("transformers")
        return Report(
            model=name_of(self.model),
            exporter=self.target.name,
            exporter_title=self.target.title,
            artifact=self.target.artifact,
            notes=(*redefinition_notes(self.model, self.options), *self.notes),
            settings=settings_of(self.options, self.target),
            inputs=tuple(
                describe_arguments(each, positional_names(signature, len(each.args)))
                for each in self.input_sets
            ),
            versions={"python": platform.python_version()}
            | {name: _version(name) for name in packages},
        )


def prepare(model: object, inputs: object, options: Mapping[str, Any]) -> Job:
    """Check everything that can be checked without running the model."""
    module = as_module(model)
    input_sets = read_inputs(inputs, module.forward)
    try:
        leaves([input_set[:] for input_set in input_sets])
    except RecursionError:
        raise ValueError(
            "An input is a list or dict that contains itself, which no exporter can "
            "take. Pass only the parts that the model reads."
        ) from None
    conversion = conversion_of(model, module)
    return _checked(module, input_sets, options, conversion, ExporterChoices())


def _checked(
    model: nn.Module,
    input_sets: list[InputSet],
    given: Mapping[str, Any],
    conversion: Conversion,
    exporters: ExporterChoices,
) -> Job:
    options = _read_options(given)
    own = {k: v for k, v in options.exporter_kwargs.items() if k != "dynamic_shapes"}
    if options.artifact is None:
        target = registry.target_for(options.exporter, own)
    else:
        target = artifact_target(model, input_sets, options)
    if target.capture.needs_data and WeightlessMode.of(model.modules(), input_sets):
        raise ValueError(
            f"exporter={target.name!r} runs the model on real values, and this model "
            'or its inputs have none. Load the weights, or use "fx" or "onnx_dynamo".'
        )
    options = with_precision_checked(model, input_sets, options, target)
    exporters = exporters.using(options.exporter, options.exporter_kwargs, target)
    options, target, notes = one_specification(options, target)
    shapes = checked_shapes(model, input_sets, options, target)
    given = {**given, "passes": options.passes}  # It may have been an iterator.
    return Job(
        model,
        input_sets,
        replace(options, dynamic_shapes=shapes),
        target,
        given,
        conversion,
        tuple(notes),
        exporters,
    )


def _read_options(given: Mapping[str, Any]) -> Options:
    """The options, or a ``TypeError`` or ``ValueError`` that says what to change."""
    known = [each.name for each in fields(Options)]
    for name in given.keys() - known:
        hint = registry.suggestion(name, known)
        raise TypeError(f"There is no option {name!r}. {hint}")
    values = dict(given)
    kwargs = values.get("exporter_kwargs")
    wanted = "a dict such as {'strict': True}"
    _require("exporter_kwargs", kwargs, Mapping | None, wanted)
    values["exporter_kwargs"] = dict(kwargs or {})
    values["passes"] = check_passes(values.get("passes", ()))
    values["patches"] = _patches(values.get("patches", ()))
    options = Options(**values)
    Tolerance(options.atol, options.rtol)  # It validates them.
    for name in ("decompose", "check", "probe", "flops", "progress", "isolate"):
        _require(name, getattr(options, name), bool, "True or False")
    _require("verbosity", options.verbosity, int, "a level such as logging.INFO")
    _require_positive("memory_budget", options.memory_budget, "a number of bytes")
    if options.timeout is not None:
        _require_positive("timeout", options.timeout, "a number of seconds")
    if options.is_isolated and os.name != "posix":
        raise ValueError(
            "isolate and timeout need Linux or macOS; on Windows, use WSL."
        )
    return options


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


@cache
def _version(package: str) -> str:
    if package == "torch":
        return str(torch.__version__)
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # Installed as onnxruntime-gpu, say.
        return str(getattr(__import__(package), "__version__", "unknown"))
