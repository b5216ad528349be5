"""Private APIs of torch's graph capture, both non-strict tracing and Dynamo."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib import import_module
from types import FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental import proxy_tensor

from fxwidgets.compat.patching import patch, patch_scope, patched
from fxwidgets.compat.stacks import is_user_file

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")

FORGET_RECURRENT_KERNELS = f"""\
# Otherwise a process can export an RNN with a dynamic length only once.
for name in {_RECURRENT}:
    getattr(torch.ops.aten, name).input._dispatch_cache.clear()"""


def exports_a_pattern(caller: FrameType) -> bool:
    """Whether a library calls ``torch.export`` on a module of its own, to match it."""
    name: str = caller.f_globals.get("__name__", "")
    return name.startswith(("executorch.backends.", "executorch.exir.", "torchao."))


def dynamo_frames(error: BaseException | None = None) -> list[tuple[str, int]]:
    """The (file, line) pairs that Dynamo is tracing, or was when it raised ``error``.

    It interprets the user's code, so Python's own stack has none of them.
    """
    if error is None:
        stack = torch._guards.TracingContext.extract_stack()
    else:
        stack = getattr(error, "real_stack", None) or traceback.StackSummary()
    return [(frame.filename, frame.lineno or 0) for frame in stack]


@contextmanager
def helper_lines_kept() -> Iterator[None]:
    """Keep the frames of helpers in nodes' stack traces, not only ``forward``'s."""

    def wrap(select: Callable[..., Any]) -> Callable[..., Any]:
        def with_helpers(tracer: Any, stack: traceback.StackSummary) -> Any:
            kept = select(tracer, stack)
            calls = (i for i, frame in enumerate(stack) if frame.name == "_call_impl")
            inside = stack[next(calls, len(stack)) :]
            frames = [frame for frame in inside if is_user_file(frame.filename)]
            return traceback.StackSummary.from_list(frames) if frames else kept

        return with_helpers

    with patched(torch.fx.proxy.TracerBase, "_filter_traceback_frames", wrap):
        yield


def node_of(tensor: torch.Tensor) -> torch.fx.Node | None:
    """The graph node of ``tensor`` in the non-strict export that is running."""
    mode = proxy_tensor.get_proxy_mode()
    slot = mode and proxy_tensor.get_proxy_slot(tensor, mode.tracer, None)
    return slot.proxy.node if slot else None


def captures_wrapped(
    around: Callable[[Callable[[], Any]], Any],
) -> AbstractContextManager[None]:
    """Run each capture as ``around(capture)``, inside ``torch.export.export``.

    So what ``around`` raises gets torch's own additions to the message.
    """

    def wrap(capture: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: around(partial(capture, *args, **kwargs))

    return patched(import_module("torch.export._trace"), "_export", wrap)


def module_stack_depth() -> int:
    """How many calls of modules the running non-strict export is inside."""
    return len(_module_stack())


def resume_after_error(depth: int) -> None:
    """Clear what an error has left in the tracer, back to a ``module_stack_depth``.

    That is the calls that it ended, and the unbacked symbols of its operator.
    """
    stack = _module_stack()
    while len(stack) > depth:
        stack.popitem()
    mode = torch._guards.detect_fake_mode()
    if mode and mode.shape_env:
        mode.shape_env.pending_fresh_unbacked_symbols.clear()


def _module_stack() -> dict[str, Any]:
    mode = proxy_tensor.get_proxy_mode()
    return getattr(mode and mode.tracer, "module_stack", {})


def unfinished_call(error: BaseException) -> str | None:
    """The module whose error the model caught, if that made the tracer fail later."""
    key = re.compile(r"Unexpected key _export_root\.(\S+?)(@\d+)?, expected ")
    found = isinstance(error, AssertionError) and key.match(str(error))
    return found[1] if found else None


def forget_recurrent_kernels() -> None:
    """Clear dispatch caches, or a dynamic-length RNN exports to ONNX only once."""
    for name in _RECURRENT:
        getattr(torch.ops.aten, name).input._dispatch_cache.clear()


def without_fake_mode() -> AbstractContextManager[Any]:
    return unset_fake_temporarily()


def static_fake_mode() -> Any:
    """A mode with no ``ShapeEnv``, whose tensors have only constant sizes."""
    return FakeTensorMode(allow_non_fake_inputs=True)


@contextmanager
def as_if_exported(*, only_compiled: bool = False) -> Iterator[None]:
    """Set ``torch.compiler.is_compiling()`` and ``is_exporting()`` for eager code."""
    compiler: Any = torch.compiler
    with patch_scope(), ExitStack() as stack:
        if hasattr(compiler, "_session_flags"):  # Newer releases keep them by thread.
            exporting = [] if only_compiled else [compiler._IS_EXPORTING]
            flags = compiler._session_flags(compiler._IS_COMPILING, *exporting)
            stack.enter_context(flags)
        else:
            patch(compiler, "_is_compiling_flag", lambda _: True)
            patch(compiler, "_is_exporting_flag", lambda _: not only_compiled)
        yield


def script_log_silenced() -> AbstractContextManager[None]:
    """Stop TorchScript's exporter printing the whole graph from C++ when it fails."""
    return patched(torch._C, "_jit_onnx_log", lambda _: lambda *args: None)
