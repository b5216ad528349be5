"""Faults at the model's edge: its inputs, its outputs, and how it is put together."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.watching import first_change, tracing
from fxwidgets.blame.wording import culprit
from fxwidgets.compat.modules import children
from fxwidgets.compat.pytrees import is_cache, unregistered, untraceable
from fxwidgets.compat.stacks import function_source, is_user_file, location
from fxwidgets.diagnostics import root_cause
from fxwidgets.exporters import patches
from fxwidgets.exporters.attempt import attempt
from fxwidgets.exporters.results import named_inputs, written_name
from fxwidgets.exporters.trial import Trial
from fxwidgets.records.culprits import Kind
from fxwidgets.records.modules import ancestors
from fxwidgets.records.source import Location
from fxwidgets.tracing.places import Place, place_of_frame
from fxwidgets.tracing.shape_specs import tensors_of, varying_axes
from fxwidgets.tracing.subjects import Facade
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import objects_in, take_apart

OLDEST_TRANSFORMERS_WITH_CACHES = "5.13"


def unregistered_inputs(case: Case, experiment: Experiment) -> list[Finding]:
    trial, error = experiment.attempt.trial, experiment.attempt.error
    refused = _refused(case, trial.input_sets[trial.example][:])
    if not refused or not _is_about_classes(case, error):
        return []
    found = culprit(
        Kind.INPUT_CLASS,
        "",
        definition(case.modules[""]),
        "The exporter refused the input before it ran the model.",
        error,
        **_words("takes", refused[0], case),
    )
    return [Finding(found, None)]


def unregistered_outputs(case: Case, experiment: Experiment) -> list[Finding]:
    """The culprit makes the object; the modules above it only pass it on."""
    if not _is_about_classes(case, experiment.attempt.error):
        return []
    example = case.whole.input_sets[case.whole.example]
    with patches.active(case.rig.patches), suppress(Exception):
        if not _refused(case, case.eager.last_output([example])):
            return []
    output, makers = _run_noting_makers(case)
    findings = []
    for value in {type(each): each for each in _refused(case, output)}.values():
        if (error := _error_on_returning(case, value)) is None:
            continue
        place = makers.get(id(value), (None, None))[1]
        found = culprit(
            Kind.OUTPUT_CLASS,
            place.modules[0] if place else "",
            place.location if place else None,
            "The model's output holds this object, and it comes from here.",
            error,
            **_words("returns", value, case),
        )
        findings.append(Finding(found, None))
    return findings


def static_by_option(case: Case, experiment: Experiment) -> list[Finding]:
    """An input set has another size on an axis that ``dynamic_shapes`` keeps fixed."""
    attempt, trial = experiment.attempt, experiment.attempt.trial
    if attempt.failed_set is None:
        return []
    example, other = (
        trial.input_sets[trial.example],
        trial.input_sets[attempt.failed_set],
    )
    names = {id(t): name for name, t in named_inputs(trial.module, example).items()}
    for tensor, varying, dynamic in zip(
        tensors_of(example), varying_axes([example, other]), trial.axes, strict=True
    ):
        for axis in set(varying) - set(dynamic):
            found = culprit(
                Kind.SPECIALISED,
                "",
                None,
                f"Input set {attempt.failed_set} has another size there.",
                attempt.error,
                reason=f"was exported with axis {axis} of `{names[id(tensor)]}` fixed "
                f"at {tensor.shape[axis]}, as `dynamic_shapes` asks",
                advice='Make that axis dynamic, or pass `dynamic_shapes="infer"`.',
            )
            return [Finding(found, None)]
    return []


def dropped_update(case: Case, experiment: Experiment) -> list[Finding]:
    """Eager code puts a tensor into one of its arguments, and the program does not."""
    attempt = experiment.attempt
    wrong = [d for d in attempt.differences if not d.close]
    if not all(d.name.endswith(written_name("")) for d in wrong):
        return []
    arguments = case.whole.input_sets[wrong[0].input_set].copy()
    place = first_change(
        case.rig.specimen,
        [arguments],
        lambda: [*map(id, take_apart(arguments[:]).leaves)],
    )
    if place is None:
        return []
    found = culprit(
        Kind.LOST_WRITE,
        place.modules[0],
        place.location,
        "The model's argument changes at this line, and the program leaves it be.",
        reason="updates an argument of the model, which the export does not",
        advice="Return the updated object as part of the model's output.",
        difference=wrong[0],
    )
    return [Finding(found, None)]


def cyclic_modules(case: Case, experiment: Experiment) -> list[Finding]:
    error = experiment.attempt.error
    if error is None or not isinstance(root_cause(error), RecursionError):
        return []
    return [
        Finding(
            culprit(
                Kind.OTHER,
                path,
                None,
                "Torch walked the submodules until Python's recursion limit.",
                error,
                reason=f"holds a module above it as its submodule `{name}`",
                advice="Keep the reference where torch does not look: "
                f"`object.__setattr__(self, {name!r}, module)`.",
            ),
            None,
        )
        for path, module in case.modules.items()
        for name, child in children(module)
        if case.rig.specimen.paths.path_of(child) in (*ancestors(path), path)
    ]


def definition(module: nn.Module) -> Location | None:
    """The ``def forward`` line, if it is the user's."""
    source = function_source(module.forward)
    if source is None or not is_user_file(source.file):
        return None
    starts = (i for i, text in enumerate(source.lines) if text.startswith("def "))
    return location(source.file, source.first_line + next(starts, 0))


def _refused(case: Case, value: Any) -> list[Any]:
    with patches.active(case.rig.patches):  # They may register classes.
        is_traced = case.rig.exporter.capture == "trace"
        return untraceable(value) if is_traced else unregistered(value)


def _error_on_returning(case: Case, value: Any) -> Exception | None:
    """What the exporter says to a model that does nothing but return ``value``."""
    example = InputSet((torch.ones(2),), {})
    trial = Trial(Facade(lambda x: (x + 1, value)), {0: example}, 0, [()], None)
    return attempt(replace(case.rig, check=False, passes=()), trial).error


def _is_about_classes(case: Case, error: BaseException | None) -> bool:
    """Whether the exporter is one that minds classes, or says that it does."""
    if case.rig.exporter.capture in ("export", "trace"):
        return True
    return error is not None and "pytree" in str(root_cause(error))


def _words(verb: str, value: Any, case: Case) -> dict[str, str]:
    name = type(value).__name__
    article = "an" if name[0] in "AEIOUaeiou" else "a"
    words = {"reason": f"{verb} {article} `{name}`, which the exporter cannot open"}
    is_traced = case.rig.exporter.capture == "trace"
    if isinstance(value, np.ndarray):
        words["advice"] = "Use a tensor for the array: `torch.from_numpy(array)`."
    elif is_cache(value) and is_traced:
        words["advice"] = 'Pass `use_cache=False`, or use `exporter="onnx_dynamo"`.'
    elif is_cache(value) and find_spec("transformers.exporters") is None:
        words["advice"] = (
            f"Caches need transformers {OLDEST_TRANSFORMERS_WITH_CACHES} or later. "
            "Upgrade it, or pass `use_cache=False`."
        )
    elif is_traced:
        words["advice"] = "Use tensors in tuples, lists, dicts or named tuples."
    return words


def _run_noting_makers(case: Case) -> tuple[Any, dict[int, tuple[Any, Place | None]]]:
    """The model's output, and where each object was built or else first returned."""
    specimen = case.rig.specimen
    makers: dict[int, tuple[Any, Place | None]] = {}

    def note(values: list[Any], frame: FrameType | None) -> None:
        if new := [value for value in values if id(value) not in makers]:
            place = place_of_frame(frame, specimen.paths)
            makers.update({id(value): (value, place) for value in new})

    def on_event(frame: FrameType, event: str, result: Any) -> None:
        code = frame.f_code
        if event == "call" and code.co_name == "__init__" and code.co_argcount:
            note([frame.f_locals.get(code.co_varnames[0])], frame.f_back)
        elif event == "return":
            leaves = [
                v for v in take_apart(result).leaves if isinstance(v, np.ndarray | set)
            ]
            note([*objects_in(result), *leaves], frame)

    output = None
    arguments = case.whole.input_sets[case.whole.example].copy()
    patched = patches.active(case.rig.patches)
    with patched, specimen.fresh(), suppress(Exception), tracing(on_event):
        output = specimen.call(specimen.model, arguments)
    return output, makers
