"""Private APIs of tensors and operators."""

from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

GRADIENT_HOOKS = "_backward_hooks"


def storage_key(tensor: torch.Tensor) -> int | None:
    """Equal for tensors that share memory; ``None`` if it has no single storage."""
    try:
        return int(torch._C._storage_id(tensor))  # type: ignore[attr-defined]
    except RuntimeError:
        return None


def dense_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The tensors whose storages hold its data: itself, unless it has parts."""
    if is_traceable_wrapper_subclass(tensor) and tensor.layout == torch.strided:
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        return tuple(p for t in inner if torch.is_tensor(t) for p in dense_parts(t))
    match tensor.layout:
        case torch.sparse_coo:
            return tensor._values(), tensor._indices()
        case torch.sparse_csr | torch.sparse_bsr:
            return tensor.values(), tensor.crow_indices(), tensor.col_indices()
        case torch.sparse_csc | torch.sparse_bsc:
            return tensor.values(), tensor.ccol_indices(), tensor.row_indices()
        case torch.jagged:
            return (tensor._values,)  # type: ignore[return-value]
    return (tensor,)


def owns_memory(tensor: torch.Tensor) -> bool:
    """False for a subclass that only wraps other tensors, and has a dummy storage."""
    try:
        tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return False
    return True


def rebind(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """``tensor.data = data``, even once ``swap_tensors`` has changed its backend."""
    try:
        tensor.data = data
    except RuntimeError:
        torch._C._swap_tensor_impl(tensor, data.detach())


def version(tensor: torch.Tensor) -> int | None:
    """The counter that in-place operators increment; ``None`` for inference tensors."""
    try:
        return tensor._version
    except RuntimeError:
        return None


def written_arguments(operator: Any) -> list[tuple[int, str]] | None:
    """The (position, name) of each argument that a ``torch.ops`` operator writes to.

    ``None`` if ``operator`` is some other callable.
    """
    if isinstance(operator, torch._ops.OpOverloadPacket):
        overloads = [getattr(operator, name) for name in operator.overloads()]
        return [*{item for o in overloads for item in written_arguments(o) or ()}]
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    return [
        (position, argument.name)
        for position, argument in enumerate(operator._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]


def functions_unobserved() -> Any:
    """A context in which no ``TorchFunctionMode`` or subclass sees what is called."""
    return torch._C.DisableTorchFunction()


def mps_generator() -> torch.Generator:
    return torch.mps._get_default_mps_generator()


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def handles_operators(tensor: torch.Tensor) -> bool:
    """Whether its class has its own ``__torch_dispatch__``, and it is not a fake."""
    is_own = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return is_own and not isinstance(tensor, torch._subclasses.FakeTensor)
