"""The module tree: every submodule, its calls, and what is known of its export."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import StrEnum
from functools import cached_property
from typing import Any

from fxwidgets.records.delegation import Delegation
from fxwidgets.records.display import Displayable
from fxwidgets.records.noise import Noise, decibels
from fxwidgets.records.notation import tensor_type
from fxwidgets.records.source import Excerpt
from fxwidgets.records.tables import DataFrame, frame, text_table

_MEASURES = ("own SQNR", "inherited SQNR", "gain", "delegated")


class Status(StrEnum):
    """What is known about exporting a module, and how it is known."""

    NOT_TRIED = "not tried"
    NEVER_CALLED = "never called"
    EXPORTED_ALONE = "exported alone"
    EXPORTED_INSIDE = "exported inside its parent"
    FAILS_ALONE = "fails alone"
    CONTAINS = "contains a culprit"
    CULPRIT = "culprit"


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A description of one tensor that went into or came out of a call.

    Attributes:
        name: The argument or output, with its pytree path: ``cache.layers[0].keys``.
        dims: A name or formula for each dynamic dimension (``past+seq``), the size for
            each static one, and ``?`` for one that varies with no known formula.
        min: The smallest finite element; ``None`` if there is none or no data.
        finite: False if any element is NaN or infinite.
        proved: Whether ``dims`` come from the export's symbolic shapes. If not, they
            are guessed from how sizes differ between input sets.
    """

    name: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    dtype: str
    device: str
    min: float | None = None
    max: float | None = None
    finite: bool = True
    proved: bool = False

    def __str__(self) -> str:
        return tensor_type(self.dtype, self.dims)


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a module's ``forward``.

    Attributes:
        order: Its index among all the calls that began on this input set.
        other_inputs: The arguments that hold no tensor, as (name, short text).
        flops: Including those of the modules it calls; ``None`` unless counted.
        raised: Whether it ended in an exception, and so has no outputs.
    """

    input_set: int
    order: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    other_inputs: tuple[tuple[str, str], ...] = ()
    flops: int | None = None
    raised: bool = False


@dataclass(frozen=True, slots=True)
class ModuleRecord:
    """One submodule.

    Attributes:
        path: As in ``named_modules()``; the root is ``""``.
        package: The top-level package that defines its class.
        parameters: Elements in its parameters and its descendants', each once.
        calls: In order across input sets. Containers such as ``ModuleList`` have none.
        aliases: Other paths to the same module.
        source: Its ``forward``, if the source can be found.
        error: The largest absolute error of its outputs against eager, inherited error
            included; the root's is the verdict's. If only ``own_error`` was measured,
            it is that.
        note: More about ``status``, such as why it fails alone.
        close: Whether its outputs in the model's export are within tolerance, by the
            verdict's comparison. ``None`` if they were not measured, or not saved.
        own_error, own_close: The same when it is exported alone, on eager's inputs.
        noise: With a ``quantizer`` or a ``reference``.
        operators: How many it and its descendants have in the programs of all groups.
            ``None`` unless the runtime has delegates.
        delegated: How many of those the delegates run.
    """

    path: str
    type: str
    package: str
    parameters: int
    calls: tuple[Call, ...] = ()
    aliases: tuple[str, ...] = ()
    training: bool = False
    source: Excerpt | None = None
    status: Status = Status.NOT_TRIED
    error: float | None = None
    note: str | None = None
    close: bool | None = None
    own_error: float | None = None
    own_close: bool | None = None
    noise: Noise | None = None
    operators: int | None = None
    delegated: int | None = None

    @property
    def flops(self) -> int | None:
        """FLOPs of all its calls on the first input set that reaches it."""
        if not self.calls or self.calls[0].flops is None:
            return None
        first = self.calls[0].input_set
        return sum(call.flops or 0 for call in self.calls if call.input_set == first)


@dataclass(frozen=True, repr=False)
class ModuleTree(Displayable, Mapping[str, ModuleRecord]):
    """A mapping from path to module, in ``named_modules()`` order."""

    records: tuple[ModuleRecord, ...] = ()

    @cached_property
    def _by_path(self) -> dict[str, ModuleRecord]:
        return {
            path: record
            for record in self.records
            for path in (record.path, *record.aliases)
        }

    def __getitem__(self, path: str) -> ModuleRecord:
        if path not in self:
            near = get_close_matches(str(path), self._by_path, n=1)
            hint = f"did you mean {near[0]!r}?" if near else "see named_modules()"
            raise KeyError(f"The model has no submodule {path!r}; {hint}")
        return self._by_path[path]

    def __contains__(self, path: object) -> bool:
        return path in self._by_path

    def __iter__(self) -> Iterator[str]:
        return (record.path for record in self.records)

    def __len__(self) -> int:
        return len(self.records)

    def to_frame(self) -> DataFrame:
        """A row for each module, indexed by path, with its first call's shapes.

        If noise was measured, it has ``own_sqnr``, ``inherited_sqnr`` and ``gain`` in
        dB, and ``in_float``. With delegates, it has ``operators`` and ``delegated``.
        """
        columns = ["path", "type", "package", "parameters", "calls", "input", "output"]
        rows = (
            (
                *(m.path, m.type, m.package, m.parameters, len(m.calls), *_shapes(m)),
                *(m.flops, m.status.value, m.error),
            )
            for m in self.records
        )
        table = frame([*columns, "flops", "status", "error"], rows).set_index("path")
        if any(m.noise for m in self.records):
            noises = [m.noise or Noise() for m in self.records]
            table["own_sqnr"] = [noise.own for noise in noises]
            table["inherited_sqnr"] = [noise.inherited for noise in noises]
            table["gain"] = [noise.gain for noise in noises]
            table = table.astype(dict.fromkeys(table.columns[-3:], float))
            table["in_float"] = [noise.in_float for noise in noises]
        if any(m.operators is not None for m in self.records):
            table["operators"] = [m.operators for m in self.records]
            table["delegated"] = [m.delegated for m in self.records]
        return table

    def __str__(self) -> str:
        titles = measured_columns(self)
        rows = [
            (m.path or "(root)", m.type, *_shapes(m), *map(cells.get, titles), m.status)
            for m, cells in zip(self.records, map(measures, self.records), strict=True)
        ]
        columns = ["module", "type", "input", "output", *titles, "export"]
        return text_table(columns, rows)


def measures(record: ModuleRecord) -> dict[str, str]:
    """What was measured of its noise and delegation, as text by a column's title."""
    noise, found = record.noise or Noise(), {}
    if noise.in_float or noise.own is not None:
        found["own SQNR"] = "in float" if noise.in_float else decibels(noise.own or 0)
    if noise.inherited is not None:
        found["inherited SQNR"] = decibels(noise.inherited)
    if noise.gain is not None:
        sign = "+" if 0 < round(noise.gain, 1) < math.inf else ""
        found["gain"] = sign + decibels(noise.gain)
    if record.operators:
        found["delegated"] = f"{record.delegated or 0:,} of {record.operators:,}"
    return found


def measured_columns(tree: ModuleTree) -> list[str]:
    """The titles that ``measures`` has for any module."""
    used = {title for record in tree.records for title in measures(record)}
    return [title for title in _MEASURES if title in used]


def with_delegation(tree: ModuleTree, delegations: Iterable[Delegation]) -> ModuleTree:
    """The tree with the operators of these programs counted in each module."""
    total, delegated = Counter[str](), Counter[str]()
    for operator in (each for program in delegations for each in program.operators):
        path = operator.module or ""
        # A shared module is listed once, under its first path.
        paths = {tree[p].path for p in (*ancestors(path), path) if p in tree}
        total.update(paths)
        delegated.update(paths if operator.partition is not None else ())
    counts = {p: {"operators": total[p], "delegated": delegated[p]} for p in tree}
    return amended(tree, counts)


def amended(tree: ModuleTree, changes: Mapping[str, Mapping[str, Any]]) -> ModuleTree:
    """The tree with the given fields replaced in the modules at the given paths."""
    records = (
        replace(m, **changes[m.path]) if m.path in changes else m for m in tree.records
    )
    return ModuleTree(tuple(records))


def ancestors(path: str) -> list[str]:
    """The paths above ``path``, from the root down."""
    found = []
    while path:
        path = path.rpartition(".")[0]
        found.append(path)
    return found[::-1]


def is_within(path: str, outer: str) -> bool:
    """Whether ``path`` is ``outer`` or lies below it."""
    return not outer or path == outer or path.startswith(outer + ".")


def _shapes(record: ModuleRecord) -> tuple[str, str]:
    if not record.calls:
        return "", ""
    call = record.calls[0]
    return _listed(call.inputs), _listed(call.outputs)


def _listed(tensors: tuple[TensorInfo, ...], most: int = 3) -> str:
    rest = f", +{len(tensors) - most}" if len(tensors) > most else ""
    return ", ".join(map(str, tensors[:most])) + rest
