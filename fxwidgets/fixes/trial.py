"""The part of a model in which a fix is tried: some modules, on recorded inputs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from types import CodeType
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from fxwidgets.blame import locating
from fxwidgets.blame.details import with_details
from fxwidgets.blame.harness import Harness
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.blame.requests import harness_request
from fxwidgets.blame.templates import FlatRecording
from fxwidgets.checking.check import check, export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.observer import ExportObserver
from fxwidgets.checking.programs import CallableProgram
from fxwidgets.checking.request import ExportRequest, ModulePlan
from fxwidgets.compat.modules import has_forward
from fxwidgets.compat.stacks import function_lines, is_user_file
from fxwidgets.compat.tensors import version
from fxwidgets.eager.models import name_of
from fxwidgets.eager.observing import Forward
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.line_counts import EndlessError, LineCounter
from fxwidgets.fixes.variants import Variant, Variants
from fxwidgets.records.culprits import Culprit
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import tensors_in

MIN_LINES = 20_000
LINES_PER_RECORDED_LINE = 50

_Context = Callable[[], AbstractContextManager[Any]]
Extras = Mapping[str, InputSet]
"""Inputs besides the recorded ones, by the labels of their variants."""


class Trial:
    """Runs and exports some modules, or else the whole model, with and without changes.

    Args:
        context: It has no fixes, so its eager runs are of the unpatched model.
        whole: The request that exports the model.
        decomposes: Whether an export passes only if it can be lowered to Core ATen.

    Attributes:
        request: The request that exports the part.
    """

    def __init__(
        self,
        context: RunContext,
        whole: ExportRequest,
        plan: ModulePlan | None,
        *,
        decomposes: bool = False,
    ) -> None:
        self.context, self.whole, self.request = context, whole, whole
        self.plan, self._decomposes = ModulePlan(), decomposes
        self._executed: set[str] | None = None
        search = ModuleSearch(context, whole)
        if plan and search.takes_harnesses and (recording := search.record(plan)):
            flat = FlatRecording(recording, whole.example)
            with suppress(Exception):
                harness = Harness(context.modules, plan, flat)
                request = harness_request(harness, flat.primary, search.eager)
                if harness.output_specs:
                    self.request, self.plan = replace(request, recovers=False), plan
                    self._executed = set().union(*recording.executed.values())
        self.variants = Variants(self.request, whole, context.options.memory_budget)
        self._baseline = LineCounter()
        with context.patched():
            for inputs in self.recorded:
                self._run(inputs, self._baseline.counting)

    def for_whole_model(self) -> "Trial":
        plan = replace(self.plan, roots=("",))
        return Trial(self.context, self.whole, plan, decomposes=self._decomposes)

    def unharnessed(self) -> "Trial":
        """The model itself, on its own inputs."""
        return Trial(self.context, self.whole, None)

    @property
    def subject(self) -> str:
        """What it runs, as the object of a sentence."""
        first, *others = self.plan.roots
        more = f" and {len(others)} more of its class" * bool(others)
        name = name_of(self.context.modules[first])
        return f"`{name}` at `{first}`{more}" if first else "model"

    @property
    def recorded(self) -> list[InputSet]:
        return [*self.request.input_sets.values()]

    @contextmanager
    def patched(self, changes: Changes) -> Iterator[None]:
        with changes.registered(), self._with(changes).patched():
            yield

    def run(
        self,
        inputs: InputSet,
        within: _Context = nullcontext,
    ) -> Exception | None:
        """Call it eagerly, as it is patched now, and return what it raises."""
        budget = self._budget()

        @contextmanager
        def both() -> Iterator[None]:
            with budget(), within():
                yield

        return self._run(inputs, both)

    def run_variant(
        self, variant: Variant, within: _Context = nullcontext
    ) -> tuple[InputSet | None, Exception | None]:
        """As ``run``, with the inputs, or ``None`` if they are of no use."""
        try:
            inputs = variant.make()
        except Exception:  # A tensor of a kind that has no such operator.
            return None, None
        error = self.run(inputs, within)
        return None if isinstance(error, EndlessError) else inputs, error

    @property
    def executed_code(self) -> Collection[CodeType]:
        return self._baseline.codes

    def is_written_to_by_callers(self) -> bool:
        """Whether the model later writes in place to what the part takes or returns."""
        runner, seen = self.context.runner, list[tuple[torch.Tensor, int | None]]()

        def around(path: str, forward: Forward, arguments: InputSet) -> Any:
            result = forward(*arguments.args, **arguments.kwargs)
            if path and path in self.plan.roots:
                seen.extend((t, version(t)) for t in tensors_in((arguments[:], result)))
            return result

        with suppress(Exception), self.context.patched(), runner.observed(around):
            runner.run(self.whole.example_inputs)
        return any(version(tensor) != old for tensor, old in seen)

    def functions_run(self, changes: Changes) -> set[str]:
        """The names of the model's own functions that the example calls."""
        counter = LineCounter()
        with self.patched(changes):
            self._run(self.request.example_inputs, counter.counting)
        return {c.co_qualname for c in counter.codes if is_user_file(c.co_filename)}

    def eager_result(self, changes: Changes, extras: Extras) -> ExportResult:
        """Compare the changed part with the unpatched one, in eager mode."""
        return self._eager_result(changes, self._on(extras))

    def whole_eager_result(self, changes: Changes) -> ExportResult:
        return self._eager_result(changes, replace(self.whole, fast_paths=False))

    def export(self, changes: Changes, extras: Extras) -> ExportResult:
        """Export the part with these changes, and compare it with the unpatched one."""
        request = self._on(extras)
        if self._decomposes:
            request = replace(request, verify=_decompose)
        with changes.registered():
            result = export_and_check(self._search(changes).context, request)
        return replace(result, plan=self.plan, executed=self._executed)

    def culprit_of(self, changes: Changes, failed: ExportResult) -> Culprit | None:
        """What is at fault in an export of the part, if its evidence shows that."""
        search = self._search(changes)
        with self.patched(changes):
            findings = locating.by_evidence(search, failed)
            return with_details(search, findings[0].culprit) if findings else None

    def is_extra(self, index: int | None) -> bool:
        """Whether a result's ``failed_set`` is none of the recorded inputs."""
        return index is not None and index >= self._first_extra

    def label_of(self, index: int | None, extras: Extras) -> str:
        """Which inputs a result's ``failed_set`` stands for."""
        labels = dict(enumerate(extras, self._first_extra))
        return f"inputs {labels[index]}" if index in labels else "the recorded inputs"

    @property
    def _first_extra(self) -> int:
        return len(self.context.runner.input_sets)

    def _on(self, extras: Extras) -> ExportRequest:
        more, request = (
            dict(enumerate(extras.values(), self._first_extra)),
            self.request,
        )
        return replace(
            request,
            input_sets={**request.input_sets, **more},
            originals={**request.eager_input_sets, **more},
            fast_paths=False,
        )

    def _with(self, changes: Changes) -> RunContext:
        target = self.context.target
        options = {**target.options, **changes.options["exporter_kwargs"]}
        return replace(
            self.context, target=target.with_options(options), fixes=changes.patch
        )

    def _search(self, changes: Changes) -> ModuleSearch:
        return ModuleSearch(self._with(changes), self.whole)

    def _run(self, inputs: InputSet, within: _Context) -> Exception | None:
        runner, request = self.context.runner, self.request

        def call(*args: Any, **kwargs: Any) -> None:
            with within():
                request.module(*args, **kwargs)

        try:
            with runner.fresh(), request.call_context(), request.export_flags():
                runner.call(call, inputs.copy())
        except Exception as error:
            return error
        return None

    def _budget(self) -> _Context:
        """A variant, or a side that is run unasked, may keep a loop going for ever."""
        most = max(MIN_LINES, LINES_PER_RECORDED_LINE * self._baseline.lines)
        return LineCounter(most).counting

    def _eager_result(self, changes: Changes, request: ExportRequest) -> ExportResult:
        def call(*args: Any, **kwargs: Any) -> Any:
            is_part = request.module is self.request.module
            with request.export_flags(), self._budget()() if is_part else nullcontext():
                return request.module(*args, **kwargs)

        program = CallableProgram(changes.patch.around(call) if changes.patch else call)
        program.is_eager = True
        observer = ExportObserver(self.context.paths)
        result = ExportResult(request, observer, program=program)
        with changes.registered():
            check(self.context, result)
        return result


def _decompose(program: ExportedProgram) -> None:
    program.run_decompositions()


def plan_for(
    context: RunContext, culprits: Sequence[Culprit], unfixed: Collection[str]
) -> ModulePlan:
    """One instance of each make-up among the culprits' modules, past other faults."""
    roots: dict[object, str] = {}
    for path in (_with_the_line(context, each.module or "") for each in culprits):
        module = context.modules[path]
        flags = [i for i in vars(module).items() if isinstance(i[1], bool | str | None)]
        shapes = [each.shape for each in module.parameters()]
        roots.setdefault((type(module), *flags, *shapes), path)
    chosen = ("",) if "" in roots.values() else (*roots.values(),)[:3]
    stubs = (p for p in unfixed if any(p.startswith(f"{r}." * bool(r)) for r in chosen))
    return ModulePlan(
        chosen, frozenset(stubs) - {*chosen, *(c.module for c in culprits)}
    )


def _with_the_line(context: RunContext, path: str) -> str:
    """The line of a stock layer's fault is that of the module which calls it."""
    while path and not _has_own_code(context.modules[path]):
        path = path.rpartition(".")[0]
    return path


def _has_own_code(module: nn.Module) -> bool:
    found = has_forward(module) and function_lines(module.forward)
    return bool(found and is_user_file(found[0]))
