"""Code objects: those that a source compiles to, and those that are loaded."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from inspect import CO_OPTIMIZED
from types import CodeType, FunctionType, MethodType

_MAX_DEPTH = 8  # Of decorators, which may form a cycle.


@lru_cache(maxsize=64)
def compiled_functions(source: str) -> tuple[CodeType, ...]:
    """Every function in ``source``, outer ones first; none if it does not compile."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(source, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return ()
    return tuple(code for code in _nested(module) if code.co_flags & CO_OPTIMIZED)


def loaded_functions(
    values: Iterable[object], depth: int = 0
) -> Iterator[FunctionType]:
    """The functions among ``values``, in their classes, and behind their decorators."""
    for value in values if depth < _MAX_DEPTH else ():
        # isinstance would ask for __class__, which makes a lazy proxy import.
        kind, inner = type(value), list[object]()
        if kind is FunctionType:
            assert isinstance(value, FunctionType)
            yield value
            inner = [vars(value).get("__wrapped__")]
        elif kind in (MethodType, staticmethod, classmethod, property, cached_property):
            inner = [getattr(value, n, None) for n in ("__func__", "fget", "func")]
        elif issubclass(kind, type):
            inner = [v for v in vars(value).values() if not issubclass(type(v), type)]
        yield from loaded_functions(inner, depth + 1)


def line_range(code: CodeType) -> range:
    """The numbers of the code's lines, from its first decorator on."""
    first = code.co_firstlineno
    return range(first, max(end or first for _, end, _, _ in code.co_positions()) + 1)


def shifted(code: CodeType, lines: int) -> CodeType:
    """The code that the same text compiles to, ``lines`` further down its file."""
    constants = tuple(
        shifted(each, lines) if isinstance(each, CodeType) else each
        for each in code.co_consts
    )
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=constants)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)
