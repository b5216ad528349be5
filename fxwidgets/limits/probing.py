"""Running the model and its program on new inputs, within a budget."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import torch

from fxwidgets.checking.agreement import CallPair, compare_calls
from fxwidgets.checking.calling import LoadedProgram, call_eagerly
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.processes import ProgramCrashError
from fxwidgets.compat.errors import is_recompilation
from fxwidgets.eager import interrupts
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.limits.directions import Direction, Moves, Sizes, SizeSpace
from fxwidgets.limits.dry_run import has_ties, largest_activation, runs_on_fake_tensors
from fxwidgets.limits.resizing import Change, resizing
from fxwidgets.precision.probes import is_noise
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import worst
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

# An operator's input and output, and the reference's result beside the program's.
_LIVE_TENSORS = 4


class ProbeOutcome(Enum):
    AGREES = auto()
    WRONG = auto()
    REFUSED = auto()
    INVALID = auto()
    """The model itself refuses the inputs."""
    NOT_COMPARED = auto()
    """The results prove nothing, or the program would have been compiled again."""
    UNTRIED = auto()


@dataclass(frozen=True)
class Probe:
    """One run of the program on inputs that the user did not give.

    Attributes:
        inputs: As the model takes them, and ``rewritten`` as the program does after
            any patches. They are not kept if the probe passed.
        why_untried: The end of a sentence that starts "It was not checked".
        is_step: Whether it was run only to estimate the cost of a larger one.
    """

    outcome: ProbeOutcome
    moves: Moves
    inputs: InputSet | None = None
    rewritten: InputSet | None = None
    error: Exception | None = None
    difference: Difference | None = None
    why_untried: str = ""
    is_step: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in (ProbeOutcome.WRONG, ProbeOutcome.REFUSED)


class _Cost(NamedTuple):
    """What a probe took. ``value`` is that of the direction that it changed."""

    value: int
    sizes: Sizes
    seconds: float
    memory: int


class Prober:
    """Runs each probe once, and only if its time and memory are expected to fit.

    Attributes:
        is_enabled: Whether the options and the model allow any probe.
        probes: Those of sizes that were run, in order.
    """

    def __init__(
        self,
        context: RunContext,
        result: ExportResult,
        loaded: LoadedProgram,
        space: SizeSpace,
        seconds: float,
    ) -> None:
        self._budget = self._seconds = seconds  # The second is what is left.
        options = context.options
        self.is_enabled = options.probe and options.check and context.has_data
        self.probes: dict[tuple[int, ...], Probe] = {}
        self._context, self._result = context, result
        self._request = request = result.request
        self._loaded, self._space = loaded, space
        self._original = request.eager_input_sets[request.example]
        self._can_resize = context.has_data and _shapes(self._original) == _shapes(
            request.example_inputs
        )
        self._is_on_cpu = all(t.is_cpu for t in tensors_of(self._original))
        self._is_informative: bool | None = None
        self._largest: dict[Direction, _Cost] = {}
        self._example = _Cost(0, space.example, 0.0, 0)

    def at(self, moves: Moves) -> Probe:
        """Probe the example with some sizes changed."""
        sizes = self._space.sizes(moves)
        if (key := (*sizes.values(),)) in self.probes:
            self.probes[key] = replace(self.probes[key], is_step=False)
            return replace(self.probes[key], moves=moves)
        if why := self._obstacle:
            return Probe(ProbeOutcome.UNTRIED, moves, why_untried=why)
        for direction, value in moves.items():
            if stopped := self._approach(direction, value):
                return replace(stopped, moves=moves)
        self.probes[key] = self._run(resizing(sizes), moves)[0]
        return self.probes[key]

    def with_inputs(self, untried: Probe) -> Probe:
        """Add the inputs that were not tried, for the user to try, if they fit."""
        sizes = self._space.sizes(untried.moves)
        needed = size_in_bytes(self._original[:]) * self._space.growth(
            sizes, self._space.example
        )
        if needed > self._context.options.memory_budget or not self._can_resize:
            return untried
        inputs = resizing(sizes)(self._context.runner.model, self._original)
        return replace(untried, inputs=inputs)

    def is_refused_by_model(self, untried: Probe) -> bool:
        """Whether fake tensors show that eager refuses inputs that were not tried."""
        context, inputs = self._context, untried.inputs
        return (
            self.is_enabled
            and inputs is not None
            and not runs_on_fake_tensors(context, inputs)
            and runs_on_fake_tensors(context, self._original)
        )

    def with_values(self, change: Change) -> Probe:
        """Probe the example with some values changed."""
        if why := self._obstacle or self._excess(self._example, 1.0):
            return Probe(ProbeOutcome.UNTRIED, {}, why_untried=why)
        return self._run(change, {})[0]

    @contextmanager
    def limited_to(self, seconds: float) -> Iterator[None]:
        """Probe in the block only until all probes together have taken this long."""
        withheld = self._budget - seconds
        self._seconds -= withheld
        try:
            yield
        finally:
            self._seconds += withheld

    @contextmanager
    def _spending(self) -> Iterator[None]:
        """Count the block's time against the budget."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds -= time.perf_counter() - start

    @cached_property
    def _obstacle(self) -> str:
        """Why nothing can be probed, if so. The control is the example itself."""
        context = self._context
        if not (context.options.probe and context.options.check):
            return f"because of `{'probe' if context.options.check else 'check'}=False`"
        if not context.has_data:
            return "because the model has no weights"
        if not self._can_resize:
            return "because the patches change the inputs' structure"
        control, seconds, memory = self._run(resizing({}), {}, measures=True)
        self._example = _Cost(0, self._space.example, seconds, memory)
        if control.failed or control.outcome is ProbeOutcome.INVALID:
            return "because the example gives different results when it is run again"
        return control.why_untried if control.outcome is ProbeOutcome.UNTRIED else ""

    def _approach(self, direction: Direction, value: int) -> Probe | None:
        """Measure sizes on the way to a large one. Return a probe if it ends there."""
        target = self._space.sizes({direction: value})
        while True:
            known = self._largest.get(direction) if value > direction.start else None
            known = known or self._example._replace(value=direction.start)
            why = self._excess(known, self._space.growth(target, known.sizes))
            if not why:
                return None
            if (step := self._step(direction, known, value)) is None:
                return Probe(ProbeOutcome.UNTRIED, {}, why_untried=why)
            moves = {direction: step}
            sizes = self._space.sizes(moves)
            probe, seconds, memory = self._run(resizing(sizes), moves, measures=True)
            self.probes.setdefault((*sizes.values(),), replace(probe, is_step=True))
            if probe.outcome in (ProbeOutcome.INVALID, ProbeOutcome.UNTRIED):
                return probe
            self._largest[direction] = _Cost(step, sizes, seconds, memory)

    def _step(self, direction: Direction, known: _Cost, value: int) -> int | None:
        """The largest size below ``value`` that fits, of those that double the last."""
        steps = (max(known.value, 1) << shift for shift in range(6, 0, -1))
        for step in (s + (direction.start - s) % direction.stride for s in steps):
            growth = self._space.growth(
                self._space.sizes({direction: step}), known.sizes
            )
            if step < value and not self._excess(known, growth):
                return step
        return None

    def _excess(self, known: _Cost, growth: float) -> str:
        """Which budget larger inputs may exceed. Attention's costs are quadratic."""
        needed = _LIVE_TENSORS * known.memory * growth**2
        if growth > 1 and needed > self._context.options.memory_budget:
            return "because it may need more than `memory_budget`"
        if known.seconds * growth**2 > self._seconds:
            return "because it may take too long"
        return ""

    def _run(
        self, change: Change, moves: Moves, *, measures: bool = False
    ) -> tuple[Probe, float, int]:
        """The probe, its seconds, and if it ``measures``, its largest tensor's size."""
        interrupts.stop_if_asked()
        runner, request, memory = self._context.runner, self._request, 0
        start = time.perf_counter()
        with self._spending():
            inputs = rewritten = change(runner.model, self._original)
            if self._context.options.patches:
                rewritten = change(request.module, request.example_inputs)
            try:
                if measures or not self._is_on_cpu:
                    memory = largest_activation(runner, inputs)
            except (Exception, SystemExit):
                return Probe(ProbeOutcome.INVALID, moves), math.inf, 0
            if (
                3 * (time.perf_counter() - start) > self._seconds
            ):  # Two runs are to come.
                why = "because it may take too long"
                return Probe(ProbeOutcome.UNTRIED, moves, why_untried=why), math.inf, 0
            start = time.perf_counter()
            probe = self._compared(Probe(ProbeOutcome.AGREES, moves), inputs, rewritten)
        if probe.failed:
            probe = replace(probe, inputs=inputs, rewritten=rewritten)
        return probe, time.perf_counter() - start, memory

    def _compared(self, probe: Probe, inputs: InputSet, rewritten: InputSet) -> Probe:
        context, request, program = self._context, self._request, self._loaded.program
        try:
            with context.runner.fresh():
                eager = call_eagerly(context, request, inputs)
        except (Exception, SystemExit):
            return replace(probe, outcome=ProbeOutcome.INVALID)
        if why := program.why_unsafe(rewritten):
            return replace(probe, outcome=ProbeOutcome.UNTRIED, why_untried=why)
        try:
            # A recompilation would be a new export, and is no limit.
            with (
                self._loaded.running() as call,
                torch.compiler.set_stance("fail_on_recompile"),
            ):
                actual = call(rewritten)
        except ProgramCrashError as error:  # With other luck, it returns garbage.
            return replace(probe, outcome=ProbeOutcome.WRONG, error=error)
        except Exception as error:
            if is_recompilation(error):
                return _not_compared(probe, "it would be compiled again")
            return replace(probe, outcome=ProbeOutcome.REFUSED, error=error)
        if context.runner.draws_randomly and not program.is_eager:
            return _not_compared(probe, "the model draws random numbers")
        pair = CallPair(request.example, inputs, eager, actual)
        differences, _ = compare_calls(context, request, program, pair)
        if (largest := worst(differences)) and not largest.close:
            if self._made_ties(inputs) and not largest.problem:
                return _not_compared(probe, "repeating the inputs made ties")
            if is_noise(self._result, rewritten, eager.output, largest):
                return _not_compared(probe, "quantisation noise decides the result")
            return replace(probe, outcome=ProbeOutcome.WRONG, difference=largest)
        # Many results are constant at size 1, so it is the example's that count.
        if self._is_informative is None:
            self._is_informative = any(each.informative for each in differences)
        if not self._is_informative:
            return _not_compared(probe, "the outputs are empty, all NaN or constant")
        return probe

    def _made_ties(self, inputs: InputSet) -> bool:
        runner = self._context.runner
        return has_ties(runner, inputs) and not has_ties(runner, self._original)


def _not_compared(probe: Probe, reason: str) -> Probe:
    why = f"because {reason}"
    return replace(probe, outcome=ProbeOutcome.NOT_COMPARED, why_untried=why)


def _shapes(input_set: InputSet) -> list[object]:
    return [None if t.is_nested else t.shape for t in tensors_of(input_set)]
