"""An exported program's dynamic input sizes, in the terms that a ``Dim`` has.

Torch refuses a named ``Dim`` unless its range proves every guard on that size alone.
The same test is made here, so that finding the ``Dim``s needs no second export.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from fxwidgets.compat.symbols import Formula

MAX_STEP = 4096


@dataclass(frozen=True)
class SizeRange:
    """The bounds of a size. ``None`` means that torch checks none at that end."""

    min: int | None = None
    max: int | None = None


@dataclass(frozen=True)
class InputSize:
    """One dynamic size among a program's inputs.

    Attributes:
        key: The same for sizes that the program takes to be equal.
        root: If a named ``Dim`` can state it, as ``factor * root + offset``, a key for
            that root. ``range`` is then the root's.
    """

    key: str
    range: SizeRange
    root: str | None = None
    factor: int = 1
    offset: int = 0

    @property
    def is_free(self) -> bool:
        """Whether it is a symbol, and not a formula in other sizes."""
        return self.key.isidentifier()


def input_sizes(
    program: ExportedProgram, shapes: Sequence[Sequence[int] | None]
) -> dict[tuple[int, int], InputSize]:
    """Each dynamic size, by the position of its tensor among the leaves and its axis.

    Args:
        shapes: Of the example's leaves, with ``None`` for what is no tensor. If the
            program was exported from other inputs, nothing is returned.
    """
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    values = [
        node.meta.get("val")
        for node, spec in zip(nodes, specs, strict=True)
        if spec.kind == InputKind.USER_INPUT
    ]
    if [*map(_example_shape, values)] != [*shapes]:
        return {}
    sizes = {
        (position, axis): size.node
        for position, value in enumerate(values)
        for axis, size in enumerate(getattr(value, "shape", ()))
        if isinstance(size, torch.SymInt) and not size.node.expr.is_number
    }
    if not sizes:
        return {}
    env = next(iter(sizes.values())).shape_env
    reader = _ConstraintReader(program, env, {node.expr for node in sizes.values()})
    return {place: reader.sizes[node.expr] for place, node in sizes.items()}


def _example_shape(value: Any) -> list[int] | None:
    if not isinstance(value, torch.Tensor):
        return None
    return [n if isinstance(n, int) else n.node.hint for n in value.shape]


class _ConstraintReader:
    def __init__(self, program: ExportedProgram, env: Any, sizes: set[Any]) -> None:
        self._env, self._ranges = env, program.range_constraints
        self._guards: dict[Any, set[Any]] = defaultdict(set)
        # ONNX's exporter defers its guards to runtime assertions.
        deferred = env.deferred_runtime_asserts.get(None, ())
        self._all_guards = {guard.expr for guard in (*env.guards, *deferred)}
        for guard in self._all_guards:
            if env._maybe_evaluate_static(guard, axioms=()) is None:
                simple = env.simplify(guard)
                self._guards[frozenset(simple.free_symbols)].add(simple)
        self.sizes = {size: InputSize(str(size), self._bounds(size)) for size in sizes}
        for symbol in filter(lambda size: size.is_Symbol, sizes):
            own = [size for size in sizes if size.free_symbols == {symbol}]
            self.sizes.update(self._as_dims(symbol, own))

    def _range(self, size: Any) -> tuple[int, int | None]:
        known = self._ranges.get(size) or self._env.bound_sympy(size)
        is_bounded = known.upper < 1 << 62
        return int(max(known.lower, 0)), int(known.upper) if is_bounded else None

    def _bounds(self, size: Any) -> SizeRange:
        low, high = self._range(size) if size.is_Symbol else (0, None)
        return SizeRange(low if low > 2 else None, high)

    def _as_dims(self, symbol: Any, own: list[Any]) -> Iterator[tuple[Any, InputSize]]:
        """The sizes that follow from ``symbol`` alone, if one ``Dim`` can state all."""
        import sympy

        if not all(map(_is_increasing_and_linear, own)):
            return
        guards = self._guards[frozenset([symbol])]
        example = int(self._env.backed_var_to_val[symbol])
        step = _step(symbol, example, guards)
        # With no multiple, the smallest of the sizes is the root, as in `seq + 1`.
        shifts = [size - symbol for size in own if (size - symbol).is_number]
        start = example % step if step > 1 else -int(min(shifts))
        root = sympy.Symbol("root", integer=True, positive=True)
        low, high = self._range(symbol)
        low = max(0, -((start - low) // step))
        high = None if high is None else (high - start) // step
        if (example - start) // step < 2 or (high is not None and high <= max(low, 2)):
            return  # Torch would specialise the root.
        on_root = [guard.xreplace({symbol: step * root + start}) for guard in guards]
        if not all(self._is_proved(guard, root, low, high) for guard in on_root):
            return
        if low < 2 and not all(
            guard.xreplace({root: sympy.S.One}) for guard in on_root
        ):
            low = 2  # The proofs assume it, as torch's do.
        # ONNX's exporter assumes nothing of sizes 0 and 1, and would fix the axis.
        alone = [guard for guard in self._all_guards if guard.free_symbols == {symbol}]
        needs_min = not all(_holds(guard, symbol, start) for guard in alone)
        low = max(low, int(needs_min))
        linear = {
            s: sympy.expand(s.xreplace({symbol: step * root + start})) for s in own
        }
        is_plain = step == 1 and all(s.subs(root, 0) >= 0 for s in linear.values())
        bounds = SizeRange(
            None if is_plain and low <= 2 and not needs_min else low or None, high
        )
        for size, each in linear.items():
            factor, offset = int(each.coeff(root)), int(each.subs(root, 0))
            yield size, InputSize(str(size), bounds, symbol.name, factor, offset)

    def _is_proved(self, guard: Any, root: Any, low: int, high: int | None) -> bool:
        from torch.utils._sympy.numbers import int_oo
        from torch.utils._sympy.value_ranges import ValueRanges

        bounds = ValueRanges(max(low, 2), int_oo if high is None else high)
        known = ((root, bounds),)
        return bool(
            self._env._maybe_evaluate_static(guard, axioms=(), var_to_range=known)
        )


def _holds(guard: Any, symbol: Any, size: int) -> bool:
    return Formula(guard).value({symbol.name: size}) != 0


def _is_increasing_and_linear(size: Any) -> bool:
    factor, rest = size.as_coeff_Add()[1].as_coeff_Mul()
    return bool(rest.is_Symbol and factor.is_Integer and factor > 0)


def _step(symbol: Any, example: int, guards: set[Any]) -> int:
    """The distance from the example to the next size that the equalities allow."""
    import sympy

    equalities = [guard for guard in guards if guard.is_Equality]
    calls = {call for guard in equalities for call in guard.atoms(sympy.Function)}
    period = math.prod(int(c.args[-1]) for c in calls if c.args[-1].is_Integer)
    for step in range(1, min(abs(period), MAX_STEP) + 1):
        size = {symbol: sympy.Integer(example + step)}
        if period % step == 0 and all(guard.xreplace(size) for guard in equalities):
            return step
    return 1
