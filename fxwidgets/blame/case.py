"""A failed export under investigation: the experiments that can be run on it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from fxwidgets.bisection.compiled import faulty_operators
from fxwidgets.bisection.search import Range, Search, halve, ranges_of
from fxwidgets.blame.eager import Eager
from fxwidgets.blame.harness import Harness, is_at_fault
from fxwidgets.blame.scenes import OverBudgetError, Recording, Replay
from fxwidgets.blame.templates import Flattened
from fxwidgets.blame.trials import name_differences, trial_of
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.request import ExportRequest, Scene
from fxwidgets.diagnostics import DiagnosticLog, root_cause, summary, traceback_text
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.events import Event, Progress, Searched, Stepped
from fxwidgets.records.report import Outcome
from fxwidgets.records.source import Location
from fxwidgets.tracing.subjects import name_of
from fxwidgets.values.inputs import InputSet

MAX_EXPERIMENTS = 500


@dataclass(frozen=True)
class Finding:
    """A culprit, and the module to replace with a stand-in to get past it."""

    culprit: Culprit
    cut: str | None


Lead = Callable[["Case", Attempt], list[Finding]]
"""One way to find the culprits of a failed export. It finds none without evidence."""


OperatorSearch = Callable[[Mapping[int, InputSet], RunContext], list[Culprit]]
"""A search over a program's nodes, on input sets of which the first is the example."""


class Case:
    """Runs experiments on parts of the model, and shows them as a search.

    Attributes:
        whole: The trial of the model itself.
        errors: The largest error of each module's outputs, where it was measured.
    """

    def __init__(self, context: RunContext, whole: ExportRequest) -> None:
        target = context.target
        options = {
            k: v
            for k, v in target.options.items()
            if k not in target.whole_model_options
        }
        self.context = replace(
            context, target=target.with_options(options), listen=self.listen
        )
        self.whole = whole
        self.eager = Eager(self.context, whole.input_sets[whole.example])
        self._listen = context.listen
        self._newer_searches = 0
        self.modules = context.modules
        self.visits = [
            v for v in context.eager_run.trace.visits if v.input_set in whole.input_sets
        ]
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

    def culprit(
        self,
        fault: Fault,
        evidence: str,
        module: str | None = None,
        location: Location | None = None,
        **fields: Any,
    ) -> Culprit:
        """A culprit with the advice that fits the target."""
        target = self.context.target
        return culprit(
            fault, evidence, target=target, module=module, location=location, **fields
        )

    def caller(self, path: str) -> str | None:
        callers = (v.caller for v in self.visits if v.path == path and v.caller)
        return next((caller.path for caller in callers), None)

    def record(self, scene: Scene) -> Recording | None:
        """The values that ``scene`` needs; ``None`` if they cannot be had."""
        context, everything = self.context, self.whole.input_sets
        few = {
            index: each for index, each in everything.items() if index in self.key_sets
        }
        for input_sets in (everything, few):
            try:
                return self.eager.record(scene, input_sets)
            except OverBudgetError:
                continue
            except Exception as error:
                self.note_limit("The model's values could not be recorded", error)
                return None
        message = (
            "Testing the model piece by piece needs more than memory_budget="
            f"{context.options.memory_budget:,} bytes. Raise it, or use smaller inputs."
        )
        context.diagnostics.add("memory-budget", logging.WARNING, message)
        return None

    def experiment(
        self, scene: Scene, recording: Recording | None = None
    ) -> Attempt | None:
        """Export a scene; ``None`` if it cannot be set up."""
        self._experiments += 1
        if self._experiments > MAX_EXPERIMENTS:
            message = f"The search stopped at its limit of {MAX_EXPERIMENTS} exports."
            self.context.diagnostics.add("search-limit", logging.WARNING, message)
            return None
        if not self.takes_harnesses:
            self.note_limit("This exporter cannot export the model's parts", None)
            return None
        recording = recording.only(scene.tops) if recording else self.record(scene)
        if recording is None or not any(recording.values.values()):
            return None
        executed = sorted(set().union(*recording.executed.values()))
        self.listen(Progress(f"Exporting {scene}", tuple(executed)))
        example = self.whole.example
        flat = Flattened(recording, example)
        for lead in (example, *flat.others):
            own = flat if lead == example else Flattened(recording, lead)
            if (done := self._attempt(scene, own, lead)) is None:
                return None
            if done.outcome != Outcome.OK and own.has_sizes:
                # An integer may equal a size by chance. If so, it can stay as it is.
                fixed = self._attempt(
                    scene, Flattened(recording, lead, sizes=False), lead
                )
                if (
                    fixed
                    and fixed.trial.input_sets.keys() == done.trial.input_sets.keys()
                ):
                    done = fixed
            values = "" if lead == example else f", as on input set {lead}"
            self.show(done, executed, f"{scene}{values}")
            if done.outcome != Outcome.OK:
                break
        assert done is not None
        return replace(done, scene=scene, executed={*executed})

    def first_failing(
        self, suspects: Sequence[str], scene: Scene, outcome: Outcome
    ) -> Attempt | None:
        """Halve ``suspects`` down to one that fails alone with this outcome."""
        recording = (
            self.record(Scene(tuple(suspects), scene.cuts)) if suspects else None
        )
        tried: dict[Range, Attempt] = {}

        def fails(span: Range) -> bool:
            part = Scene(tuple(suspects[slice(*span)]), scene.cuts)
            found = self.experiment(part, recording)
            if found and found.outcome == outcome:
                tried[span] = found
            return span in tried

        everything = 0, len(suspects)
        if recording is None or (len(suspects) == 1 and not fails(everything)):
            return None
        return tried.get(next(halve(everything, fails)))

    def find_operators(self, experiment: Attempt, path: str) -> list[Finding]:
        """The operators at fault in a module that is known to fail."""
        scene = Scene((path,), experiment.scene.cuts)
        alone = experiment if experiment.scene == scene else self.experiment(scene)
        if alone is None or not alone.failed:
            return []
        return self.context.target.find_operators(self, alone)

    def search_nodes(self, experiment: Attempt) -> list[Finding]:
        """Capture the experiment with ``torch.export``, and give the target slices."""
        plain = self.context.graph_target.with_options({})
        captured = export_and_check(
            replace(self.context, target=plain).with_options(passes=()),
            experiment.trial,
        )
        if captured.program is None or captured.outcome != Outcome.OK:
            return []
        return self.findings_of(
            experiment, partial(faulty_operators, captured.program.raw)
        )

    def findings_of(self, done: Attempt, search: OperatorSearch) -> list[Finding]:
        """What a search over the nodes of an export finds."""
        trial, log = done.trial, DiagnosticLog(logging.DEBUG)
        input_sets = {
            trial.example: trial.input_sets[trial.example],
            **trial.input_sets,
        }
        culprits = search(input_sets, replace(self.context, diagnostics=log))
        for found in log.result():
            self.context.diagnostics.keep(found)
        if not culprits and any(d.rule == "accumulated-rounding" for d in log.result()):
            evidence = (
                "Fed eager's values, every operator agrees as well as its dtype can."
            )
            culprits = [self.culprit(catalogue.ROUNDING, evidence)]
        return [Finding(found, found.module) for found in culprits]

    def show(self, done: Attempt, executed: Iterable[str], what: str) -> None:
        """Add an attempt to the search."""
        indices = sorted(self._indices[path] for path in executed)
        outcome = done.differences if done.error is None else root_cause(done.error)
        self.search.record(ranges_of(indices), f"Exporting {what}", outcome)

    def note_limit(self, what: str, error: BaseException | None) -> None:
        """Say that an experiment failed for reasons that are not the model's."""
        because = f": {summary(root_cause(error))}" if error else ""
        sections = (Section("Traceback", traceback_text(error)),) if error else ()
        message = f"{what}{because}. Further faults may lie there."
        self.context.diagnostics.add(
            "untested", logging.WARNING, message, sections=sections
        )

    def control(self, *, in_harness: bool) -> Attempt:
        """An attempt on a model that no exporter should fail on."""
        module: torch.nn.Module = torch.nn.Identity().eval()
        example = InputSet((torch.ones(2, 3),), {})
        if in_harness:
            recording = Recording({0: {Replay("a", "a", 0): example[:]}}, {})
            module = Harness({"a": module}, Scene(("a",)), Flattened(recording, 0))
            module(*example.args)
        return export_and_check(self.context, ExportRequest.static(module, example))

    @cached_property
    def takes_harnesses(self) -> bool:
        """False for an exporter that needs a module's source or signature."""
        is_known = self.context.target.capture.takes_any_module
        return is_known or self.control(in_harness=True).error is None

    def _attempt(self, scene: Scene, flat: Flattened, lead: int) -> Attempt | None:
        harness = Harness(self.modules, scene, flat)
        try:
            trial = trial_of(harness, lead, self.whole, self.context, self.eager)
        except Exception as error:
            self.note_limit(f"It was not possible to run {scene}", error)
            return None
        if not harness.events:
            return None
        done = export_and_check(self.context, trial)
        if is_at_fault(done.error):
            self.note_limit(f"It was not possible to export {scene}", done.error)
            return None
        name_differences(done, harness)
        return done
