"""The ONNX nodes that onnxruntime will not load, found with no weights and no data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from fxwidgets.bisection import methods
from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.events import Listener
from fxwidgets.records.notation import counted
from fxwidgets.targets.onnx.searches.submodels import Submodel, subgraphs, submodel
from fxwidgets.targets.onnx.session import is_runtime_error, onnx_session

# Shapes and axes must stay constant. Anything larger is a weight, and becomes an input.
MAX_CONSTANT_ELEMENTS = 64

_Type = ir.DataType
_TORCH_NAMES = {_Type.FLOAT: "float32", _Type.DOUBLE: "float64"}
_COMMON = (_Type.FLOAT, _Type.INT64, _Type.INT32)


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


def load_error(model: ir.Model, *, optimise: bool = True) -> Exception | None:
    """What onnxruntime raises on loading a model, if anything."""
    try:
        with onnx_session(model, optimise=optimise):
            return None
    except Exception as error:
        if not is_runtime_error(error):
            raise
        return error


def refused_nodes(
    model: ir.Model, item: Callable[[ir.Node], Item], listen: Listener
) -> tuple[Search, list[LoadFailure]]:
    """Every node that does not load, and the search, for the caller to finish."""
    model = _typed(model)
    nodes = [
        node
        for node in model.graph.all_nodes()
        if node.op_type != "Constant" and not subgraphs(node)
    ]
    title = "ONNX nodes that onnxruntime loads"
    search = Search(
        Bisection("nodes", "binary", title, tuple(map(item, nodes))), listen
    )
    errors: dict[tuple[int, ...], Exception | None] = {}

    def fails(places: Sequence[int]) -> bool:
        if (key := tuple(places)) not in errors:
            errors[key] = load_error(_alone(model, [nodes[i] for i in places]).model)
            what = (
                f"loading {counted(len(places), 'node')} from {nodes[places[0]].name}"
            )
            search.record(ranges_of(places), what, errors[key] or ())
        return errors[key] is not None

    if load_error(_empty_like(model)) is not None:
        return search, []  # It is the opset or the format that is too new.
    refusals = []
    for places in methods.binary(range(len(nodes)), fails):
        group = [nodes[place] for place in places]
        part, error = _alone(model, group), errors[tuple(places)]
        assert error is not None
        plain = load_error(part.model, optimise=False)
        refusals.append(LoadFailure(group, part, plain or error, plain is None))
    # A node of unknown type is loaded with those before it, and fails if they do.
    guilty = {node for refusal in refusals for node in refusal.nodes}
    return search, [
        r for r in refusals if guilty.isdisjoint({*r.part.nodes} - {*r.nodes})
    ]


def remedy(refusal: LoadFailure) -> tuple[str | None, str | None]:
    """The dtype that a node lacks a kernel for, and one with which it does load."""
    inputs = [v.dtype for v in refusal.nodes[-1].inputs if v is not None and v.dtype]
    candidates = sorted(dict.fromkeys(inputs), key=_COMMON.__contains__)
    for lacking in candidates:
        order = _COMMON if lacking.is_floating_point() else (*_COMMON[1:], _Type.FLOAT)
        for working in order:
            if working != lacking and _loads_as(refusal.part.model, lacking, working):
                return torch_name(lacking), torch_name(working)
    return None, None


def _loads_as(model: ir.Model, old: ir.DataType, new: ir.DataType) -> bool:
    def is_fed(value: ir.Value) -> bool:
        producer = value.producer()
        return value.dtype == old and (
            producer is None or producer.op_type == "Constant"
        )

    retyped = submodel(model, list(model.graph.outputs), is_fed).model
    graph = retyped.graph
    for value in (*graph.inputs, *(v for node in graph for v in node.outputs)):
        if value.dtype == old and isinstance(value.type, ir.TensorType):
            value.type = ir.TensorType(new)
    return load_error(retyped) is None


def torch_name(dtype: ir.DataType) -> str:
    return _TORCH_NAMES.get(dtype, dtype.name.lower())


def _typed(model: ir.Model) -> ir.Model:
    """The model, or a copy with inferred types: TorchScript leaves them out."""
    if all(
        v.type is not None for node in model.graph for v in node.outputs if v.uses()
    ):
        return model
    typed = model.clone()
    with suppress(
        ir.passes.PassError
    ):  # The fault itself can keep types from being inferred.
        ShapeInferencePass(check_type=False, strict_mode=False)(typed)
    return typed


def _alone(model: ir.Model, nodes: Sequence[ir.Node]) -> Submodel:
    inside = set(nodes)

    def is_fed(value: ir.Value) -> bool:
        producer = value.producer()
        if producer is None:
            weight = value.const_value
            return weight is None or weight.size > MAX_CONSTANT_ELEMENTS
        return not (
            producer in inside or producer.op_type == "Constant" or not value.type
        )

    leaving = [
        value
        for node in nodes
        for value in node.outputs
        if value.name and (not value.uses() or not inside.issuperset(value.consumers()))
    ]
    return submodel(model, leaving, is_fed)


def _empty_like(model: ir.Model) -> ir.Model:
    value = ir.Value(name="x", type=ir.TensorType(_Type.FLOAT))
    return submodel(model, [value], lambda value: True).model
