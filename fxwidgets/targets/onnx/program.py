"""An ONNX model as a ``Program``."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.checking.module_errors import MAX_BYTES
from fxwidgets.checking.programs import NodeReader, Program
from fxwidgets.compat.fx_nodes import node_origins
from fxwidgets.compat.pytrees import leaves, rebuilt_outputs
from fxwidgets.eager.changed_weights import ChangedWeights
from fxwidgets.eager.graphs import NodeVisitor
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.targets.onnx.inputs import OnnxInputs
from fxwidgets.targets.onnx.pipelines import model_in
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

if TYPE_CHECKING:
    import onnx_ir as ir


class OnnxProgram(Program):
    """An ``ONNXProgram`` or an ``onnx.ModelProto``, which runs in onnxruntime.

    Attributes:
        lowered: The decomposed program that it was translated from, if that is known.
    """

    keeps_input_writes = False
    title = "an ONNX model"

    def __init__(self, raw: Any, inputs: OnnxInputs) -> None:
        self.raw = raw
        self.lowered: ExportedProgram | None = getattr(raw, "exported_program", None)
        self._inputs = inputs

    @cached_property
    def model(self) -> "ir.Model":
        model: ir.Model = model_in(self.raw)
        return model

    def versions(self) -> Mapping[str, str]:
        opset = self.model.opset_imports.get("")
        return {"opset": str(opset)} if opset else {}

    def limits(self, options: Mapping[str, Any]) -> Iterator[Limit]:
        wanted, opset = options.get("opset_version"), self.model.opset_imports.get("")
        if wanted and opset and wanted != opset:
            yield Limit(
                text=f"The model needs opset {opset}, though {wanted} was asked for",
                effect=Effect.UNCHECKED,
                evidence=f"The exporter could not convert it, and left it at {opset}. "
                "The diagnostics have its reason.",
            )

    @contextmanager
    def load(self) -> Iterator[Callable[..., Any]]:
        with self._session(self.model) as run:
            yield lambda *args, **kwargs: self._structured(run(InputSet(args, kwargs)))

    def feed(
        self, given: InputSet, model: "ir.Model | None" = None
    ) -> dict["ir.Value", Any]:
        """A value for each input of its model, or of a copy of that."""
        from fxwidgets.targets.onnx.session import feed

        parts = leaves(self._inputs.arranged(given)[:])
        return feed(self.model if model is None else model, parts, self._inputs.names)

    def keep_weights(self, weights: ChangedWeights) -> None:
        import onnx_ir as ir

        if self.lowered is None:  # A ModelProto holds its own bytes.
            return
        weights.copy_into(self.lowered)
        for value in self.model.graph.initializers.values():
            if (old := value.const_value) is not None:  # It may be a view of a weight.
                data = old.numpy().copy()
                value.const_value = ir.Tensor(data, old.dtype, name=old.name)

    def node_reader(self, captured: ExportedProgram) -> NodeReader | None:
        # A second onnxruntime session holds a second copy of the weights.
        is_small = size_in_bytes([*captured.parameters()]) <= MAX_BYTES
        return self._read_nodes if self.lowered and is_small else None

    def _read_nodes(
        self, nodes: Collection[Node], example: InputSet, visit: NodeVisitor
    ) -> None:
        """An ONNX value is named after the last lowered node that came from a node."""
        assert self.lowered is not None
        lowered = self.lowered.graph.nodes
        last = {origin: node.name for node in lowered for origin in node_origins(node)}
        model = self.model.clone()
        values = {value.name: value for node in model.graph for value in node.outputs}
        found = {n: values[last[n.name]] for n in nodes if last.get(n.name) in values}
        if found:
            model.graph.outputs[:] = [*dict.fromkeys(found.values())]
            with self._session(model) as run:
                by_value = dict(zip(model.graph.outputs, run(example), strict=True))
            for node, value in found.items():
                visit(node, by_value[value])

    @contextmanager
    def _session(self, model: "ir.Model") -> Iterator[Callable[[InputSet], list[Any]]]:
        from fxwidgets.targets.onnx.session import onnx_session

        with onnx_session(model) as session:
            yield lambda given: session(self.feed(given, model))

    def _structured(self, outputs: list[Any]) -> Any:
        """Flat outputs in the model's output classes, if those can be rebuilt."""
        if self.lowered is not None:
            with suppress(Exception):
                return rebuilt_outputs(self.lowered, outputs)
        return outputs
