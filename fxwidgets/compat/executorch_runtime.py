"""A ``.pte`` file's description of its method, and running that in this process."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import executorch.kernels.quantized  # noqa: F401 (It registers them.)
import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type
from executorch.runtime import Runtime
from torch.utils import _pytree as pytree

METHOD = "forward"

_LOG_PREFIX = re.compile(r"^\[[\w.]+:\d+\] ")
_BOILERPLATE = re.compile(
    r"cpuinfo|\] (arg \d+ with type id|dtype: \d+ \| dim order|\d+,$|\]$)"
    r"|Missing operator: |See logs for details|Check failed \(check_\w+\(.*\): $"
)


class ExecuTorchError(RuntimeError):
    """The runtime failed. Its own exceptions have only a code, so this has its log."""


@dataclass(frozen=True)
class TensorInput:
    """A tensor that the method takes. If it is dynamic, ``sizes`` are the largest."""

    dtype: torch.dtype
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    is_dynamic: bool


class MethodPlan:
    """What a program says of its ``forward``.

    Args:
        out_spec: How its outputs are nested. The program's own record of that drops
            the children of some classes, such as a cache.

    Attributes:
        inputs: One for each leaf of the arguments; ``None`` where that is no tensor.
        leading: It returns what it has written to before the model's own outputs. For
            each, this has the position of that input, or ``None`` for a parameter.
        backends: Of its delegates.
    """

    def __init__(self, program: Any, out_spec: Any = None) -> None:
        plans = {plan.name: plan for plan in program.execution_plan}
        if METHOD not in plans:
            raise ValueError(
                f"The program has no method {METHOD!r}, only {', '.join(plans)}."
            )
        plan = plans[METHOD]
        containers = plan.container_meta_type
        self.inputs = [_tensor_input(plan.values[at].val) for at in plan.inputs]
        recorded = containers.encoded_out_str.count('"type": null')
        own_outputs = out_spec.num_leaves if out_spec else recorded
        leading = plan.outputs[: len(plan.outputs) - own_outputs]
        if out_spec is None:
            leading = [*takewhile(plan.inputs.__contains__, leading)]
        self.leading = [
            plan.inputs.index(a) if a in plan.inputs else None for a in leading
        ]
        self.backends = [delegate.id for delegate in plan.delegates]
        self._in_spec = _loaded_spec(containers.encoded_inp_str)
        self._out_spec = out_spec or _loaded_spec(containers.encoded_out_str)

    @staticmethod
    def read(data: bytes) -> "MethodPlan":
        return MethodPlan(deserialize_pte_binary(data).program)

    def flattened(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The arguments' leaves, in the order of the example's dictionaries."""
        if self._in_spec is not None:
            with suppress(ValueError):  # The same leaves may be nested in another way.
                return list(self._in_spec.flatten_up_to((tuple(args), kwargs)))
        return list(pytree.tree_leaves((args, kwargs)))

    def nested(self, outputs: Sequence[Any]) -> Any:
        """The model's outputs in its classes, if this process knows those."""
        if self._out_spec is None or self._out_spec.num_leaves != len(outputs):
            return [*outputs]
        return pytree.tree_unflatten(outputs, self._out_spec)


def _tensor_input(value: Any) -> TensorInput | None:
    if not isinstance(value, schema.Tensor):
        return None
    is_dynamic = value.shape_dynamism != schema.TensorShapeDynamism.STATIC
    dtype = get_scalar_type(value.scalar_type)
    return TensorInput(dtype, (*value.sizes,), (*value.dim_order,), is_dynamic)


def _loaded_spec(text: str) -> Any:
    try:
        return pytree.treespec_loads(text)
    except Exception:  # It names a class that is not registered here.
        return None


class LoadedMethod:
    """``forward`` in the runtime, with the memory that holds its state.

    Raises:
        ExecuTorchError: If it cannot be loaded or run.
    """

    def __init__(self, data: bytes, data_path: str | None = None) -> None:
        with _log_captured():
            self._program = Runtime.get().load_program(data, data_path=data_path)
            self._method = self._program.load_method(METHOD)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with _log_captured():
            return list(self._method.execute(inputs))


def runtime_kernels() -> set[str]:
    return set(Runtime.get().operator_registry.operator_names)


@contextmanager
def _log_captured() -> Iterator[None]:
    """The bindings send the C++ log to ``sys.stderr``."""
    with redirect_stderr(io.StringIO()) as printed:
        try:
            yield
        except RuntimeError as error:
            lines = printed.getvalue().splitlines()
            log = (_LOG_PREFIX.sub("", s) for s in lines if not _BOILERPLATE.search(s))
            message = "\n".join([*dict.fromkeys(log), str(error)])
            raise ExecuTorchError(message) from None
