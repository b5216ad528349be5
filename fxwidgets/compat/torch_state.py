"""The global state that an export changes, and may not restore if interrupted."""

import builtins
import importlib
import logging
import math
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch.utils import _python_dispatch

_MODULES = (
    "torch.compiler",
    "torch.fx._symbolic_trace",
    "torch.fx.traceback",
    "torch.fx.experimental.proxy_tensor",
    "torch.utils._python_dispatch",
    "torch.utils._device",
    "torch.nn.functional",
    "torch.jit",
)
_CONFIGS = (
    "torch._dynamo.config",
    "torch._export.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch.fx.experimental._config",
)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_AUTOGRAD = torch._C.DispatchKey.AutogradCPU
_FLAGS = ("mkldnn", "cudnn", "nnpack")


class TorchState:
    """Patched functions, flags, modes and settings at one moment."""

    def __init__(self) -> None:
        import torch._dynamo  # It patches torch permanently when it is first imported.

        owners = [builtins, math, torch, torch.Tensor, torch.nn.Module, torch.Generator]
        owners += map(importlib.import_module, _MODULES)
        self._namespaces = [(owner, dict(vars(owner))) for owner in owners]
        configs = map(importlib.import_module, _CONFIGS)
        self._configs = [(config, config.get_config_copy()) for config in configs]
        values = [v for owner in (*owners, torch._guards) for v in vars(owner).values()]
        thread_locals = [v for v in values if issubclass(type(v), threading.local)]
        self._locals = [(local, dict(vars(local))) for local in thread_locals]
        self._sessions = _session_flags()
        self._kernels = [(op, op.py_kernels.copy()) for op in _known_operators()]
        self._flags = {n: getattr(torch._C, f"_get_{n}_enabled")() for n in _FLAGS}
        self._included_keys = torch._C._dispatch_tls_local_include_set()
        self._excluded_keys = torch._C._dispatch_tls_local_exclude_set()
        self._function_modes = torch.overrides._get_current_function_mode_stack()
        self._function_state = torch._C._get_torch_function_state()  # type: ignore[attr-defined]
        self._dispatch_modes = _python_dispatch._get_current_dispatch_mode_stack()
        self._grad = torch.is_grad_enabled()
        self._stance = torch._dynamo.eval_frame._stance
        self._warnings = warnings.filters, warnings.filters[:], warnings.showwarning
        self._streams = sys.stdout, sys.stderr
        self._tracer = sys.gettrace()
        self._logging = logging.root.manager.disable

    def restore(self) -> None:
        self._restore_modes()
        for owner, before in self._namespaces:
            _restore_namespace(owner, before)
        for config, settings in self._configs:
            now = config.get_config_copy()
            config.load_config({k: v for k, v in settings.items() if now[k] != v})
        for local, attributes in self._locals:
            vars(local).clear()
            vars(local).update(attributes)
        for operator, kernels in self._kernels:
            current = operator.py_kernels
            # A decomposition swaps this kernel, and others with it.
            if current.get(_COMPOSITE) is not kernels.get(_COMPOSITE) or (
                _AUTOGRAD in current and _AUTOGRAD not in kernels
            ):
                current.clear()
                current.update(kernels)
                operator._dispatch_cache.clear()
        for key in _session_flags() - self._sessions:
            torch._C._remove_obj_from_tls(key)
        for name, enabled in self._flags.items():
            getattr(torch._C, f"_set_{name}_enabled")(enabled)
        torch._C._set_grad_enabled(self._grad)
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        torch._dynamo.eval_frame._stance = self._stance
        warnings.filters, filters, warnings.showwarning = self._warnings
        warnings.filters[:] = filters  # type: ignore[index]
        sys.stdout, sys.stderr = self._streams
        sys.settrace(self._tracer)
        logging.disable(self._logging)
        self._restore_keys()  # Last, since pushing or popping a mode changes them.

    def _restore_modes(self) -> None:
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()
        for mode in self._function_modes:
            torch._C._push_on_torch_function_stack(mode)
        torch._C._set_torch_function_state(self._function_state)  # type: ignore[attr-defined]
        while torch._C._len_torch_dispatch_stack():
            torch._C._pop_torch_dispatch_stack(None)
        for mode in self._dispatch_modes:
            torch._C._push_on_torch_dispatch_stack(mode)
        while torch._ops._len_torch_dispatch_stack_pre_dispatch():
            torch._ops._pop_mode_from_pre_dispatch()

    def _restore_keys(self) -> None:
        included, excluded = self._included_keys, self._excluded_keys
        # The Python dispatcher is a thread-local pointer as well as a key. Left set, it
        # turns the key on again at the end of the next export.
        if included.has(torch._C.DispatchKey.PythonDispatcher):
            _make_permanent(torch._C._EnablePythonDispatcher)
        else:
            _make_permanent(torch._C._DisablePythonDispatcher)
        _make_permanent(lambda: torch._C._ForceDispatchKeyGuard(included, excluded))


def _make_permanent(new_guard: Callable[[], AbstractContextManager[Any]]) -> None:
    """Set thread-local state that Python can set only through a C++ RAII guard.

    A second guard saves the state that the first has set, and exits last.
    """
    with ExitStack() as later, new_guard():
        later.enter_context(new_guard())


def _known_operators() -> list[Any]:
    """The ATen operators that Python has asked for so far."""
    packets = vars(torch.ops.aten).values()
    return [
        value
        for packet in packets
        if isinstance(packet, torch._ops.OpOverloadPacket)
        for value in vars(packet).values()
        if isinstance(value, torch._ops.OpOverload)
    ]


def _session_flags() -> set[str]:
    """Which of "is compiling" and its like are set, where C++ keeps them by thread."""
    names = ("_IS_COMPILING", "_IS_EXPORTING", "_IS_NON_STRICT_TRACING")
    keys = (getattr(torch.compiler, name, None) for name in names)
    return {key for key in keys if key and torch._C._is_key_in_tls(key)}


def _restore_namespace(owner: Any, before: dict[str, Any]) -> None:
    now = vars(owner)
    for name, value in before.items():
        if now.get(name) is not value:
            setattr(owner, name, value)
    if isinstance(owner, type):  # A module gains names as its submodules are imported.
        for name in now.keys() - before.keys():
            delattr(owner, name)
