"""Symbolic sizes, and the guards that a trace puts on them."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from types import FrameType
from typing import Any

import torch
from torch.fx.experimental import _config

from fxwidgets.compat.patching import patched
from fxwidgets.compat.stacks import is_user_file

_SYMBOL = re.compile(r"\b[su]\d+\b")


@dataclass(frozen=True, slots=True)
class Formula:
    """A size or a condition, in terms of symbols such as ``s0``."""

    expression: Any

    @property
    def symbols(self) -> list[str]:
        return sorted(symbol.name for symbol in self.expression.free_symbols)

    @property
    def specialises(self) -> bool:
        """Whether it specialises a single symbol to a constant."""
        sides = self.expression.args if self.expression.is_Equality else ()
        return len(self.symbols) == 1 and any(side.is_number for side in sides)

    def value(self, sizes: Mapping[str, int]) -> int | None:
        """Its value, 0 or 1 for a condition; ``None`` if ``sizes`` do not decide it."""
        import sympy

        symbols = self.expression.free_symbols
        if any(symbol.name not in sizes for symbol in symbols):
            return None
        try:
            result = self.expression.xreplace(
                {symbol: sympy.Integer(sizes[symbol.name]) for symbol in symbols}
            )
            return int(result) if result.is_number else int(bool(result))
        except (TypeError, ZeroDivisionError):
            return None

    def text(self, names: Mapping[str, str]) -> str:
        """As Python would spell it, with names for its symbols: ``past+seq``."""
        import sympy

        expression = self.expression
        if expression.is_Symbol:
            return names.get(expression.name, "?")
        if expression.is_Relational:
            left, right = (Formula(side).text(names) for side in expression.args)
            return f"{left} {expression.rel_op} {right}"
        spelt = {
            symbol: sympy.Symbol(f"({name})" if {*name} & {*"+-"} else name)
            for symbol in expression.free_symbols
            if (name := names.get(symbol.name))
        }
        with sympy.evaluate(not expression.atoms(sympy.Function)):
            text = _SYMBOL.sub("?", str(expression.xreplace(spelt)))
        text = text.replace(" ", "")
        return text[1:-1] if re.fullmatch(r"\(.*\)", text) and _is_group(text) else text


def _is_group(text: str) -> bool:
    """Whether the first bracket of ``text`` closes only at its end."""
    return all(accumulate({"(": 1, ")": -1}.get(each, 0) for each in text[:-1]))


def formula_of(size: int | torch.SymInt, *, settled: bool) -> Formula | int:
    """A size's original expression, or if ``settled``, after later replacements."""
    if isinstance(size, int):
        return size
    expression = size.node.expr if settled else size.node._expr
    return int(expression) if expression.is_number else Formula(expression)


@contextmanager
def guards_reported(
    report: Callable[[Formula, dict[str, int], FrameType], None],
) -> Iterator[None]:
    """Call ``report(condition, example sizes, frame)`` as a trace adds each guard."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def wrap(log_guard: Callable[..., None]) -> Callable[..., None]:
        def logged(env: Any, prefix: str, guard: Any, *args: Any, **more: Any) -> None:
            known = env.backed_var_to_val
            symbols = guard.free_symbols
            if "suppressed" not in prefix and symbols:
                backed = symbols & known.keys()
                sizes = {s.name: int(known[s]) for s in backed if s.is_integer}
                report(Formula(guard), sizes, sys._getframe(1))
            log_guard(env, prefix, guard, *args, **more)

        return logged

    with patched(ShapeEnv, "_log_guard", wrap):
        yield


def size_oblivious() -> AbstractContextManager[Any]:
    """A context in which an example's sizes 0 and 1 are not specialised."""
    context: AbstractContextManager[Any] = _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    return context


def guard_origin(frame: FrameType) -> tuple[bool, bool]:
    """Whether the user's own code added a guard, and whether as a truth value.

    A guard that user code did not add comes from an operator's shape function.
    """
    called = _called_by_user(frame)
    is_direct = called is None or called.startswith(("__", "guard_", "_check"))
    return is_direct and called != "__torch_function__", called == "__bool__"


def _called_by_user(frame: FrameType) -> str | None:
    """What the user's code was calling; ``None`` if Dynamo was reading that code."""
    called = None
    while frame.f_back and not is_user_file(frame.f_code.co_filename):
        if frame.f_code.co_filename.endswith("symbolic_convert.py"):
            return None
        name = frame.f_code.co_name
        # len(x) reaches a tensor's __len__ through the active torch function modes.
        called = called if called == "__len__" else name
        frame = frame.f_back
    return called
