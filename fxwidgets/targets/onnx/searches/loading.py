"""The ONNX nodes that onnxruntime will not load, found with no weights and no data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass
from torch.fx import Node

from fxwidgets.bisection import methods
from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.events import Listener
from fxwidgets.records.notation import counted
from fxwidgets.targets.onnx.reader import torch_name
from fxwidgets.targets.onnx.searches.alignment import onnx_item
from fxwidgets.targets.onnx.searches.submodels import Submodel, subgraphs, submodel
from fxwidgets.targets.onnx.session import load_error

# Shapes and axes must stay constant. Anything larger is a weight, and becomes an input.
MAX_CONSTANT_ELEMENTS = 64

_Type = ir.DataType
_COMMON = (_Type.FLOAT, _Type.INT64, _Type.INT32)
_INTEGERS_FIRST = (_Type.INT64, _Type.INT32, _Type.FLOAT)


@dataclass(frozen=True)
class LoadFailure:
    """Nodes that do not load together: as a rule, one.

    Attributes:
        only_optimised: Whether they load with onnxruntime's optimiser off.
    """

    nodes: Sequence[ir.Node]
    part: Submodel
    error: Exception
    only_optimised: bool

    def dtypes(self) -> tuple[str | None, str | None]:
        """The dtype that the node has no kernel for, and one with which it loads."""
        inputs = [v.dtype for v in self.nodes[-1].inputs if v is not None and v.dtype]
        for lacking in sorted(dict.fromkeys(inputs), key=_COMMON.__contains__):
            for working in _COMMON if lacking.is_floating_point() else _INTEGERS_FIRST:
                if working != lacking and _loads_as(self.part.model, lacking, working):
                    return torch_name(lacking), torch_name(working)
        return None, None


def unloadable_nodes(
    model: ir.Model, origin: Callable[[ir.Node], Node | None], listen: Listener
) -> tuple[Search, list[LoadFailure]]:
    """Every node that does not load, and the search, for the caller to finish."""
    model = _typed(model)
    every = model.graph.all_nodes()
    nodes = [n for n in every if n.op_type != "Constant" and not subgraphs(n)]
    title = "ONNX nodes that onnxruntime loads"
    items = tuple(onnx_item(node, origin(node)) for node in nodes)
    search = Search(Bisection("nodes", "binary", title, items), listen)
    errors: dict[tuple[int, ...], Exception | None] = {}

    def fails(places: Sequence[int]) -> bool:
        if (key := tuple(places)) not in errors:
            group = [nodes[place] for place in places]
            errors[key] = load_error(_alone(model, group).model)
            what = f"loading {counted(len(group), 'node')} from {group[0].name}"
            search.record(ranges_of(places), what, errors[key] or ())
        return errors[key] is not None

    value = ir.Value(name="x", type=ir.TensorType(_Type.FLOAT))
    if load_error(submodel(model, [value], lambda value: True).model) is not None:
        return search, []  # It is the opset or the format that is too new.
    failures = []
    for places in methods.binary(range(len(nodes)), fails):
        group = [nodes[place] for place in places]
        part, error = _alone(model, group), errors[tuple(places)]
        assert error is not None
        plain = load_error(part.model, optimise=False)
        failures.append(LoadFailure(group, part, plain or error, plain is None))
    # A node of unknown type is loaded with those before it, and fails if they do.
    failing = {node for failure in failures for node in failure.nodes}
    own = [r for r in failures if failing.isdisjoint({*r.part.nodes} - {*r.nodes})]
    return search, own


def _loads_as(model: ir.Model, old: ir.DataType, new: ir.DataType) -> bool:
    def is_fed(value: ir.Value) -> bool:
        node = value.producer()
        return value.dtype == old and (node is None or node.op_type == "Constant")

    retyped = submodel(model, list(model.graph.outputs), is_fed).model
    graph = retyped.graph
    for value in (*graph.inputs, *(v for node in graph for v in node.outputs)):
        if value.dtype == old and isinstance(value.type, ir.TensorType):
            value.type = ir.TensorType(new)
    return load_error(retyped) is None


def _typed(model: ir.Model) -> ir.Model:
    """The model, or a copy with inferred types: TorchScript leaves them out."""
    used = (value for node in model.graph for value in node.outputs if value.uses())
    if all(value.type is not None for value in used):
        return model
    typed = model.clone()
    # The fault itself can keep types from being inferred.
    with suppress(ir.passes.PassError):
        ShapeInferencePass(check_type=False, strict_mode=False)(typed)
    return typed


def _alone(model: ir.Model, nodes: Sequence[ir.Node]) -> Submodel:
    inside = set(nodes)

    def is_fed(value: ir.Value) -> bool:
        producer = value.producer()
        if producer is None:
            weight = value.const_value
            return weight is None or weight.size > MAX_CONSTANT_ELEMENTS
        is_computed = producer in inside or producer.op_type == "Constant"
        return bool(value.type) and not is_computed

    leaving = [
        value
        for node in nodes
        for value in node.outputs
        if value.name and (not value.uses() or not inside.issuperset(value.consumers()))
    ]
    return submodel(model, leaving, is_fed)
