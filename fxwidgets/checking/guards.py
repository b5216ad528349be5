"""Which of an export's guards an input set breaks."""

from collections.abc import Iterator

from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.observer import Guard
from fxwidgets.eager.dimensions import Axis
from fxwidgets.eager.shape_specs import sizes_by_axis, tensors_of
from fxwidgets.values.results import named_inputs


class Guards:
    """Evaluates an export's guards, by mapping each symbol to an input's axis."""

    def __init__(self, result: ExportResult) -> None:
        request, sample = result.request, result.request.sample
        names = {id(t): n for n, t in named_inputs(request.module, sample).items()}
        by_axis = sizes_by_axis([sample, *request.input_sets.values()])
        self._guards = result.observer.guards
        self._symbols = result.observer.symbolic.symbols()
        self._indices = [*request.input_sets]
        self._axes = {
            (names[id(tensor)], axis): sizes[axis]
            for tensor, dynamic, sizes in zip(
                tensors_of(sample), request.axes, by_axis, strict=True
            )
            for axis in dynamic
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
        return {
            symbol: "size" if name.startswith("tensors[") else f"{name}.shape[{axis}]"
            for symbol, (name, axis) in self._axes_of(guard)
        }

    def _breaks(self, guard: Guard, input_set: int) -> bool:
        place = 1 + self._indices.index(input_set)
        sizes = {
            symbol: self._axes[axis][place] for symbol, axis in self._axes_of(guard)
        }
        return guard.condition.value(guard.sizes | sizes) == 0

    def _axes_of(self, guard: Guard) -> Iterator[tuple[str, Axis]]:
        for symbol, size in guard.sizes.items():
            alike = [axis for axis, sizes in self._axes.items() if sizes[0] == size]
            if self._symbols.get(symbol) in alike:
                yield symbol, self._symbols[symbol]
            elif alike:  # The trace was not observed, so go by the example's size.
                yield symbol, alike[0]
