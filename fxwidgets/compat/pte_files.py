"""What a ``.pte`` file says beyond its ``MethodPlan``."""

from dataclasses import astuple
from typing import Any

from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary

from fxwidgets.compat.executorch_runtime import METHOD, MethodPlan


class PteContents:
    """A file's method ``forward``.

    Attributes:
        in_spec, out_spec: The serialised pytree of its arguments, and of its result.
        constants: The value of each input that is no tensor, by its position.
        has_external_data: Whether some of its tensors are in a ``.ptd`` file.
    """

    def __init__(self, data: bytes) -> None:
        program = deserialize_pte_binary(data).program
        self.plan = MethodPlan(program)
        method = next(each for each in program.execution_plan if each.name == METHOD)
        containers, values = method.container_meta_type, [v.val for v in method.values]
        self.in_spec: str = containers.encoded_inp_str
        self.out_spec: str = containers.encoded_out_str
        self.constants: dict[int, Any] = {
            position: next(iter(astuple(values[at])), None)
            for position, at in enumerate(method.inputs)
            if not isinstance(values[at], schema.Tensor)
        }
        infos = (getattr(value, "extra_tensor_info", None) for value in values)
        external = schema.TensorDataLocation.EXTERNAL
        self.has_external_data = any(i and i.location == external for i in infos)
