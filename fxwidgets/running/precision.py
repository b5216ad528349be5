"""The stages of a run that has a ``quantizer`` or a ``reference``."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fxwidgets.blame.statuses import marked
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.eager import interrupts
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.limits.building import merged
from fxwidgets.precision.float_layers import find_float_layers
from fxwidgets.precision.module_noise import module_noise
from fxwidgets.precision.pairs import ConvertedGraph
from fxwidgets.precision.reference import Reference
from fxwidgets.precision.reference_modules import modules_unlike_reference
from fxwidgets.precision.reproducers import (
    with_quantizing_script,
    with_reference_script,
)
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.modules import amended
from fxwidgets.records.noise import Noise
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Outcome
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.values.comparing import worst


@dataclass
class PrecisionResult:
    """What precision explains of a failed export.

    Attributes:
        culprits: With their reproducers.
        rest: An export with some other fault, and the run that it belongs to.
    """

    culprits: list[Culprit] = field(default_factory=list)
    rest: tuple[RunContext, ExportResult] | None = None


class PrecisionStages:
    """For one group's export. In any other run, these do nothing."""

    def __init__(
        self,
        context: RunContext,
        builder: ReportBuilder,
        result: ExportResult,
        group: int,
    ) -> None:
        self._context, self._builder = context, builder
        self._result, self._group = result, group
        self._reference: Reference | None = None
        self._noise: dict[str, Noise] = {}

    @cached_property
    def _graph(self) -> ConvertedGraph | None:
        steps = self._result.quantization
        return ConvertedGraph(steps) if steps and steps.unfolded else None

    def compare_with_reference(self, loaded: LoadedProgram) -> None:
        """Make the program's differences from the reference the result's."""
        context, result = self._context, self._result
        if context.options.reference is None or not context.options.check:
            return
        self._builder.begin("Comparing with the reference")
        reference = Reference(context, context.options.reference)
        try:
            reference.run(result.request.input_sets)
        except Exception as error:
            interrupts.stop_if_asked(error)
            self._limit("The reference was not compared", f"It raises {summary(error)}")
            return
        self._reference, result.differences = reference, []
        with loaded.running() as call:
            for index, input_set in result.request.input_sets.items():
                outputs = reference.output(index), call(input_set).output
                aligned = loaded.program.aligned(*outputs)
                result.differences += reference.differences(*aligned, index)
        if (largest := worst(result.differences)) and not largest.close:
            result.outcome, result.failed_set = Outcome.MISMATCH, largest.input_set

    def measure_noise(self) -> None:
        """Say what was quantised, and give each module its own and inherited noise."""
        result, largest = self._result, worst(self._result.differences)
        if self._graph:
            self._builder.note(*self._notes(self._graph))
        if largest is None or self._context.runner.draws_randomly:
            return
        if self._reference:
            self._builder.begin("Measuring each module's noise")
            self._noise = self._reference.module_noise(largest.input_set)
        elif self._graph and result.error is None:
            self._builder.begin("Measuring each module's noise")
            input_set = result.request.input_sets[largest.input_set]
            self._noise = module_noise(self._graph, input_set)
        self._show(self._noise)

    def blame(self) -> PrecisionResult:
        """Tell noise from the other faults of an export that failed."""
        context, result = self._context, self._result
        if self._reference:
            return PrecisionResult(self._unlike_reference(self._reference))
        in_float = context.with_options(quantizer=None)
        if context.options.recipe is None:
            return PrecisionResult(rest=(context, result))
        if result.quantization is None:  # It failed before that.
            return PrecisionResult(rest=(in_float, result))
        culprits: list[Culprit] = []
        if self._graph and self._noise and result.outcome == Outcome.MISMATCH:
            found = find_float_layers(context, result, self._graph)
            self._builder.note(*found.notes)
            self._show({p: Noise(gain=gain) for p, gain in found.gains.items()})
            culprits = self._with_script(found.culprits)
            context, result = found.context, found.result
            if not result.failed:
                called = context.eager_run.trace.called(result.request.input_sets)
                tree = marked(self._builder.report.modules, exported=called)
                self._builder.found(modules=tree)
                return PrecisionResult(culprits)
        self._builder.begin("Exporting with no quantisation")
        control = export_and_check(in_float, replace(result.request, recovers=True))
        if control.failed:
            self._builder.note("The export fails without quantisation too.")
            return PrecisionResult(culprits, (in_float, control))
        self._builder.note("Without quantisation, the export passes.")
        if result.quantization and (step := result.quantization.step) and result.error:
            return PrecisionResult(
                self._with_script([self._raising(step, result.error)])
            )
        return PrecisionResult(culprits, (context, result))

    def _raising(self, step: str, error: Exception) -> Culprit:
        passes = [*enumerate(self._builder.report.passes)]
        return culprit(
            catalogue.QUANTIZATION_RAISES.format(error=summary(root_cause(error))),
            "It raises on the captured graph, which exports and agrees in float.",
            error=error,
            pass_name=step,
            pass_index=max((i for i, p in passes if p.name == step), default=None),
        )

    def _unlike_reference(self, reference: Reference) -> list[Culprit]:
        context, index = self._context, self._result.failed_set or 0
        culprits = modules_unlike_reference(context, reference, self._noise)
        if not culprits:
            in_eager = worst(reference.with_its_modules(()))
            self._builder.note(
                f"In eager mode the model is close enough: {in_eager}. The export's "
                "own error adds the rest."
                if in_eager and in_eager.close
                else "No module that the two models share explains the difference."
            )
            return []
        with context.diagnostics.surviving("writing a reproducer"):
            return with_reference_script(culprits, context, reference, index)
        return culprits

    def _with_script(self, culprits: list[Culprit]) -> list[Culprit]:
        with self._context.diagnostics.surviving("writing a reproducer"):
            request = self._result.request
            return culprits and with_quantizing_script(culprits, self._context, request)
        return culprits

    def _notes(self, graph: ConvertedGraph) -> Iterator[str]:
        recipe = self._context.options.recipe
        assert recipe is not None
        if not graph.layers:
            self._limit(
                "Nothing is quantised",
                "Every layer is left in float."
                if recipe.in_float
                else f"The quantizer ({recipe.title}) takes none of the graph's "
                "operators. It does not look inside `torch.no_grad()` or `torch.cond`.",
            )
            return
        yield f"Quantised with {recipe.title}: {counted(len(graph.layers), 'layer')}."
        if self._result.differences:
            yield (
                "The inputs that were judged also calibrated the scales, so other "
                "inputs may do worse."
            )

    def _limit(self, text: str, evidence: str) -> None:
        limit = Limit(text=text, effect=Effect.UNCHECKED, evidence=evidence)
        if not self._result.failed:
            limits = merged(self._builder.report.limits, [limit], self._group)
            self._builder.found(limits=limits)

    def _show(self, noise: Mapping[str, Noise]) -> None:
        """Each module keeps the worst that any group has measured."""
        tree, recipe = self._builder.report.modules, self._context.options.recipe
        in_float = (
            {name.partition(":")[0] for name in recipe.in_float} if recipe else ()
        )
        changes = {
            path: {"noise": _worse(tree[path].noise, each, path in in_float)}
            for path, each in noise.items()
            if path in tree
        }
        self._builder.found(modules=amended(tree, changes))


def _worse(known: Noise | None, new: Noise, in_float: bool) -> Noise:
    def given(name: str) -> list[float]:
        values = (getattr(each, name) for each in (known, new) if each)
        return [value for value in values if value is not None]

    return Noise(
        own=min(given("own"), default=None),
        inherited=min(given("inherited"), default=None),
        gain=max(given("gain"), default=None),
        in_float=in_float,
    )
