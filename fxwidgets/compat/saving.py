"""What would stop a program from being saved and loaded, found with no weights."""

import pickle
from collections import namedtuple
from collections.abc import Iterator
from typing import Any

from torch._export.serde.serialize import GraphModuleSerializer
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

# Serialising a graph takes about a tenth as long as exporting it. So a large one is
# serialised only if it has an operator besides these, which torch always saves.
_ALWAYS_SERIALISED_NODES = 200
_SAVABLE = ("aten.", "<built-in function", "wrap_with_")
_BUILT_IN = ("builtins", "collections", "torch")


def pytree_classes(program: ExportedProgram) -> dict[type, Exception | None]:
    """The classes of its inputs and outputs that torch does not register itself.

    Each has the error that saving it raises, if any.
    """
    classes: dict[type, Exception | None] = {}
    for spec, is_input in (
        (program.call_spec.in_spec, True),
        (program.call_spec.out_spec, False),
    ):
        for node in _nodes(spec):
            cls = node.context if node.type is namedtuple else node.type
            package = cls.__module__.partition(".")[0]
            if package not in _BUILT_IN or node.type is namedtuple:
                classes[cls] = classes.get(cls) or _error(node, cls, is_input=is_input)
    return classes


def custom_operators(program: ExportedProgram) -> list[str]:
    """The operators in its graph that were made with ``torch.library.custom_op``."""
    names = {
        node.target.name()
        for node in program.graph.nodes
        if isinstance(node.target, OpOverload)
    }
    return sorted(
        name for name in names if name in OPDEFS and not name.startswith("aten::")
    )


def graph_error(program: ExportedProgram) -> Exception | None:
    """What serialising the graph raises, if anything."""
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    targets = {node.target for node in calls}
    is_plain = all(str(target).startswith(_SAVABLE) for target in targets)
    if is_plain and len(calls) > _ALWAYS_SERIALISED_NODES:
        return None
    try:
        GraphModuleSerializer(program.graph_signature, []).serialize(
            program.graph_module
        )
    except Exception as error:
        return error
    return None


def _nodes(spec: Any) -> Iterator[Any]:
    if spec is not None and not spec.is_leaf():
        yield spec
        for child in spec.children():
            yield from _nodes(child)


def _error(node: Any, cls: type, *, is_input: bool) -> Exception | None:
    leaves: list[Any] = [pytree.treespec_leaf()] * node.num_children
    try:
        pytree.treespec_dumps(pytree.TreeSpec(node.type, node.context, leaves))
        if is_input:
            pickle.dumps(cls)  # The file holds the example inputs.
    except Exception as error:
        return error
    return None
