"""Part of a model as a module that any exporter accepts: tensors in, tensors out.

Recorded values become inputs, so that their sizes are as dynamic as in the model.
A stub's arguments become outputs, so that the code before the stub is checked.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from traceback import walk_tb
from typing import Any, NamedTuple

import torch
from torch import nn

from fxwidgets.blame.recording import RecordedCall, ReplayedCall, StubbedCall
from fxwidgets.blame.stubs import is_special, special_holders
from fxwidgets.blame.templates import FlatRecording, HarnessInput, ValueTemplate
from fxwidgets.checking.request import ModulePlan
from fxwidgets.compat.capture import dynamo_frames
from fxwidgets.compat.errors import causes
from fxwidgets.compat.modules import adopt, hide_members, share_members, silence_hooks
from fxwidgets.compat.patching import patch, patch_scope
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.compat.tensors import version
from fxwidgets.records.modules import ancestors
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import arrays_by_name

_FEW_LEAVES = 8  # A value with more may be a cache, so its tensors are deduplicated.
_VALUES = (torch.Tensor, bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)

_Templates = dict[RecordedCall, ValueTemplate]


class HarnessOutput(NamedTuple):
    """One output of a harness: an argument or a result of a module's call.

    Attributes:
        producer: The innermost exposed module that was running when it was seen.
        is_number: Whether it is a Python value, which is output as a tensor.
    """

    path: str
    side: str
    nth: int
    name: str
    producer: str
    is_number: bool

    def __str__(self) -> str:
        call = f", call {self.nth}" if self.nth else ""
        return f"{self.name} of {self.path or 'the model'}{call}"


class Harness(nn.Module):
    """Replays a recording. Its submodules have the paths that they have in the model.

    Attributes:
        input_sets: Its flat inputs, by the index of the model's input set.
        output_specs: What each output is. The first run fixes them, and a later run
            that does not compute one returns NaN in its place.
        root_inputs: The position of each input that is one of the model's own.
        plan: The part of the model that it runs.
    """

    def __init__(
        self, modules: Mapping[str, nn.Module], plan: ModulePlan, flat: FlatRecording
    ) -> None:
        super().__init__()
        self.training, self.plan = False, plan
        _mirror(self, modules, plan.roots)
        self.input_sets = {i: InputSet((*t,), {}) for i, t in flat.tensors.items()}
        root = flat.templates.get(ReplayedCall("", "", 0))
        parts = root.leaves if root else []
        self.root_inputs = [p.position for p in parts if isinstance(p, HarnessInput)]
        # Hidden in a closure, since an export copies and inspects the attributes.
        replayer = _Replayer(modules, plan, flat.templates)
        self.replayer: Callable[[], _Replayer] = lambda: replayer

    @property
    def output_specs(self) -> list[HarnessOutput]:
        return self.replayer().output_specs or []

    def keep_members(self) -> bool:
        """Leave stubbed modules all that they hold, and say if that is a change."""
        holders, self.replayer().holders = self.replayer().holders, []
        return bool(holders)

    def reset_output_specs(self) -> None:
        self.replayer().output_specs = None

    @contextmanager
    def call_context(self) -> Iterator[None]:
        """Install the stubs, and the wrappers that expose modules' values."""
        with patch_scope():
            self.replayer().install()
            yield

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.replayer().replay(tensors)


class _Replayer:
    def __init__(
        self, modules: Mapping[str, nn.Module], plan: ModulePlan, templates: _Templates
    ) -> None:
        self.output_specs: list[HarnessOutput] | None = None
        self._modules = {p: modules[p] for p in (*plan.stubs, *plan.outputs)}
        self._plan = plan
        self._replays = [
            (call.path, modules[call.path], template, _by_stub(call, templates))
            for call, template in templates.items()
            if isinstance(call, ReplayedCall)
        ]
        replayed = {path for path, *_ in self._replays}
        self.holders = special_holders(modules, plan.stubs, replayed)
        self._is_installed = False

    def install(self) -> None:
        if self._is_installed:
            return
        patch(self, "_is_installed", lambda _: True)
        for module in self.holders:
            hide_members(module, is_special)
        for path, module in self._modules.items():
            if path in self._plan.stubs:
                silence_hooks(module)
                patch(module, "forward", partial(self._stubbing, path))
            else:
                patch(module, "forward", partial(self._wrapping, path, module))

    def replay(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._tensors = tensors
        self._values: dict[tuple[str, str, int, str], torch.Tensor] = {}
        self._new: dict[object, tuple[HarnessOutput, Any]] = {}
        self._counts: dict[tuple[str, str], int] = {}
        self._wanted = {spec[:4]: spec.is_number for spec in self.output_specs or ()}
        for path, module, template, stubs in self._replays:
            self._stub_results = {stub: list(each) for stub, each in stubs.items()}
            self._running = [path]
            args, kwargs = template.filled(tensors)
            self._expose(path, "out", module(*args, **kwargs))
        if self.output_specs is None:
            self.output_specs = [spec for spec, _ in self._new.values()]
        outputs = [self._values.get(spec[:4]) for spec in self.output_specs]
        self._tensors, self._values, self._new = (), {}, {}
        return tuple(torch.full((), torch.nan) if t is None else t for t in outputs)

    def _stubbing(self, path: str, _: object) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            self._expose(path, "in", dict(enumerate(args)) | kwargs)
            template = self._stub_results[path].pop(0)
            result, attributes = template.filled(self._tensors, fresh=True)
            for name, value in attributes.items():
                setattr(self._modules[path], name, value)
            return result

        return forward

    def _wrapping(self, path: str, module: nn.Module, own: Any) -> Callable[..., Any]:
        # The class's forward may be patched later, by the user or by an observer.
        has_own = "forward" in vars(module)

        def forward(*args: Any, **kwargs: Any) -> Any:
            self._expose(path, "in", dict(enumerate(args)) | kwargs)
            self._running.append(path)
            call = own if has_own else partial(type(module).forward, module)
            result = call(*args, **kwargs)
            self._expose(path, "out", result)
            self._running.pop()
            return result

        return forward

    def _expose(self, path: str, side: str, value: Any) -> None:
        nth = self._counts.get((path, side), 0)
        self._counts[path, side] = nth + 1
        # A Python value that differs may be harmless, so it counts only once the
        # results are known to be wrong.
        leaves = [
            (name, leaf)
            for name, leaf in _leaves(value, f"{side}put")
            if isinstance(leaf, torch.Tensor)
            or (self._plan.outputs and (leaf is not None or name == "output"))
        ]
        for name, leaf in leaves:
            key, is_tensor = (path, side, nth, name), isinstance(leaf, torch.Tensor)
            if self.output_specs is None:
                # A cache passes through every layer, mostly unchanged.
                is_shared = is_tensor and len(leaves) > _FEW_LEAVES
                state = (id(leaf), version(leaf)) if is_shared else key
                spec = HarnessOutput(*key, self._running[-1], not is_tensor)
                self._new.setdefault(state, (spec, leaf))
                self._wanted[key] = not is_tensor
            if self._wanted.get(key):
                self._values[key] = _as_number(leaf)
            elif key in self._wanted and is_tensor:
                self._values[key] = leaf.clone()


def _leaves(value: Any, name: str) -> list[tuple[str, Any]]:
    """The tensors, numbers and ``None``s in ``value``, in a way that Dynamo traces."""
    if value is None or isinstance(value, _VALUES):
        return [(name, value)]
    if isinstance(value, (tuple, list, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for k, item in items for found in _leaves(item, f"{name}[{k}]")]
    if hasattr(value, "__dataclass_fields__"):
        fields = [(k, getattr(value, k, None)) for k in value.__dataclass_fields__]
        return [found for k, item in fields for found in _leaves(item, f"{name}.{k}")]
    if isinstance(value, str) or callable(value):
        return []
    return [i for i in arrays_by_name(value, name).items() if torch.is_tensor(i[1])]


def _as_number(value: Any) -> torch.Tensor:
    """A number as a scalar tensor. Under a tracer, a size is a tensor already."""
    if isinstance(value, torch.Tensor):
        return value.to(torch.float32).sum()
    if isinstance(value, (bool, torch.SymBool)):
        value = torch.sym_ite(value, 1, 0)
    return torch.full((), -torch.inf if value is None else value, dtype=torch.float32)


def raised_in_harness(error: BaseException | None) -> bool:
    """Whether an export failed in the harness's own code, and not in the model's."""
    package = str(Path(__file__).parents[1])
    for link in causes(error) if error else ():
        real = [frame.f_code.co_filename for frame, _ in walk_tb(link.__traceback__)]
        files = [file for file, _ in dynamo_frames(link)] or real
        innermost = files[-1] if __file__ in files else ""
        if innermost.startswith(package) and not is_user_file(innermost):
            return True
    return False


def names_harness(error: BaseException | None) -> bool:
    """Whether a message gives the path to a tensor through ``Harness.replayer``."""
    return error is not None and any("replayer" in str(e) for e in causes(error))


def _by_stub(replay: ReplayedCall, templates: _Templates) -> dict[str, list[Any]]:
    stub_results: dict[str, list[Any]] = {}
    own = [s for s in templates if isinstance(s, StubbedCall) and s.replay == replay]
    for call in sorted(own):
        stub_results.setdefault(call.path, []).append(templates[call])
    return stub_results


def _mirror(
    harness: nn.Module, modules: Mapping[str, nn.Module], roots: Sequence[str]
) -> None:
    """Give ``harness`` the modules at ``roots`` and no others, at their own paths."""
    if "" in roots:
        share_members(harness, modules[""])
        return
    containers = {"": harness}
    for root in roots:
        if any(outer in roots for outer in ancestors(root)):
            continue
        for path in (*ancestors(root)[1:], root):
            if path not in containers:
                containers[path] = modules[path] if path == root else nn.Module()
                parent, _, name = path.rpartition(".")
                adopt(containers[parent], name, containers[path])
