"""Lowering with ExecuTorch, and reading the programs that it makes."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    to_edge_transform_and_lower,
)
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.exir.operator.convert import to_out_variant
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.verification.arg_validator import EdgeOpArgValidator
from executorch.exir.verification.verifier import EXIRATenDialectVerifier
from torch._export.verifier import SpecViolationError
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg

from fxwidgets.compat.executorch_runtime import runtime_kernels
from fxwidgets.compat.fx_nodes import aten_operator, node_origins, node_value
from fxwidgets.records.graphs import scoped


@dataclass(frozen=True)
class Partition:
    """One call of a delegate, with the names that its nodes have in a snapshot."""

    backend: str
    nodes: frozenset[str]


def to_edge(program: ExportedProgram, options: Mapping[str, Any]) -> Any:
    """``to_edge_transform_and_lower``, by default with XNNPACK's partitioner."""
    return _to_edge(program, options, _compile_config(options))


def _to_edge(program: ExportedProgram, options: Mapping[str, Any], config: Any) -> Any:
    given = {"partitioner": [XnnpackPartitioner()], **options, "compile_config": config}
    return to_edge_transform_and_lower(program, **given)


def _compile_config(options: Mapping[str, Any]) -> Any:
    """A copy, since lowering adds the operators that it preserves to its lists."""
    return copy.deepcopy(options.get("compile_config") or EdgeCompileConfig())


def without_verifier(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options to add, so that the edge dialect is not checked."""
    config = _compile_config(options)
    config._check_ir_validity = False
    return {"compile_config": config}


def partitions(graph: GraphModule, scope: str = "") -> Iterator[Partition]:
    """Those of a lowered graph and its subgraphs, in the order in which they run."""
    for node in graph.graph.find_nodes(op="get_attr"):
        held = _held(node)
        if isinstance(held, LoweredBackendModule):
            names = (scoped(scope, each.name) for each in _calls_within(node))
            yield Partition(held.backend_id, frozenset(names))
        elif isinstance(held, GraphModule):
            yield from partitions(held, f"{scope}.{node.target}".lstrip("."))


def unsupported_nodes(
    program: ExportedProgram, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The captured nodes whose lowering is refused or has no kernel, by name.

    ExecuTorch stops at the first. So this lowers with its checks off, and makes them
    of each node. With each name comes the edge operator at fault.
    """
    config = _compile_config(options)
    is_checked, config._check_ir_validity = config._check_ir_validity, False
    graph = _to_edge(program, options, config).exported_program().graph_module
    verifier, kernels = EXIRATenDialectVerifier(config), runtime_kernels()

    def is_unsupported(node: Node, *, is_delegated: bool) -> bool:
        if not isinstance(node.target, EdgeOpOverload) or not _makes_tensors(node):
            return False
        is_refused = is_checked and not _is_valid(node, verifier)
        return is_refused or not (is_delegated or _kernel(node.target) in kernels)

    found = {}
    for node in graph.graph.nodes:
        for each, is_delegated in _with_inner_calls(node):
            # What is in a `cond` counts as that; what is in a delegate, as itself.
            origins = node_origins(each if _is_delegate_call(node) else node)
            if origins and is_unsupported(each, is_delegated=is_delegated):
                found[origins[-1]] = each.target
    return found


def has_kernel(name: str) -> bool:
    """Whether the runtime can run an operator such as ``aten.cummax.default``."""
    namespace, packet, overload = name.split(".")
    operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
    return _kernel(operator) in runtime_kernels()


def instruction_origins(manager: Any, instruction: int) -> list[str]:
    """The names of the captured nodes that one instruction of the program computes."""
    found = []
    for node in manager.exported_program().graph.nodes:
        calls = [*_with_inner_calls(node)]
        # The emitter has replaced the debug handle of each call that it emitted.
        emitted = (each for each, is_delegated in calls if not is_delegated)
        if any(_instruction_of(each) == instruction for each in emitted):
            found += [each for each, _ in calls] if _is_delegate_call(node) else [node]
    return [*dict.fromkeys(node_origins(n)[-1] for n in found if node_origins(n))]


def unsaved_buffers(manager: Any) -> list[str]:
    """The paths of the buffers that it writes to, and whose first values it omits."""
    program = manager.exported_program()
    signature = program.graph_signature
    written = {*signature.buffers_to_mutate.values()}
    return [
        signature.inputs_to_buffers[node.name]
        for node in program.graph.find_nodes(op="placeholder")
        if signature.inputs_to_buffers.get(node.name) in written
        and not node.meta.get("et_init_buffer")
    ]


def saving_buffers(config: Any, names: list[str]) -> Any:
    """A back-end configuration that also saves the placeholders with these names."""
    config = config or ExecutorchBackendConfig()
    return replace(config, passes=[*config.passes, InitializedMutableBufferPass(names)])


def xnnpack_without(operators: set[str]) -> tuple[Any, list[str]]:
    """XNNPACK's partitioner less these operators, and the names of their configs."""
    left_out = [
        config
        for config in ALL_PARTITIONER_CONFIGS
        if config.target_name.partition(".")[0].removesuffix("_copy") in operators
    ]
    kept = [config for config in ALL_PARTITIONER_CONFIGS if config not in left_out]
    return XnnpackPartitioner(configs=kept), [each.target_name for each in left_out]


def data_files(manager: Any) -> list[str]:
    """The names of the ``.ptd`` files in which it keeps constants."""
    return [f"{name.removesuffix('.ptd')}.ptd" for name in manager._tensor_data or ()]


def _held(node: Node) -> Any:
    is_attribute = node.op == "get_attr"
    return is_attribute and getattr(node.graph.owning_module, str(node.target), None)


def _calls_within(attribute: Node) -> list[Node]:
    held = _held(attribute)
    is_lowered = isinstance(held, LoweredBackendModule)
    if not is_lowered and not isinstance(held, GraphModule):
        return []
    nodes = (held.original_module if is_lowered else held).graph.nodes
    return [node for node in nodes if node.op == "call_function"]


def _is_delegate_call(node: Node) -> bool:
    return any(isinstance(_held(n), LoweredBackendModule) for n in node.all_input_nodes)


def _with_inner_calls(node: Node) -> Iterator[tuple[Node, bool]]:
    """It and the calls in the graphs that it runs, and whether a delegate has each."""
    yield node, False
    for inner in (n for read in node.all_input_nodes for n in _calls_within(read)):
        for each, is_delegated in _with_inner_calls(inner):
            yield each, is_delegated or _is_delegate_call(node)


def _instruction_of(node: Node) -> int | None:
    return None if node.target is getitem else node.meta.get("debug_handle")


def _makes_tensors(node: Node) -> bool:
    return isinstance(node_value(node), torch.Tensor | tuple | list)


def _is_valid(node: Node, verifier: Any) -> bool:
    """Whether the edge dialect has its operator, and for these dtypes."""
    try:
        verifier.check_valid_op(aten_operator(node.target))
    except SpecViolationError:
        return False
    validator = EdgeOpArgValidator(node.graph.owning_module)
    validator.node = node
    with suppress(Exception):  # Having checked the dtypes, it goes on to make the call.
        arguments = map_arg((node.args, node.kwargs), node_value)
        validator.call_function(node.target, *arguments)
    return not validator.violating_ops


def _kernel(operator: Any) -> str | None:
    """The runtime's name for the operator's ``out`` variant, if it has one."""
    try:
        is_edge = isinstance(operator, EdgeOpOverload)
        variant = operator.to_out_variant() if is_edge else to_out_variant(operator)[0]
    except RuntimeError:
        return None
    return str(variant.name())
