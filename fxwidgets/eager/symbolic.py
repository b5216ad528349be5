"""The symbolic shapes and output nodes of each module call in a non-strict export."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from fxwidgets.compat.capture import node_of
from fxwidgets.compat.symbols import Formula, formula_of
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.calls import TensorSummary, named_arguments, named_tensors
from fxwidgets.eager.dimensions import Axis
from fxwidgets.eager.observing import Around, Forward
from fxwidgets.values.inputs import InputSet

TensorKey = tuple[str, int, str, str]
"""A module's path, which of its calls, ``in`` or ``out``, and a tensor's name."""


class SymbolicLog:
    """Keeps the sizes that an export gives each module's tensors, while it traces.

    Attributes:
        nodes: The graph node of each output.
        shapes: The sizes of each tensor, in the order in which they were seen.
    """

    def __init__(self) -> None:
        self.nodes: dict[TensorKey, torch.fx.Node] = {}
        self.shapes: dict[TensorKey, torch.Size] = {}
        self._counts: Counter[str] = Counter()
        self._depth = 0
        self._earlier_symbols: dict[str, Axis] = {}

    def around(
        self,
        path: str,
        forward: Forward,
        arguments: InputSet,
        inner: Around | None = None,
    ) -> Any:
        if not self._depth:  # An exporter may trace twice; the last trace counts.
            self._earlier_symbols = self.symbols()  # Their guards are kept.
            self.shapes.clear()
            self._counts.clear()
            self.nodes.clear()
        nth = self._counts[path]
        self._counts[path] += 1
        for name, value in named_arguments(forward, arguments).items():
            self._keep(path, nth, "in", name, value)
        self._depth += 1
        try:
            if inner:
                result = inner(path, forward, arguments)
            else:
                result = forward(*arguments.args, **arguments.kwargs)
        finally:
            self._depth -= 1
        self._keep(path, nth, "out", "", result)
        return result

    def symbols(self) -> dict[str, Axis]:
        """The axis of the model's inputs that each symbol was made for."""
        found: dict[str, Axis] = {}
        for (path, nth, side, name), shape in self.shapes.items():
            if (path, nth, side) != ("", 0, "in"):
                continue
            for axis, size in enumerate(shape):
                formula = formula_of(size, settled=False)
                if isinstance(formula, Formula) and formula.expression.is_Symbol:
                    found.setdefault(formula.symbols[0], (name, axis))
        return self._earlier_symbols | found

    def formulas(self) -> dict[TensorKey, tuple[Formula | int, ...]]:
        """Each tensor's sizes, as they stand at the end of the export."""
        settled: dict[int, Formula | int] = {}

        def formula(size: Any) -> Formula | int:
            if isinstance(size, int):
                return size
            if id(size.node) not in settled:
                settled[id(size.node)] = formula_of(size, settled=True)
            return settled[id(size.node)]

        return {key: tuple(map(formula, shape)) for key, shape in self.shapes.items()}

    def _keep(self, path: str, nth: int, side: str, name: str, value: Any) -> None:
        with functions_unobserved():
            for label, tensor in named_tensors(path, name, value):
                if isinstance(tensor, torch.Tensor) and not tensor.is_nested:
                    self.shapes[path, nth, side, label] = tensor.shape
                    if side == "out" and (node := node_of(tensor)) is not None:
                        self.nodes[path, nth, side, label] = node


class ProvedDimensions:
    """Dimension names that an export has proved, for one group of input sets."""

    def __init__(
        self,
        log: SymbolicLog,
        names: Mapping[Axis, str],
        inputs: Mapping[int, dict[str, TensorSummary]],
    ) -> None:
        symbols = {k: axis for k, axis in log.symbols().items() if axis in names}
        self._formulas = log.formulas()
        self._names = {symbol: names[axis] for symbol, axis in symbols.items()}
        self._sizes = {
            index: {s: summary[name].shape[axis] for s, (name, axis) in symbols.items()}
            for index, summary in inputs.items()
        }
        self._known: dict[tuple[Formula, int], tuple[str, int | None]] = {}

    def dims(
        self, tensor_key: TensorKey, input_set: int, summary: TensorSummary
    ) -> tuple[str, ...] | None:
        """The names for a tensor, if the formulas give the sizes that it really had."""
        formulas = self._formulas.get(tensor_key)
        if formulas is None or len(formulas) != len(summary.shape):
            return None
        found = [self._read(formula, input_set) for formula in formulas]
        if tuple(size for _, size in found) != summary.shape:
            return None
        return tuple(text for text, _ in found)

    def _read(self, formula: Formula | int, input_set: int) -> tuple[str, int | None]:
        if isinstance(formula, int):
            return str(formula), formula
        key = formula, input_set
        if key not in self._known:
            sizes = self._sizes[input_set]
            self._known[key] = formula.text(self._names), formula.value(sizes)
        return self._known[key]
