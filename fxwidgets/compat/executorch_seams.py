"""The functions to wrap to observe ExecuTorch's passes. This imports none of it."""

import sys
from typing import Any

from fxwidgets.compat.pass_seams import Seam, SeamKind

EDGE = "ExecuTorch edge"
PARTITIONING = "ExecuTorch partitioning"
PLANNING = "ExecuTorch memory planning"

TO_EDGE = "_generate_edge_program"
TO_BACKEND = "EdgeProgramManager.to_backend"
TO_EXECUTORCH = "EdgeProgramManager.to_executorch"

_PROGRAM = "executorch.exir.program._program"
_EARLIER = ("torch.export", "decomposition", EDGE, PARTITIONING)

SEAMS = (
    Seam(_PROGRAM, TO_EDGE, EDGE, follows=_EARLIER),
    Seam(_PROGRAM, "EdgeProgramManager.transform", EDGE, follows=_EARLIER),
    # A back end runs dozens of passes on a copy of each partition.
    Seam(_PROGRAM, TO_BACKEND, PARTITIONING, follows=_EARLIER, hides_nested=True),
    Seam(_PROGRAM, TO_EXECUTORCH, PLANNING, follows=_EARLIER),
    *(
        Seam(_PROGRAM, name, EDGE, follows=_EARLIER)
        for name in (
            "remove_unused_parameters_pass",
            "lift_constant_tensor_pass",
            "unsafe_remove_auto_functionalized_pass",
            "insert_write_back_for_buffers_pass",
            "dead_code_elimination_pass",
        )
    ),
    Seam(
        "executorch.exir.passes", "MemoryPlanningPass.run", PLANNING, hides_nested=True
    ),
    Seam(
        "torch.fx.passes.infra.pass_base",
        "PassBase.__call__",
        EDGE,
        SeamKind.PASS_OBJECT,
        hides_nested=True,
        within=(EDGE, PLANNING),
    ),
)


def is_program_manager(value: object) -> bool:
    """Whether it is what ``to_executorch`` returns."""
    return _is_a(value, "ExecutorchProgramManager")


def managed_graph(value: Any) -> Any:
    """The graph module of ``forward``, if ``value`` is a manager that has one."""
    is_manager = is_program_manager(value) or _is_a(value, "EdgeProgramManager")
    if is_manager and "forward" in value.methods:
        return value.exported_program().graph_module
    return None


def _is_a(value: object, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(_PROGRAM), name, ()))
