"""From the calls that were seen to the module tree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from torch import nn

from fxwidgets.compat.modules import children, has_forward, own_parameters
from fxwidgets.compat.stacks import function_source
from fxwidgets.eager.calls import ObservedCall, TensorSummary
from fxwidgets.eager.dimensions import Dimensions, sizes_of
from fxwidgets.eager.models import FunctionModule, name_of
from fxwidgets.eager.observing import ModulePaths
from fxwidgets.eager.symbolic import ProvedDimensions
from fxwidgets.records.modules import (
    Call,
    ModuleRecord,
    ModuleTree,
    Status,
    TensorInfo,
    ancestors,
)
from fxwidgets.records.source import Excerpt

_Sizes = dict[int, int]  # By ``id`` of parameter, so that a shared one counts once.


class EagerTrace:
    """Every call of every module, and the dimensions of each group of input sets.

    Attributes:
        inputs: The model's own input tensors on each input set that it got to.
        dimensions: For each group that it got to, by index.
    """

    def __init__(
        self,
        paths: ModulePaths,
        visits: list[ObservedCall],
        groups: Sequence[Sequence[int]],
    ) -> None:
        self.paths = paths
        self.visits = visits
        roots = (visit for visit in visits if not visit.path and not visit.nth)
        self.inputs = {visit.input_set: visit.inputs for visit in roots}
        self._groups = [[i for i in group if i in self.inputs] for group in groups]
        self._group_of = {i: g for g, group in enumerate(groups) for i in group}
        self.dimensions = {
            index: Dimensions([self.inputs[i] for i in group])
            for index, group in enumerate(self._groups)
            if group
        }
        self._twins: dict[tuple[int, str, int], list[ObservedCall]] = defaultdict(list)
        for visit in visits:
            group = self._group_of[visit.input_set]
            self._twins[group, visit.path, visit.nth].append(visit)

    def tree(self) -> ModuleTree:
        """The modules with their calls, and guessed dimensions."""
        calls = self.calls({})
        parents = {path.rpartition(".")[0] for path in calls} - calls.keys()
        used = {*calls, *parents, *(up for path in parents for up in ancestors(path))}
        aliases = _aliases(self.paths)
        counted: dict[int, _Sizes] = {}
        return ModuleTree(
            tuple(
                ModuleRecord(
                    path,
                    name_of(module),
                    _package(module),
                    sum(_parameter_sizes(module, counted).values()),
                    calls.get(path, ()),
                    tuple(aliases[path]),
                    module.training,
                    _source(module),
                    Status.NOT_TRIED if path in used else Status.NEVER_CALLED,
                )
                for path, module in self.paths.modules.items()
            )
        )

    def calls(
        self, proofs: Mapping[int, ProvedDimensions]
    ) -> dict[str, tuple[Call, ...]]:
        """Each module's calls, with proved dimensions in the groups that have them."""
        calls = defaultdict(list)
        made: dict[Any, TensorInfo] = {}

        def infos(visit: ObservedCall, side: str) -> tuple[TensorInfo, ...]:
            found = []
            proof = proofs.get(self._group_of[visit.input_set]) if proofs else None
            is_static = proof is None and len(self._group_of) == 1
            for name, seen in _side(visit, side).items():
                if (info := made.get(key := (name, id(seen)))) is None:
                    slot = visit.path, visit.nth, side, name
                    proved = proof.dims(slot, visit.input_set, seen) if proof else None
                    dims = _spelt(seen.shape) if is_static else proved
                    dims = self._guess(visit, side, name) if dims is None else dims
                    fields = name, seen.shape, dims, *seen[1:], proved is not None
                    info = made[key] = TensorInfo(*fields)
                found.append(info)
            return tuple(found)

        for visit in self.visits:
            calls[visit.path].append(
                Call(
                    visit.input_set,
                    visit.order,
                    infos(visit, "in"),
                    infos(visit, "out"),
                    visit.other_inputs,
                    visit.flops,
                    raised=visit.outputs is None,
                )
            )
        return {path: tuple(each) for path, each in calls.items()}

    def _guess(self, visit: ObservedCall, side: str, name: str) -> tuple[str, ...]:
        group = self._group_of[visit.input_set]
        twins = self._twins[group, visit.path, visit.nth]
        is_whole = len(twins) >= max(2, len(self._groups[group]))
        sizes = sizes_of([_side(t, side).get(name) for t in twins]) if is_whole else []
        if not sizes:
            return _spelt(_side(visit, side)[name].shape)
        dimensions = self.dimensions[group]
        own = dimensions.axes if not visit.path and side == "in" else {}
        return tuple(
            own.get((name, axis)) or dimensions.guess(each, axis)
            for axis, each in enumerate(sizes)
        )


@lru_cache(maxsize=1024)
def _spelt(shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(map(str, shape))


def _side(visit: ObservedCall, side: str) -> dict[str, TensorSummary]:
    return visit.inputs if side == "in" else visit.outputs or {}


def _source(module: nn.Module) -> Excerpt | None:
    if not has_forward(module):
        return None
    function = getattr(module.forward, "__func__", None)
    return _method_source(function) if function else function_source(module.forward)


_method_source = lru_cache(maxsize=1024)(function_source)


def _package(module: nn.Module) -> str:
    defined = module.forward if isinstance(module, FunctionModule) else type(module)
    return (getattr(defined, "__module__", None) or "").partition(".")[0]


def _aliases(paths: ModulePaths) -> dict[str | None, list[str]]:
    aliases = defaultdict(list)
    for path, module in paths.modules.items():
        for name, child in children(module):
            alias = f"{path}.{name}" if path else name
            if alias not in paths.modules:
                aliases[paths.path_of(child)].append(alias)
    return aliases


def _parameter_sizes(module: nn.Module, memo: dict[int, _Sizes]) -> _Sizes:
    """The parameters in and below a module. Each module is visited only once."""
    if id(module) not in memo:
        sizes = memo[id(module)] = {id(p): p.numel() for p in own_parameters(module)}
        for _, child in children(module):
            sizes |= _parameter_sizes(child, memo)
    return memo[id(module)]
