"""Where torch can unwind from an exception, and where one would kill the process."""

from types import FrameType

# Functions that torch calls once for each node or instruction, in every pipeline.
_STEPS = frozenset({"run_node", "create_node", "step", "node_copy", "_call_impl"})
# What torch's C++ calls to ask a fake tensor for its device, or to compare sizes.
_CALLED_BACK = (
    "torch._compile",
    "torch._library.simple_registry",
    "torch._ops",
    "torch._subclasses.",
    "torch.fx.experimental.sym_node",
    "torch.utils._stats",
)


def is_step(frame: FrameType) -> bool:
    """Whether torch expects an exception from a call of this function."""
    return frame.f_code.co_name in _STEPS


def may_abort(frame: FrameType | None) -> bool:
    """Whether an exception here may reach C++ that is ``noexcept``.

    Such code only queries devices and sizes, so it never calls one of ``_STEPS``.
    """
    while frame is not None and not is_step(frame):
        module = frame.f_globals.get("__name__") or ""
        is_dispatch = frame.f_code.co_name == "__torch_dispatch__"
        if is_dispatch or module.startswith(_CALLED_BACK):
            return True
        frame = frame.f_back
    return False
