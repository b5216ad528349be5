"""The ``Target`` protocol: all that a run knows of a back end."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self

from torch import nn
from torch.fx import GraphModule, Node

from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.capture import as_if_exported
from fxwidgets.compat.pytrees import unregistered
from fxwidgets.eager.declarations import Specification
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.quantization.recipe import int8_quantizer
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet, signature_of
from fxwidgets.values.nested import mapped
from fxwidgets.values.storages import as_dense

if TYPE_CHECKING:
    from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
    from fxwidgets.checking.export import ExportResult


class ContractError(TypeError):
    """A user's exporter or back end returned the wrong kind of thing.

    That is misuse, so it is raised to the caller and never blamed on the model.
    """


@dataclass(frozen=True)
class Capture:
    """How a target captures a model. The defaults describe non-strict ``torch.export``.

    Attributes:
        flags: Sets ``torch.compiler.is_exporting()`` and similar flags, as in capture.
        rejected: The objects in an input or output that it cannot flatten.
        rejects_classes: Whether those always fail. If not, the error must confirm it.
        takes_pytrees: Whether registering a class as a pytree makes it acceptable.
        takes_any_module: Whether it is known to need no particular class or signature.
        symbolic: Whether it traces with fake tensors, and with autograd as it is set.
        runs_forward: Whether it calls each ``forward`` in Python with symbolic sizes,
            so that the calls can be observed.
        needs_data: Whether it runs the model on real values.
        guards_grad_mode: Whether it captures again when the grad mode changes.
        freezes_values: Whether it keeps a value that Python reads from a tensor.
        recompiles: Whether a call that breaks a guard captures again, and so is right.
        loses_view_writes: Whether it misses an in-place write to a view.
        has_control_flow: Whether it records ``torch.cond`` and ``torch.while_loop``.
    """

    flags: Callable[[], AbstractContextManager[None]] = as_if_exported
    rejected: Callable[[Any], list[Any]] = unregistered
    rejects_classes: bool = True
    takes_pytrees: bool = True
    takes_any_module: bool = True
    symbolic: bool = True
    runs_forward: bool = True
    needs_data: bool = False
    guards_grad_mode: bool = False
    freezes_values: bool = False
    recompiles: bool = False
    loses_view_writes: bool = False
    has_control_flow: bool = True


@dataclass(frozen=True)
class Remedy:
    """A way round a culprit that only its target knows, for a repair to try.

    Attributes:
        summary: What it does, in the imperative and with no full stop.
        options: The ``exporter_kwargs`` to set.
        context: An expression of a context to be active around the export.
        helpers: The functions that ``context`` calls, which a script copies.
    """

    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    context: str | None = None
    helpers: Sequence[Callable[..., Any]] = ()


class Target(Protocol):
    """A back end, with its options. Subclass it to inherit the defaults.

    Only ``name``, ``title`` and ``export`` are required.

    Attributes:
        name: Its value of the ``exporter`` option; ``aliases`` are further ones.
        title: What to call it in a sentence.
        options: The ``exporter_kwargs``.
        whole_model_options: The options that describe the whole model's inputs, outputs
            or file, and so are left out when a part of it is exported.
        neutral_options: The options that hide no fault: they name things, write files
            or are a remedy. Runs that differ only in these check the same.
        file_options: The options that name a file to write, which no reproducer does.
        pipelines: Where its passes can be recorded, besides those of ``torch.export``.
        packages: What it needs besides torch, from the pip extra ``extra``. Their
            versions are reported, and their code is never taken for the user's.
        takes_axis_names: Whether ``dynamic_shapes`` may name an axis with a string.
        decomposes: Whether ``decompose=True`` lowers its programs to Core ATen.
        writes_weights: Whether it or its programs might, so that they are copied first.
        alternative: The name of another target that makes the same format.
        int8_quantizer: Makes its quantizer for ``"int8"``, and is copied into scripts.
            ``None`` if it cannot export a quantised graph.
        artifact: The name of the file that ``export`` loads, if it exports nothing.
            No part of the model can then be exported, and only ``locators`` blame.
    """

    name: str
    title: str
    aliases: Sequence[str] = ()
    options: Mapping[str, Any] = {}
    whole_model_options: Collection[str] = ()
    neutral_options: Collection[str] = ()
    file_options: Collection[str] = ()
    capture: Capture = Capture()
    pipelines: Sequence[Pipeline] = ()
    packages: Sequence[str] = ()
    extra: str = ""
    takes_axis_names: bool = False
    decomposes: bool = False
    writes_weights: bool = True
    alternative: str | None = None
    int8_quantizer: Callable[[], Any] | None = staticmethod(int8_quantizer)
    artifact: str | None = None

    @abstractmethod
    def export(self, request: ExportRequest) -> Program:
        """Export ``request.module``. Whatever this raises is a failed export."""

    def option_names(self) -> Collection[str]:
        """The ``exporter_kwargs`` that it takes."""
        return ()

    def check_setup(self) -> None:
        """Raise if it cannot work on this machine, or with its options' values."""
        return

    def check_inputs(self, model: nn.Module, input_sets: Sequence[InputSet]) -> None:
        """Raise a ``ValueError`` if its ``artifact`` cannot take these input sets."""
        return

    def with_options(self, options: Mapping[str, Any]) -> Self:
        target = copy.copy(self)
        target.options = options
        return target

    def needs_bounds(self) -> bool:
        """Whether each dynamic size needs a ``max``. The run adds any that is missing.

        A user's exporter may only show that by the program that it returns.
        """
        return False

    def earlier_stages(self) -> Sequence["Target"]:
        """Cheap targets that stop short of its costly step, the earliest first.

        A run goes no further than the first if that fails. Any other failure is
        located with the earliest that shows it.
        """
        return ()

    def specification(self) -> Specification | None:
        """What its options declare in place of ``dynamic_shapes``, if anything."""
        return None

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        """Wrap what a user's exporter returned, if this target makes that type."""
        return None

    @property
    def backend_title(self) -> str:
        """What to call it in a sentence about an operator."""
        return f"the back end {self.name}"

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        """A slice of a graph as this back end runs it, for the node search."""
        program = self.export(ExportRequest.static(graph, InputSet(tuple(inputs), {})))

        def run(*args: Any) -> Any:
            with program.load() as call:
                # It was exported from copies, and may assume their strides.
                return call(*mapped(as_dense, args))

        return run

    def locators(self, outcome: Outcome) -> Sequence["Locator"]:
        """Its own locators, which are tried before the module search.

        They are tried for a user's exporter too, which may call this target's. So
        each must first check that the evidence is of its kind.
        """
        return ()

    def find_operators(
        self, search: "ModuleSearch", result: "ExportResult"
    ) -> list["Finding"]:
        """The operators at fault in a module that fails alone."""
        return search.search_nodes(result)

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        """Advice that fits this target better than the catalogue's, if it has any."""
        return None

    def remedies(self, culprit: Culprit) -> Iterable[Remedy]:
        """Its own options that may remove a culprit, the least invasive first."""
        return ()

    def script(self, script: Script) -> str:
        """Statements that export a graph's slice, and bind the callable ``exported``.

        They may read ``module``, ``args``, ``kwargs`` and ``dynamic_shapes``.
        """
        script.missing.append(f"`exported`, which is `module` as {self.title} runs it.")
        return "exported = ..."

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        """``export`` as paragraphs of an export script, which return ``Program.raw``.

        They may read ``model``, ``args`` and ``kwargs``.
        """
        script.missing.append(f"the call that exports `model` with {self.title}.")
        return [axes.define_shapes(script), "return ..."]

    def load_source(self, script: Script, request: ExportRequest) -> str:
        """An expression for ``export_source``'s result, ``program``, as a function."""
        return "program.module()"


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of a function's parameters, for ``Target.option_names``."""
    parameters = signature_of(function).parameters.values()
    return [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
