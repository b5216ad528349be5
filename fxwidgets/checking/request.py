"""What to export."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from fxwidgets.eager import shape_specs
from fxwidgets.eager.shape_specs import Axes, tensors_of
from fxwidgets.records.modules import is_within
from fxwidgets.records.notation import counted
from fxwidgets.values.inputs import InputSet

InputSets = Mapping[int, InputSet]
"""Input sets by their index in the report."""


@dataclass(frozen=True)
class ModulePlan:
    """A part of a model to export.

    Attributes:
        roots: The modules whose calls are replayed, with all that they call.
        stubs: Modules to replace with a stub, which returns their recorded results.
            The modules that they call are replayed on their own.
        outputs: Modules whose inputs and outputs become outputs of the export.
    """

    roots: tuple[str, ...] = ("",)
    stubs: frozenset[str] = frozenset()
    outputs: frozenset[str] = frozenset()

    def stubbing(self, paths: Iterable[str | None]) -> "ModulePlan":
        return replace(self, stubs=self.stubs | {p for p in paths if p is not None})

    def __str__(self) -> str:
        """What is exported, worded to follow "exporting"."""
        text = "the model" if self.roots == ("",) else f"{_listed(self.roots)} alone"
        if self.outputs:
            return f"{text} with the values of {counted(len(self.outputs), 'module')}"
        stubs = [s for s in self.stubs if any(is_within(s, r) for r in self.roots)]
        if "" in stubs:
            return "what the model calls"
        return f"{text} without {_listed(sorted(stubs))}" if stubs else text


def _listed(paths: Sequence[str]) -> str:
    is_short = len(paths) <= 2
    return " and ".join(paths) if is_short else f"{paths[0]} and {len(paths) - 1} more"


@dataclass(frozen=True)
class ExportRequest:
    """What to export: the model with one group of input sets, or a part of it.

    Attributes:
        input_sets: As the program takes them, after any rewrite by patches.
        example: The index of the input set to export from.
        axes: For each input tensor, the axes that must stay dynamic.
        declared: What the user's specification gives for each dynamic axis, by the
            tensor's position and the axis: a ``Dim``, a hint such as ``Dim.AUTO``, or
            a name. It is empty if the axes were inferred.
        integers: The hint for each int that it makes dynamic, by the int's position
            in ``declarations.leaves_of``.
        bounds: For each dynamic size that the run gave a ``max``, its entry in
            ``dynamic_shapes``. An int has ``None`` for an axis.
        verify: A further check of the captured program, which raises if it fails.
        notes: What the verdict should say of how the specification was read.
        originals: The input sets for eager code, where patches rewrote them.
        widened: The example with no dynamic size below 2, where it has such a size.
        call_context: The context in which ``module`` can be called.
        export_flags: A further context for its eager calls.
        fast_paths: Whether those may take torch's fast paths, as no export does.
        recovers: Whether to trace on past the errors of modules, to find the others.
    """

    module: nn.Module
    input_sets: InputSets
    example: int
    axes: Axes
    dynamic_shapes: Any
    declared: Mapping[tuple[int, int], Any] = field(default_factory=dict)
    originals: InputSets | None = None
    widened: InputSet | None = None
    call_context: Callable[[], AbstractContextManager[Any]] = nullcontext
    export_flags: Callable[[], AbstractContextManager[Any]] = nullcontext
    integers: Mapping[int, Any] = field(default_factory=dict)
    verify: Callable[[ExportedProgram], None] | None = None
    notes: Sequence[str] = ()
    fast_paths: bool = True
    recovers: bool = False
    bounds: Mapping[tuple[int, int | None], Any] = field(default_factory=dict)

    @staticmethod
    def static(module: nn.Module, example: InputSet, index: int = 0) -> "ExportRequest":
        """A request for one input set, with no dynamic axis."""
        axes: Axes = [()] * len(tensors_of(example))
        return ExportRequest(module, {index: example}, index, axes, None)

    @staticmethod
    def dynamic(
        module: nn.Module, input_sets: InputSets, axes: Axes, auto: Axes | None = None
    ) -> "ExportRequest":
        """A request in which ``axes`` must stay dynamic, and ``auto`` may.

        ``dynamic_shapes`` cannot describe ``**kwargs``, so such a module is wrapped.
        """
        index = shape_specs.best_example(input_sets, axes)
        example = input_sets[index]
        if any(axes) and shape_specs.extra_keywords(module, example):
            module = shape_specs.with_plain_signature(module, example)
        spec = shape_specs.shape_spec(module, example, axes, auto)
        shapes = None if spec.is_static else shape_specs.to_torch(spec)
        return ExportRequest(module, input_sets, index, axes, shapes)

    @property
    def example_inputs(self) -> InputSet:
        return self.input_sets[self.example]

    @property
    def sample(self) -> InputSet:
        """The arguments to export from. An exporter may mutate them, so copy them."""
        return self.widened or self.example_inputs

    @property
    def eager_input_sets(self) -> InputSets:
        """The input sets as the unpatched model takes them."""
        return self.originals or self.input_sets
