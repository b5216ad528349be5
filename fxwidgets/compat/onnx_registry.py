"""Caching the signatures of torchlib's ONNX translations between exports.

Every export builds its registry anew, and parses the source and the annotations of some
500 functions for it. That is half of the time of a small export, and a search makes
dozens. The registry is still built each time, so it sees operators added since.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from onnxscript.values import TracedOnnxFunction
from torch.onnx._internal.exporter import _registration, _schemas

from fxwidgets.compat.patching import patch, patch_scope, patched


@contextmanager
def signatures_remembered() -> Iterator[None]:
    """Have exports in the block parse each torchlib function once per process."""
    with patched(_registration.ONNXRegistry, "from_torchlib", _with_caches):
        yield


def _with_caches(build: Callable[..., Any]) -> Any:
    def cached_build(*args: Any, **kwargs: Any) -> Any:
        with patch_scope():
            # A release that reads its functions in another way is only slower.
            with suppress(AttributeError):
                patch(TracedOnnxFunction, "function_ir", _memoised_property)
                patch(_schemas, "op_signature_from_function", _memoised)
            return build(*args, **kwargs)

    return staticmethod(cached_build)


@cache
def _memoised(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same memo for a function, however often it is patched in."""
    return cache(function)


def _memoised_property(attribute: Any) -> property:
    return property(_memoised(attribute.fget))
