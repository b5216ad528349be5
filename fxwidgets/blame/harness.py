"""A scene as a module that any exporter accepts: tensors in, tensors out.

Recorded values come in as inputs, so that their sizes are as dynamic as in the model.
What a stand-in is given goes out as outputs, so that the code before it is checked.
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
from fxwidgets.blame.templates import FlatRecording, HarnessInput, ValueTemplate
from fxwidgets.checking.request import ModulePlan
from fxwidgets.compat.capture import dynamo_frames
from fxwidgets.compat.errors import causes
from fxwidgets.compat.modules import adopt, share_members, silence_hooks
from fxwidgets.compat.patching import patch, patch_scope
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.compat.tensors import version
from fxwidgets.records.modules import ancestors
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import arrays_by_name

_FEW = 8
_VALUES = (torch.Tensor, bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)

_Templates = dict[RecordedCall, ValueTemplate]


class HarnessOutput(NamedTuple):
    """One output of a harness: a value that a call took or gave.

    Attributes:
        maker: The module whose own code ran last before it, as far as taps show.
        is_number: Whether it is a Python value, which goes out as a tensor.
    """

    path: str
    side: str
    nth: int
    name: str
    maker: str
    is_number: bool

    def __str__(self) -> str:
        call = f", call {self.nth}" if self.nth else ""
        return f"{self.name} of {self.path or 'the model'}{call}"


class Harness(nn.Module):
    """Replays a recording. Its submodules have the paths that they have in the model.

    Attributes:
        input_sets: Its own inputs, by the index of the model's.
        events: What each of its outputs is. They are fixed by its first run, and a run
            that misses one returns NaN there.
        root_inputs: The position of each input that is one of the model's own.
    """

    def __init__(
        self, modules: Mapping[str, nn.Module], plan: ModulePlan, flat: FlatRecording
    ) -> None:
        super().__init__()
        self.training = False
        _mirror(self, modules, plan.roots)
        self.input_sets = {i: InputSet((*t,), {}) for i, t in flat.tensors.items()}
        root = flat.templates.get(ReplayedCall("", "", 0))
        parts = root.leaves if root else []
        self.root_inputs = [p.position for p in parts if isinstance(p, HarnessInput)]
        # Apart from the module, since an export copies and inspects its attributes.
        replayer = _Replayer(modules, plan, flat.templates)
        self.player: Callable[[], _Replayer] = lambda: replayer

    @property
    def events(self) -> list[HarnessOutput]:
        return self.player().events or []

    def forget_events(self) -> None:
        self.player().events = None

    @contextmanager
    def call_context(self) -> Iterator[None]:
        """Put the stand-ins and taps in place."""
        with patch_scope():
            self.player().install()
            yield

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.player().play(tensors)


class _Replayer:
    def __init__(
        self, modules: Mapping[str, nn.Module], plan: ModulePlan, templates: _Templates
    ) -> None:
        self.events: list[HarnessOutput] | None = None
        self._modules = {p: modules[p] for p in (*plan.stubs, *plan.outputs)}
        self._plan = plan
        self._replays = [
            (slot.path, modules[slot.path], template, _answers(slot, templates))
            for slot, template in templates.items()
            if isinstance(slot, ReplayedCall)
        ]
        self._is_installed = False

    def install(self) -> None:
        if self._is_installed:
            return
        patch(self, "_is_installed", lambda _: True)
        for path, module in self._modules.items():
            if path in self._plan.stubs:
                silence_hooks(module)
                patch(module, "forward", partial(self._stubbing, path))
            else:
                patch(module, "forward", partial(self._exposing, path, module))

    def play(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._tensors = tensors
        self._noted: dict[tuple[str, str, int, str], torch.Tensor] = {}
        self._new: dict[object, tuple[HarnessOutput, Any]] = {}
        self._counts: dict[tuple[str, str], int] = {}
        self._wanted = {event[:4]: event.is_number for event in self.events or ()}
        for path, module, template, answers in self._replays:
            self._answers = {stub: list(values) for stub, values in answers.items()}
            self._running = [path]
            args, kwargs = template.filled(tensors)
            self._note(path, "out", module(*args, **kwargs))
        if self.events is None:
            self.events = [event for event, _ in self._new.values()]
        outputs = [self._noted.get(event[:4]) for event in self.events]
        self._tensors, self._noted, self._new = (), {}, {}
        return tuple(torch.full((), torch.nan) if t is None else t for t in outputs)

    def _stubbing(self, path: str, _: object) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            self._note(path, "in", dict(enumerate(args)) | kwargs)
            answer = self._answers[path].pop(0)
            result, attributes = answer.filled(self._tensors, fresh=True)
            for name, value in attributes.items():
                setattr(self._modules[path], name, value)
            return result

        return forward

    def _exposing(self, path: str, module: nn.Module, own: Any) -> Callable[..., Any]:
        # The class's may be patched later, by the user or to observe it.
        has_own = "forward" in vars(module)

        def forward(*args: Any, **kwargs: Any) -> Any:
            self._note(path, "in", dict(enumerate(args)) | kwargs)
            self._running.append(path)
            call = own if has_own else partial(type(module).forward, module)
            result = call(*args, **kwargs)
            self._note(path, "out", result)
            self._running.pop()
            return result

        return forward

    def _note(self, path: str, side: str, value: Any) -> None:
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
            if self.events is None:
                # A cache passes through every layer, mostly unchanged.
                is_shared = is_tensor and len(leaves) > _FEW
                state = (id(leaf), version(leaf)) if is_shared else key
                event = HarnessOutput(*key, self._running[-1], not is_tensor)
                self._new.setdefault(state, (event, leaf))
                self._wanted[key] = not is_tensor
            if self._wanted.get(key):
                self._noted[key] = _as_number(leaf)
            elif key in self._wanted and is_tensor:
                self._noted[key] = leaf.clone()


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
    """A tracer has tensors where eager code has sizes."""
    if isinstance(value, torch.Tensor):
        return value.to(torch.float32).sum()
    if isinstance(value, (bool, torch.SymBool)):
        value = torch.sym_ite(value, 1, 0)
    return torch.full((), -torch.inf if value is None else value, dtype=torch.float32)


def is_at_fault(error: BaseException | None) -> bool:
    """Whether it is a harness's own code that an export has failed on."""
    package = str(Path(__file__).parents[1])
    for link in causes(error) if error else ():
        real = [frame.f_code.co_filename for frame, _ in walk_tb(link.__traceback__)]
        files = [file for file, _ in dynamo_frames(link)] or real
        innermost = files[-1] if __file__ in files else ""
        if innermost.startswith(package) and not is_user_file(innermost):
            return True
    return False


def _answers(replay: ReplayedCall, templates: _Templates) -> dict[str, list[Any]]:
    answers: dict[str, list[Any]] = {}
    own = [s for s in templates if isinstance(s, StubbedCall) and s.replay == replay]
    for slot in sorted(own):
        answers.setdefault(slot.path, []).append(templates[slot])
    return answers


def _mirror(
    harness: nn.Module, modules: Mapping[str, nn.Module], roots: Sequence[str]
) -> None:
    """Give ``harness`` the modules at ``roots`` and no others, at their own paths."""
    if "" in roots:
        share_members(harness, modules[""])
        return
    holders = {"": harness}
    for root in roots:
        if any(outer in roots for outer in ancestors(root)):
            continue
        for path in (*ancestors(root)[1:], root):
            if path not in holders:
                holders[path] = modules[path] if path == root else nn.Module()
                parent, _, name = path.rpartition(".")
                adopt(holders[parent], name, holders[path])
