"""Preparing, calibrating and converting a graph, each recorded as a pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule

from fxwidgets.compat import pt2e
from fxwidgets.compat.fx_copies import copy_module
from fxwidgets.compat.patching import patched
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.passes.timeline import PassRun, Timeline
from fxwidgets.quantization.layers import quantized_layers
from fxwidgets.quantization.recipe import Recipe
from fxwidgets.records.passes import QUANTIZATION_STAGE, USER_STAGE
from fxwidgets.values.inputs import InputSet

_PRECEDING_STAGES = ("torch.export", USER_STAGE, QUANTIZATION_STAGE)


@dataclass
class Annotations:
    """What the quantizer asked for. Nodes are given by name.

    Attributes:
        nodes: All that the graph had. Any other was inserted to quantise a tensor.
        layers: The nodes of each layer, its main operator first.
        inputs: The layer that quantises a node's input, by (input, node).
        outputs: The layer that quantises a node's output.
    """

    nodes: set[str] = field(default_factory=set)
    layers: dict[str, list[str]] = field(default_factory=dict)
    inputs: dict[tuple[str, str], str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)


@dataclass
class Quantization:
    """One graph's way through the steps.

    Attributes:
        unfolded: The converted graph, before its weights were replaced by integers.
        step: The name of the step that is running, or that raised.
    """

    annotations: Annotations = field(default_factory=Annotations)
    unfolded: GraphModule | None = None
    step: str | None = None

    def run(
        self,
        graph: GraphModule,
        recipe: Recipe,
        runner: ModelRunner,
        input_sets: Iterable[InputSet],
        timeline: Timeline,
    ) -> GraphModule:
        """A quantised copy of the graph, calibrated on the input sets."""
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        graph = copy_module(graph, own_tensors=True)
        # Calibration is not to count among the model's calls.
        state = [(b, b.clone()) for b in graph.buffers()] if runner.is_stateful else []
        with self._step("prepare_pt2e", graph, timeline) as step:
            quantizer = recipe.quantizer()
            with patched(quantizer, "validate", self._noting_annotations):
                graph = step.graph = prepare_pt2e(graph, quantizer)
        with self._step("calibrate", graph, timeline):
            for input_set in input_sets:
                runner.call(graph, input_set.copy(), eager=False)
        for buffer, value in state:
            buffer.copy_(value)
        with (
            self._step("convert_pt2e", graph, timeline) as step,
            pt2e.before_folding(self._keep_unfolded),
        ):
            graph = step.graph = convert_pt2e(graph)
        return graph

    @contextmanager
    def _step(
        self, name: str, graph: GraphModule, timeline: Timeline
    ) -> Iterator[PassRun]:
        self.step, follows = name, _PRECEDING_STAGES
        with timeline.step(name, QUANTIZATION_STAGE, graph, follows=follows) as step:
            step.hides_nested = True  # It exports small patterns, to match them.
            yield step
        self.step = None

    def _keep_unfolded(self, graph: GraphModule) -> None:
        self.unfolded = copy_module(graph)  # The outermost graph comes last.

    def _noting_annotations(self, validate: Callable[..., Any]) -> Callable[..., Any]:
        def noting(graph: GraphModule) -> Any:
            if not self.annotations.nodes:  # The bodies of loops come later.
                self.annotations = _annotations_of(graph)
            return validate(graph)

        return noting


def _annotations_of(graph: GraphModule) -> Annotations:
    found = Annotations({node.name for node in graph.graph.nodes})
    for layer, nodes in quantized_layers(graph.graph).items():
        found.layers[layer] = [node.name for node in nodes]
        for node in nodes:
            reads = pt2e.quantized_inputs(node)
            found.inputs |= {(read.name, node.name): layer for read in reads}
            if pt2e.has_quantized_output(node):
                found.outputs[node.name] = layer
    return found
