"""Which of an export's guards an input set breaks."""

from fxwidgets.checking.dynamic_sizes import InputAxis, dynamic_sizes
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.observer import Guard
from fxwidgets.compat.pytrees import leaves
from fxwidgets.compat.symbols import input_symbols
from fxwidgets.eager.shape_specs import tensors_of


class FixedAxisError(ValueError):
    """An exporter specialised an axis that was declared dynamic, and did not raise."""


class Guards:
    """Evaluates an export's guards, by mapping each symbol to an input's axis."""

    def __init__(self, result: ExportResult) -> None:
        request, observer = result.request, result.observer
        sample = request.sample.copy()  # A tensor that is passed twice is two.
        places = {id(tensor): at for at, tensor in enumerate(tensors_of(sample))}
        self._guards, self._indices = observer.guards, [*request.input_sets]
        self._lowering_guards = observer.lowering_guards
        self._sizes = dynamic_sizes(request, sample)
        by_name = {(size.input, size.axis): key for key, size in self._sizes.items()}
        order = [places[id(leaf)] for leaf in leaves(sample[:]) if id(leaf) in places]
        captured = input_symbols(observer.captured) if observer.captured else []
        self._symbols: dict[str, InputAxis] = {
            symbol: (at, axis)
            for at, symbols in zip(order, captured, strict=False)
            for axis, symbol in symbols.items()
        } | {
            symbol: by_name[axis]
            for symbol, axis in observer.symbolic.symbols().items()
            if axis in by_name
        }

    def broken(self, input_set: int | None) -> list[Guard]:
        """The guards that this input set breaks, or that any does if it is ``None``.

        Those from the user's own code, and those that specialise a size, come first.
        """
        found = self._broken(self._guards, input_set)
        found.sort(key=lambda g: not (g.is_direct or g.condition.specialises))
        return found

    def broken_in_lowering(self, input_set: int | None) -> list[Guard]:
        """The same, of those that were added after the capture."""
        return self._broken(self._lowering_guards, input_set)

    def names(self, guard: Guard) -> dict[str, str]:
        """A readable name for each of the guard's symbols that must stay dynamic."""
        sizes = {s: self._sizes[axis] for s, axis in self.input_axes(guard).items()}
        return {
            symbol: "size" if size.input.startswith("tensors[") else str(size)
            for symbol, size in sizes.items()
        }

    def input_axes(self, guard: Guard) -> dict[str, InputAxis]:
        """The dynamic axis or int that each of the guard's symbols stands for."""
        found: dict[str, InputAxis] = {}
        for symbol, value in guard.sizes.items():
            alike = [
                key for key, size in self._sizes.items() if size.values[0] == value
            ]
            if self._symbols.get(symbol) in alike:
                found[symbol] = self._symbols[symbol]
            elif alike:  # An int, or the trace was not observed: go by the value.
                found[symbol] = min(
                    alike, key=lambda key: (key in found.values(), key[1] is not None)
                )
        return found

    def _broken(self, guards: list[Guard], input_set: int | None) -> list[Guard]:
        indices = self._indices if input_set is None else [input_set]
        return [g for g in guards if any(self._breaks(g, i) for i in indices)]

    def _breaks(self, guard: Guard, input_set: int) -> bool:
        place, axes = 1 + self._indices.index(input_set), self.input_axes(guard)
        values = {s: self._sizes[axis].values[place] for s, axis in axes.items()}
        return guard.condition.value(guard.sizes | values) == 0
