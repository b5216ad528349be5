"""What torch keeps of every export for the rest of the process: a megabyte or more."""

import linecache
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from torch.fx import graph_module
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxwidgets.compat.patching import patched

_GENERATED = "<eval_with_key>"

_sources: dict[str, weakref.ref[CodeType]] = {}


@contextmanager
def leftovers_dropped() -> Iterator[None]:
    """Have torch forget, after the block, what no program can need again."""
    with _shape_environments_released(), _dead_sources_dropped():
        yield


@contextmanager
def _shape_environments_released() -> Iterator[None]:
    made: weakref.WeakSet[ShapeEnv] = weakref.WeakSet()

    def noting(initialise: Callable[..., None]) -> Callable[..., None]:
        def initialise_and_note(env: ShapeEnv, *args: Any, **kwargs: Any) -> None:
            initialise(env, *args, **kwargs)
            made.add(env)

        return initialise_and_note

    try:
        with patched(ShapeEnv, "__init__", noting):
            yield
    finally:
        # Only a capture reads these. Their sizes point back at the environment from
        # C++, which makes a cycle that the collector cannot see.
        for env in made:
            if env.tracked_fakes:
                env.tracked_fakes.clear()
        # The methods are memoised on the class, so their keys hold every instance.
        for method in vars(ShapeEnv).values():
            if hasattr(method, "cache_clear"):
                method.cache_clear()


@contextmanager
def _dead_sources_dropped() -> Iterator[None]:
    """A graph's generated source stays for as long as a traceback can show it."""

    def noting(define: Callable[..., Any]) -> Callable[..., Any]:
        def define_and_note(*args: Any, **kwargs: Any) -> Any:
            forward = define(*args, **kwargs)
            if (code := forward.__code__).co_filename.startswith(_GENERATED):
                _sources[code.co_filename] = weakref.ref(code)
            return forward

        return define_and_note

    for name in [name for name, code in _sources.items() if code() is None]:
        graph_module._loader.eval_cache.pop(name, None)
        linecache.cache.pop(name, None)
        del _sources[name]
    with patched(graph_module, "_forward_from_src", noting):
        yield
