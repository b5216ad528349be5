"""The targets by name, and resolving a user's option to a configured target."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

import torch

from fxwidgets.checking.target import Target
from fxwidgets.compat.stacks import exclude_packages
from fxwidgets.passes.pipelines import Pipeline, with_export_pipelines
from fxwidgets.targets.aoti.target import AotInductor
from fxwidgets.targets.artifacts.formats import file_at, format_of
from fxwidgets.targets.artifacts.target import ArtifactTarget
from fxwidgets.targets.custom import CustomBackend, CustomExporter
from fxwidgets.targets.executorch.target import ExecuTorch
from fxwidgets.targets.inductor import TorchCompile
from fxwidgets.targets.onnx.dynamo import OnnxDynamo
from fxwidgets.targets.onnx.torch_script import OnnxTorchScript
from fxwidgets.targets.torch_export import TorchExport

_SET_BY_THE_RUN = ("args", "kwargs", "dynamic_shapes", "dynamo", "model", "mod")

_targets: dict[str, Target] = {}


def register(target: Target) -> None:
    """Make a target available as ``exporter=target.name``."""
    _targets[target.name] = target
    exclude_packages(target.packages)


for _built_in in (
    TorchExport(),
    OnnxDynamo(),
    OnnxTorchScript(),
    TorchCompile(),
    AotInductor(),
    ExecuTorch(),
):
    register(_built_in)


def target_for(exporter: object, options: Mapping[str, Any]) -> Target:
    """The target that the ``exporter`` option names or is, with its options.

    Raises:
        ValueError: If there is none of that name.
        TypeError: If it cannot take what it would be given.
        ImportError: If it needs a package that is missing.
    """
    if callable(exporter):
        return CustomExporter(exporter, options, [*_targets.values()])
    if not isinstance(exporter, str):
        raise TypeError(
            f"exporter must be one of {', '.join(map(repr, _targets))} or a callable, "
            f"not {exporter!r}."
        )
    if exporter not in (known := _by_name()):
        raise ValueError(
            f"There is no exporter {exporter!r}. {suggestion(exporter, known)}"
        )
    target = _installed(known[exporter], f"exporter={exporter!r}")
    _check_options(target, options)
    target = target.with_options(options)
    target.check_setup()
    return target


def target_for_file(artifact: object) -> Target:
    """The target that loads the file that the ``artifact`` option names.

    Raises:
        OSError, ValueError: If it is missing, damaged or of an unknown format.
        ImportError: If its runtime is missing.
    """
    path = file_at(artifact)
    file_format = format_of(path)
    _installed(_targets[file_format.exporter], f"Checking {path.name}")
    return ArtifactTarget(file_format.read(path))


def backend_for(candidate: object) -> Target:
    """The target that a ``candidate`` or ``reference`` of ``minimize`` names or is."""
    if callable(candidate):
        return CustomBackend(candidate)
    if isinstance(candidate, str):
        if target := _by_name().get(candidate):
            _installed(target, f'The back end "{candidate}"').check_setup()
            return target
        if candidate in torch.compiler.list_backends(exclude_tags=()):
            return TorchCompile().with_options({"backend": candidate})
    raise (ValueError if isinstance(candidate, str) else TypeError)(
        f'A back end is "onnx", "inductor", another name that torch.compile knows, '
        "or a function (graph_module, example_inputs) -> callable, "
        f"not {candidate!r}."
    )


def graph_target(target: Target | None = None) -> Target:
    """The target that captures an FX graph in a run with ``target``."""
    return target if isinstance(target, TorchExport) else TorchExport()


def name_for(exporter: str) -> str | None:
    """The name of the target that has this name or alias, if one has."""
    target = _by_name().get(exporter)
    return target.name if target else None


def installed_names() -> list[str]:
    return [name for name, target in _targets.items() if not _missing(target)]


def pipelines() -> dict[str, Pipeline]:
    """Every pipeline that can be recorded, by name."""
    own = (pipeline for target in _targets.values() for pipeline in target.pipelines)
    return {pipeline.name: pipeline for pipeline in with_export_pipelines(own)}


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or all of them."""
    names = [*known]
    if near := get_close_matches(name, names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from {', '.join(map(repr, names))}."


def _by_name() -> dict[str, Target]:
    return _targets | {alias: t for t in _targets.values() for alias in t.aliases}


def _missing(target: Target) -> list[str]:
    return [name for name in target.packages if find_spec(name) is None]


def _installed(target: Target, needed_by: str) -> Target:
    if missing := _missing(target):
        wanted = f'"fxwidgets[{target.extra}]"' if target.extra else " ".join(missing)
        raise ModuleNotFoundError(
            f"{needed_by} needs {', '.join(missing)}. "
            f"Install them with: pip install {wanted}"
        )
    return target


def _check_options(target: Target, options: Mapping[str, Any]) -> None:
    for name in options:
        if name in _SET_BY_THE_RUN:
            raise TypeError(
                f"exporter_kwargs cannot hold {name!r}: it follows from the inputs and "
                "the options `exporter` and `dynamic_shapes`."
            )
        known = [each for each in target.option_names() if each not in _SET_BY_THE_RUN]
        if name not in known:
            raise TypeError(
                f"{target.title} has no option {name!r} (in exporter_kwargs). "
                + (suggestion(name, known) if known else "It takes none.")
            )
