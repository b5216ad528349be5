"""Symbolic sizes, and the guards that a trace puts on them."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from types import CodeType, FrameType
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config, symbolic_shapes
from torch.utils._sympy.printers import PythonPrinter

from fxwidgets.compat.patching import patched
from fxwidgets.compat.stacks import is_user_file

_SYMBOL = re.compile(r"\b[su]\d+\b")
_NAMESPACE = {**symbolic_shapes.SYMPY_INTERP}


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

    @property
    def constants(self) -> list[int]:
        return sorted(abs(int(each)) for each in self.expression.atoms(sympy.Integer))

    @property
    def margins(self) -> list["Formula"]:
        """For each comparison in it, the left side minus the right."""
        comparisons = self.expression.atoms(sympy.core.relational.Relational)
        sides = (each.args for each in comparisons)
        return [Formula(a - b) for a, b in sides if isinstance(a, sympy.Expr)]

    def value(self, sizes: Mapping[str, int]) -> int | None:
        """Its value, 0 or 1 for a condition; ``None`` if ``sizes`` do not decide it."""
        try:
            return int(eval(_compiled(self.expression), _NAMESPACE, sizes))
        except (NameError, ArithmeticError, ValueError):
            return None

    def text(self, names: Mapping[str, str]) -> str:
        """As Python would spell it, with names for its symbols: ``past+seq``."""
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


@lru_cache(maxsize=4096)
def _compiled(expression: Any) -> CodeType:
    """The Python that torch writes for a guard, which is far faster than sympy."""
    return compile(PythonPrinter().doprint(expression), "<guard>", "eval")


def _is_group(text: str) -> bool:
    """Whether the first bracket of ``text`` closes only at its end."""
    return all(accumulate({"(": 1, ")": -1}.get(each, 0) for each in text[:-1]))


def formula_of(size: int | torch.SymInt, *, settled: bool) -> Formula | int:
    """A size's original expression, or if ``settled``, after later replacements."""
    if isinstance(size, int):
        return size
    expression = size.node.expr if settled else size.node._expr
    return int(expression) if expression.is_number else Formula(expression)


def is_backed(size: int | torch.SymInt) -> bool:
    """Whether a size is symbolic, and follows from the sizes of the inputs alone."""
    return isinstance(size, torch.SymInt) and size.node.has_hint()


def input_symbols(program: torch.export.ExportedProgram) -> list[dict[int, str]]:
    """For each input tensor, the symbol that was made for each dynamic axis."""
    given = program.graph_signature.user_inputs
    nodes = (n for n in program.graph.find_nodes(op="placeholder") if n.name in given)
    values: list[Any] = [node.meta.get("val") for node in nodes]
    tensors: list[Any] = [v for v in values if isinstance(v, torch.Tensor)]
    return [
        {
            axis: size.node._expr.name
            for axis, size in enumerate(() if value.is_nested else value.shape)
            if isinstance(size, torch.SymInt) and size.node._expr.is_Symbol
        }
        for value in tensors
    ]


class SymbolicTensors:
    """Makes fake tensors with symbolic sizes, on which a model runs under ``mode``."""

    def __init__(self, *, keeps_values: bool) -> None:
        env = symbolic_shapes.ShapeEnv(duck_shape=False)
        settings: Any = torch._functorch.config
        with settings.patch(fake_tensor_propagate_real_tensors=keeps_values):
            self.mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)
        self._count = 0

    def like(self, tensor: torch.Tensor, axes: Collection[int]) -> torch.Tensor:
        kinds = symbolic_shapes.DimDynamic
        sizes = [
            kinds.DYNAMIC if a in axes else kinds.STATIC for a in range(tensor.dim())
        ]
        context: Any = symbolic_shapes.StatelessSymbolicContext(sizes)
        self._count += 1
        source = ConstantSource(f"input{self._count}")
        return self.mode.from_tensor(tensor, source=source, symbolic_context=context)


@contextmanager
def guards_reported(
    report: Callable[[Formula, dict[str, int], FrameType], None],
) -> Iterator[None]:
    """Call ``report(condition, example sizes, frame)`` as a trace adds each guard."""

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

    with patched(symbolic_shapes.ShapeEnv, "_log_guard", wrap):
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
    """What the user's code was calling; ``None`` if Dynamo does the call itself."""
    called = None
    while frame.f_back and not is_user_file(frame.f_code.co_filename):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if file.endswith("symbolic_convert.py"):
            return "__bool__" if "generic_jump" in frame.f_code.co_qualname else None
        if name == "run_node" and "_dynamo" in file:
            return called  # Dynamo is running an operator on fake tensors.
        # len(x) reaches a tensor's __len__ through the active torch function modes.
        called = called if called == "__len__" else name
        frame = frame.f_back
    return called
