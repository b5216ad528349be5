"""Building the module tree from the observed calls."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from typing import Any

from torch import nn
from torch.jit import ScriptModule

from fxwidgets.compat.modules import children, has_forward, own_parameters
from fxwidgets.compat.stacks import function_source
from fxwidgets.eager.calls import ObservedCall, TensorSummary
from fxwidgets.eager.dimensions import Dimensions, sizes_of
from fxwidgets.eager.models import FunctionModule, is_training, name_of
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
        inputs: The model's own input tensors on each input set that was run.
        dimensions: For each group that was run, by index.
    """

    def __init__(
        self,
        paths: ModulePaths,
        module_calls: list[ObservedCall],
        groups: Sequence[Sequence[int]],
    ) -> None:
        self.paths = paths
        self.module_calls = module_calls
        roots = (call for call in module_calls if not call.path and not call.nth)
        self.inputs = {call.input_set: call.inputs for call in roots}
        self._groups = [[i for i in group if i in self.inputs] for group in groups]
        self._group_of = {i: g for g, group in enumerate(groups) for i in group}
        self.dimensions = {
            index: Dimensions([self.inputs[i] for i in group])
            for index, group in enumerate(self._groups)
            if group
        }
        # The same call of the same module, on each input set of a group.
        self._peers: dict[tuple[int, str, int], list[ObservedCall]] = defaultdict(list)
        for call in module_calls:
            group = self._group_of[call.input_set]
            self._peers[group, call.path, call.nth].append(call)

    def called(self, input_sets: Container[int]) -> set[str]:
        """The paths of the modules that these input sets reach."""
        return {call.path for call in self.module_calls if call.input_set in input_sets}

    def tree(self) -> ModuleTree:
        """The modules with their calls, and guessed dimensions."""
        calls = self.calls({})
        parents = {path.rpartition(".")[0] for path in calls} - calls.keys()
        used = {*calls, *parents, *(up for path in parents for up in ancestors(path))}
        # The calls inside TorchScript cannot be seen.
        used |= {
            p for p, m in self.paths.modules.items() if isinstance(m, ScriptModule)
        }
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
                    is_training(module),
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
        cache: dict[Any, TensorInfo] = {}

        def infos(call: ObservedCall, side: str) -> tuple[TensorInfo, ...]:
            found = []
            proof = proofs.get(self._group_of[call.input_set]) if proofs else None
            is_static = proof is None and len(self._group_of) == 1
            for name, tensor in _side(call, side).items():
                if (info := cache.get(key := (name, id(tensor)))) is None:
                    slot = call.path, call.nth, side, name
                    proved = proof.dims(slot, call.input_set, tensor) if proof else None
                    dims = _static_dims(tensor.shape) if is_static else proved
                    dims = self._guess(call, side, name) if dims is None else dims
                    fields = name, tensor.shape, dims, *tensor[1:], proved is not None
                    info = cache[key] = TensorInfo(*fields)
                found.append(info)
            return tuple(found)

        for call in self.module_calls:
            calls[call.path].append(
                Call(
                    call.input_set,
                    call.order,
                    infos(call, "in"),
                    infos(call, "out"),
                    call.other_inputs,
                    call.flops,
                    raised=call.outputs is None,
                )
            )
        return {path: tuple(each) for path, each in calls.items()}

    def _guess(self, call: ObservedCall, side: str, name: str) -> tuple[str, ...]:
        group = self._group_of[call.input_set]
        peers = self._peers[group, call.path, call.nth]
        is_on_all = len(peers) >= max(2, len(self._groups[group]))
        sizes = sizes_of([_side(p, side).get(name) for p in peers]) if is_on_all else []
        if not sizes:
            return _static_dims(_side(call, side)[name].shape)
        dimensions = self.dimensions[group]
        own = dimensions.axes if not call.path and side == "in" else {}
        return tuple(
            own.get((name, axis)) or dimensions.guess(each, axis)
            for axis, each in enumerate(sizes)
        )


@lru_cache(maxsize=1024)
def _static_dims(shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(map(str, shape))


def _side(call: ObservedCall, side: str) -> dict[str, TensorSummary]:
    return call.inputs if side == "in" else call.outputs or {}


def _source(module: nn.Module) -> Excerpt | None:
    return function_source(module.forward) if has_forward(module) else None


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
