"""Which operators of the edge graph went to a delegate."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fxwidgets.compat.executorch_seams import TO_BACKEND, TO_EDGE, TO_EXECUTORCH
from fxwidgets.records.delegation import Delegation, PlacedOperator
from fxwidgets.records.graphs import GraphNode
from fxwidgets.records.passes import PassLog

if TYPE_CHECKING:
    from fxwidgets.compat.executorch_lowering import Partition

_EDGE_PREFIX = "edge."
_BACKEND_NAMES = {"XnnpackBackend": "XNNPACK"}


def delegation_of(
    partitions: Sequence["Partition"], passes: PassLog
) -> Delegation | None:
    """Of the last program in ``passes``; ``None`` if its lowering was not recorded.

    The operators are read from before the partitioning. Later passes rename those that
    are left behind, and add others.
    """
    names = [record.name for record in passes]
    start = max((at for at, name in enumerate(names) if name == TO_EDGE), default=None)
    later = () if start is None else range(start, len(names))
    index = next((at for at in later if names[at] in (TO_BACKEND, TO_EXECUTORCH)), None)
    if index is None:
        return None
    owners = {name: at for at, each in enumerate(partitions) for name in each.nodes}
    operators = (
        PlacedOperator(
            node=node.name,
            op=node.target.removeprefix(_EDGE_PREFIX).rpartition(".")[0],
            module=node.module,
            location=node.location,
            partition=owners.get(node.name),
        )
        for node in filter(_computes_tensors, passes[index].before.nodes)
    )
    backends = (backend_name(partition.backend) for partition in partitions)
    return Delegation(
        partitions=(*backends,), operators=(*operators,), pass_index=index
    )


def backend_name(identifier: str) -> str:
    """``XnnpackBackend`` as ``XNNPACK``, and ``VulkanBackend`` as ``Vulkan``."""
    return _BACKEND_NAMES.get(identifier) or identifier.removesuffix("Backend")


def _computes_tensors(node: GraphNode) -> bool:
    """Not arithmetic on sizes, an assertion or a ``getitem``, which cost nothing."""
    has_tensors = bool(node.shape) and not node.shape.startswith("Sym[")
    return node.target.startswith(_EDGE_PREFIX) and has_tensors
