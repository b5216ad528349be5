"""A failed export under investigation: the experiments that can be run on it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from fxwidgets.bisection.search import Range, Search, halve
from fxwidgets.blame.harness import Harness
from fxwidgets.blame.scenes import OverBudgetError, Recording, Scene, record
from fxwidgets.compat.capture import as_if_captured
from fxwidgets.diagnostics import root_cause, summary, traceback_text
from fxwidgets.exporters import patches
from fxwidgets.exporters.attempt import Attempt, Rig, Trial, attempt
from fxwidgets.exporters.results import output_differences
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.events import Event, Listener, Progress, Searched, Stepped
from fxwidgets.records.modules import ancestors
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Outcome
from fxwidgets.tracing.shape_specs import (
    Axes,
    best_example,
    shape_spec,
    tensors_of,
    to_torch,
    varying_axes,
)
from fxwidgets.tracing.subjects import name_of
from fxwidgets.tracing.tree import Trace
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied

MAX_EXPERIMENTS = 500

# These describe the whole model's inputs, outputs or file.
_ROOT_ONLY = frozenset(
    {
        "f",
        "input_names",
        "output_names",
        "dynamic_axes",
        "preserve_module_call_signature",
    }
)


@dataclass(frozen=True)
class Finding:
    """A culprit, and the module to replace with a stand-in to get past it."""

    culprit: Culprit
    cut: str | None


@dataclass(frozen=True)
class Experiment:
    """An attempt to export a scene. For the model itself, there is no ``recording``."""

    scene: Scene
    attempt: Attempt
    recording: Recording | None = None

    @property
    def failed(self) -> bool:
        return self.attempt.outcome != Outcome.OK


class Case:
    """Runs experiments on parts of the model, and shows them as a search.

    Attributes:
        whole: The trial of the model itself.
        errors: The largest error of each module's outputs, where it was measured.
    """

    def __init__(self, rig: Rig, trace: Trace, whole: Trial, listen: Listener) -> None:
        kwargs = {k: v for k, v in rig.exporter_kwargs.items() if k not in _ROOT_ONLY}
        self.rig = replace(rig, exporter_kwargs=kwargs)
        self.whole = whole
        self._listen = listen
        self._newer_searches = 0
        self.modules = rig.specimen.paths.modules
        self.visits = [v for v in trace.visits if v.input_set in whole.input_sets]
        self.errors: dict[str, float] = {}
        self.key_sets = {whole.example}
        self._indices = {path: index for index, path in enumerate(self.modules)}
        self._experiments = 0

    @cached_property
    def search(self) -> Search:
        items = tuple(Item(p, name_of(m), p) for p, m in self.modules.items())
        start = Bisection("modules", "stand-ins", "Which module is at fault?", items)
        self._newer_searches = 0
        return Search(start, self._listen_to_own)

    def _listen_to_own(self, event: Event) -> None:
        assert isinstance(event, Searched | Stepped)
        self._listen(replace(event, newer=self._newer_searches))

    def listen(self, event: Event) -> None:
        """The listener for searches over nodes, which run inside this one."""
        self._newer_searches += isinstance(event, Searched) and event.begun
        self._listen(event)

    @cached_property
    def callees(self) -> dict[str, list[str]]:
        """The modules that each module calls itself, in order."""
        called: dict[str, dict[str, None]] = defaultdict(dict)
        for visit in self.visits:
            if visit.caller:
                called[visit.caller.path][visit.path] = None
        return defaultdict(list, {path: [*each] for path, each in called.items()})

    @cached_property
    def call_order(self) -> list[str]:
        return [*dict.fromkeys(visit.path for visit in self.visits)]

    @cached_property
    def can_pretend(self) -> bool:
        """Whether the results stay the same if the model is told of an export."""
        if self.rig.specimen.weightless:
            return True  # There are no results to differ.
        input_sets = [self.whole.input_sets[self.whole.example]]
        with patches.active(self.rig.patches), suppress(Exception):
            plain = self.last_output(input_sets)
            with as_if_captured(self.rig.exporter.capture):
                told = self.last_output(input_sets)
            return not self.differ(plain, told)
        return False

    def guise(self) -> AbstractContextManager[None]:
        """The context in which eager code takes the ways that it takes in an export.

        Models pass other values around then, such as a mask in place of ``None``. A
        part must get those, and differing from plain eager code there is no fault.
        """
        capture = self.rig.exporter.capture
        return as_if_captured(capture) if self.can_pretend else nullcontext()

    def last_output(self, input_sets: Sequence[InputSet]) -> Any:
        """What the model returns for the last of these, when it gets them in order."""
        specimen = self.rig.specimen
        with specimen.fresh():
            outputs = [
                specimen.call(specimen.model, each.copy()) for each in input_sets
            ]
            return copied(outputs[-1])

    def differ(self, first: Any, second: Any) -> bool:
        differences = output_differences(first, second, self.rig.tolerance, 0)
        return not all(difference.close for difference in differences)

    def caller(self, path: str) -> str | None:
        callers = (v.caller for v in self.visits if v.path == path and v.caller)
        return next((caller.path for caller in callers), None)

    def record(self, scene: Scene) -> Recording | None:
        """The values that ``scene`` needs; ``None`` if they cannot be had."""
        rig, everything = self.rig, self.whole.input_sets
        few = {
            index: each for index, each in everything.items() if index in self.key_sets
        }
        for input_sets in (everything, few):
            try:
                return self._record(scene, input_sets)
            except OverBudgetError:
                continue
            except Exception as error:
                self.note_limit("The model's values could not be recorded", error)
                return None
        message = (
            "Testing the model piece by piece needs more than memory_budget="
            f"{rig.memory_budget:,} bytes. Raise it, or use smaller inputs."
        )
        rig.diagnostics.add("memory-budget", logging.WARNING, message)
        return None

    def experiment(
        self, scene: Scene, recording: Recording | None = None
    ) -> Experiment | None:
        """Export a scene; ``None`` if it cannot be set up."""
        self._experiments += 1
        if self._experiments > MAX_EXPERIMENTS:
            message = f"The search stopped at its limit of {MAX_EXPERIMENTS} exports."
            self.rig.diagnostics.add("search-limit", logging.WARNING, message)
            return None
        recording = recording.only(scene.tops) if recording else self.record(scene)
        if recording is None or not any(recording.values.values()):
            return None
        executed = sorted(set().union(*recording.executed.values()))
        self.listen(Progress(f"Exporting {describe(scene)}", tuple(executed)))
        trial = self._trial(scene, recording)
        if trial is None:
            return None
        done = attempt(self.rig, trial)
        _name_differences(done)
        self.show(done, executed, describe(scene))
        return Experiment(scene, done, recording)

    def first_failing(
        self, suspects: Sequence[str], scene: Scene, outcome: Outcome
    ) -> Experiment | None:
        """Halve ``suspects`` down to one that fails alone with this outcome."""
        recording = (
            self.record(Scene(tuple(suspects), scene.cuts)) if suspects else None
        )
        tried: dict[Range, Experiment] = {}

        def fails(span: Range) -> bool:
            part = Scene(tuple(suspects[slice(*span)]), scene.cuts)
            found = self.experiment(part, recording)
            if found and found.attempt.outcome == outcome:
                tried[span] = found
            return span in tried

        everything = 0, len(suspects)
        if recording is None or (len(suspects) == 1 and not fails(everything)):
            return None
        return tried.get(next(halve(everything, fails)))

    def show(self, done: Attempt, executed: Iterable[str], what: str) -> None:
        """Add an attempt to the search."""
        indices = sorted(self._indices[path] for path in executed)
        outcome = done.differences if done.error is None else root_cause(done.error)
        self.search.record(_ranges(indices), f"Exporting {what}", outcome)

    def note_limit(self, what: str, error: BaseException | None) -> None:
        """Say that an experiment failed for reasons that are not the model's."""
        because = f": {summary(root_cause(error))}" if error else ""
        sections = (Section("Traceback", traceback_text(error)),) if error else ()
        message = f"{what}{because}. Further faults may lie there."
        self.rig.diagnostics.add(
            "untested", logging.WARNING, message, sections=sections
        )

    def _record(self, scene: Scene, input_sets: Mapping[int, InputSet]) -> Recording:
        rig = self.rig
        run = partial(record, rig.specimen, input_sets, scene, rig.memory_budget)
        with self.guise(), patches.active(rig.patches):
            if rig.exporter.capture == "export" and torch.is_grad_enabled():
                with suppress(RuntimeError):  # It may run only without autograd.
                    return run(with_grad=True)
            return run(with_grad=False)

    def _trial(self, scene: Scene, recording: Recording) -> Trial | None:
        specimen = self.rig.specimen
        harness = Harness(self.modules, scene, recording, self.whole.example)
        input_sets = harness.input_sets
        axes, auto = self._axes(harness)
        example = best_example(
            {self.whole.example: input_sets[self.whole.example]} | input_sets, axes
        )
        try:
            with self.guise(), harness.setting():
                for indices in ([example], input_sets):
                    with specimen.fresh():
                        for index in indices:
                            specimen.call(harness, input_sets[index].copy())
        except Exception as error:
            self.note_limit(f"It was not possible to run {describe(scene)}", error)
            return None
        if not harness.events:
            return None
        spec = shape_spec(harness, input_sets[example], axes, auto)
        shapes = None if spec.is_static else to_torch(spec)
        return Trial(
            harness,
            input_sets,
            example,
            axes,
            shapes,
            setting=harness.setting,
            guise=self.guise,
        )

    def _axes(self, harness: Harness) -> tuple[Axes, Axes]:
        """The axes that must be dynamic, and those that torch may decide about."""
        axes = varying_axes([*harness.input_sets.values()])
        if self.whole.axes == varying_axes([*self.whole.input_sets.values()]):
            return axes, [()] * len(axes)
        # The user has freed axes that no input set varies, so there is no telling
        # which sizes further inside follow from them.
        for position, own in zip(harness.root_inputs, self.whole.axes, strict=False):
            axes[position] = tuple({*axes[position], *own})
        tensors = tensors_of(harness.input_sets[self.whole.example])
        return axes, [
            tuple(axis for axis in range(tensor.dim()) if axis not in dynamic)
            for tensor, dynamic in zip(tensors, axes, strict=True)
        ]

    def exports_anything(self) -> Attempt:
        """The control: an attempt on a model that no exporter should fail on."""
        example = InputSet((torch.ones(2, 3),), {})
        return attempt(
            self.rig, Trial(torch.nn.Identity().eval(), {0: example}, 0, [()], None)
        )


def describe(scene: Scene) -> str:
    """What is exported, to follow the word "exporting"."""
    whole = scene.tops == ("",)
    text = "the model" if whole else f"{_listed(scene.tops)} alone"
    if scene.taps:
        return f"{text} with the values of {counted(len(scene.taps), 'module')}"
    cuts = [cut for cut in sorted(scene.cuts) if {cut, *ancestors(cut)} & {*scene.tops}]
    if "" in cuts:
        return "what the model calls"
    return f"{text} without {_listed(cuts)}" if cuts else text


def _listed(paths: Sequence[str]) -> str:
    return (
        f"{paths[0]} and {len(paths) - 1} more"
        if len(paths) > 2
        else " and ".join(paths)
    )


def _name_differences(done: Attempt) -> None:
    harness = done.trial.module
    assert isinstance(harness, Harness)
    names = {f"output[{i}]": str(event) for i, event in enumerate(harness.events)}
    done.differences = [
        replace(d, name=names.get(d.name, d.name)) for d in done.differences
    ]


def _ranges(indices: list[int]) -> list[Range]:
    ranges: list[Range] = []
    for index in indices:
        if ranges and ranges[-1][1] == index:
            ranges[-1] = ranges[-1][0], index + 1
        else:
            ranges.append((index, index + 1))
    return ranges
