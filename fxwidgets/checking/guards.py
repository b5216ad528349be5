"""Which of an export's guards an input set breaks."""

from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.observer import Guard
from fxwidgets.compat.pytrees import leaves
from fxwidgets.compat.symbols import input_symbols
from fxwidgets.eager.shape_specs import sizes_by_axis, tensors_of
from fxwidgets.values.results import named_inputs

InputAxis = tuple[int, int]
"""A tensor's position in ``tensors_of``, and one of its axes."""


class FixedAxisError(ValueError):
    """An exporter specialised an axis that was declared dynamic, and did not raise."""


class Guards:
    """Evaluates an export's guards, by mapping each symbol to an input's axis."""

    def __init__(self, result: ExportResult) -> None:
        request, observer = result.request, result.observer
        sample = request.sample.copy()  # A tensor that is passed twice is two.
        places = {id(tensor): at for at, tensor in enumerate(tensors_of(sample))}
        by_name = {
            n: places[id(t)] for n, t in named_inputs(request.module, sample).items()
        }
        by_axis = sizes_by_axis([sample, *request.input_sets.values()])
        self._guards = observer.guards
        self._names = {at: name for name, at in by_name.items()}
        self._indices = [*request.input_sets]
        self._sizes = {
            (at, axis): by_axis[at][axis]
            for at, dynamic in enumerate(request.axes)
            for axis in dynamic
        }
        order = [places[id(leaf)] for leaf in leaves(sample[:]) if id(leaf) in places]
        captured = input_symbols(observer.captured) if observer.captured else []
        self._symbols = {
            symbol: (at, axis)
            for at, symbols in zip(order, captured, strict=False)
            for axis, symbol in symbols.items()
        } | {
            symbol: (by_name[name], axis)
            for symbol, (name, axis) in observer.symbolic.symbols().items()
            if name in by_name
        }

    def broken(self, input_set: int | None) -> list[Guard]:
        """The guards that this input set breaks, or that any does if it is ``None``.

        Those from the user's own code, and those that specialise a size, come first.
        """
        indices = self._indices if input_set is None else [input_set]
        found = [g for g in self._guards if any(self._breaks(g, i) for i in indices)]
        found.sort(key=lambda g: not (g.is_direct or g.condition.specialises))
        return found

    def names(self, guard: Guard) -> dict[str, str]:
        """A readable name for each of the guard's symbols that must stay dynamic."""
        named = {
            s: (self._names[at], i) for s, (at, i) in self.input_axes(guard).items()
        }
        return {
            symbol: "size" if name.startswith("tensors[") else f"{name}.shape[{axis}]"
            for symbol, (name, axis) in named.items()
        }

    def input_axes(self, guard: Guard) -> dict[str, InputAxis]:
        """The dynamic axis that each of the guard's symbols stands for."""
        found = {}
        for symbol, size in guard.sizes.items():
            alike = [axis for axis, sizes in self._sizes.items() if sizes[0] == size]
            if self._symbols.get(symbol) in alike:
                found[symbol] = self._symbols[symbol]
            elif alike:  # The trace was not observed, so go by the example's size.
                found[symbol] = alike[0]
        return found

    def _breaks(self, guard: Guard, input_set: int) -> bool:
        place = 1 + self._indices.index(input_set)
        sizes = {
            s: self._sizes[axis][place] for s, axis in self.input_axes(guard).items()
        }
        return guard.condition.value(guard.sizes | sizes) == 0
