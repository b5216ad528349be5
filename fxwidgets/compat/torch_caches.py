"""Freeing the megabyte or more that torch keeps of every export until exit."""

import linecache
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from torch.fx import graph_module
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxwidgets.compat.patching import patch, patch_scope

_GENERATED = "<eval_with_key>"

_sources: dict[str, weakref.ref[CodeType]] = {}


@contextmanager
def export_caches_freed() -> Iterator[None]:
    """Free, after the block, what torch has cached and no program can need again."""
    environments: weakref.WeakSet[ShapeEnv] = weakref.WeakSet()

    def tracked(initialise: Callable[..., None]) -> Callable[..., None]:
        def initialise_and_track(env: ShapeEnv, *args: Any, **kwargs: Any) -> None:
            initialise(env, *args, **kwargs)
            environments.add(env)

        return initialise_and_track

    # A graph's generated source stays for as long as a traceback can show it.
    for name in [name for name, code in _sources.items() if code() is None]:
        graph_module._loader.eval_cache.pop(name, None)
        linecache.cache.pop(name, None)
        del _sources[name]
    try:
        with patch_scope():
            patch(ShapeEnv, "__init__", tracked)
            patch(graph_module, "_forward_from_src", _source_tracked)
            yield
    finally:
        # Only a capture reads these. Their sizes point back at the environment from
        # C++, which makes a cycle that the collector cannot see.
        for env in environments:
            if env.tracked_fakes:
                env.tracked_fakes.clear()
        # The methods are memoised on the class, so their keys hold every instance.
        for method in vars(ShapeEnv).values():
            if hasattr(method, "cache_clear"):
                method.cache_clear()


def _source_tracked(define: Callable[..., Any]) -> Callable[..., Any]:
    def define_and_track(*args: Any, **kwargs: Any) -> Any:
        forward = define(*args, **kwargs)
        if (code := forward.__code__).co_filename.startswith(_GENERATED):
            _sources[code.co_filename] = weakref.ref(code)
        return forward

    return define_and_track
