"""A scene as a module that any exporter accepts: tensors in, tensors out.

Recorded values come in as inputs, so that their sizes are as dynamic as in the model.
What a stand-in is given goes out as outputs, so that the code before it is checked.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from fxwidgets.blame.scenes import Answer, Recording, Replay, Scene, Slot
from fxwidgets.compat.modules import adopt, share_members, silence_hooks
from fxwidgets.compat.patching import patch, patch_scope
from fxwidgets.compat.tensors import version
from fxwidgets.records.modules import ancestors
from fxwidgets.values.inputs import InputSet, leaf_kind
from fxwidgets.values.nested import Layout, rebuild, take_apart

_FEW = 8


class Event(NamedTuple):
    """One output of a harness: a tensor that a call took or gave.

    Attributes:
        maker: The module whose own code ran last before it, as far as taps show.
    """

    path: str
    side: str
    nth: int
    name: str
    maker: str

    def __str__(self) -> str:
        call = f", call {self.nth}" if self.nth else ""
        return f"{self.name} of {self.path or 'the model'}{call}"


class _Input(NamedTuple):
    """A leaf that comes in as an input: a tensor, or an integer as a tensor's size."""

    position: int
    offset: int | None = None


@dataclass(frozen=True)
class _Template:
    layout: Layout
    leaves: list[Any]

    def filled(self, inputs: Sequence[torch.Tensor], *, fresh: bool = False) -> Any:
        def leaf(part: Any) -> Any:
            if not isinstance(part, _Input):
                return part
            tensor = inputs[part.position]
            if part.offset is not None:
                return tensor.shape[0] + part.offset
            # Autograd forbids writing in place to an input that it tracks.
            return tensor.clone() if fresh or tensor.requires_grad else tensor

        return rebuild(self.layout, [leaf(part) for part in self.leaves])


class Harness(nn.Module):
    """Replays a recording. Its submodules have the paths that they have in the model.

    Attributes:
        input_sets: Its own inputs, by the index of the model's.
        events: What each of its outputs is. They are fixed by its first run, and a run
            that misses one returns NaN there.
        root_inputs: The position of each input that is one of the model's own.
    """

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        scene: Scene,
        recording: Recording,
        example: int,
    ) -> None:
        super().__init__()
        self.training = False
        _mirror(self, modules, scene.tops)
        flat: dict[int, list[torch.Tensor]] = {i: [] for i in recording.values}
        ordered = [recording.values[example], *recording.values.values()]
        slots = dict.fromkeys(slot for values in ordered for slot in values)
        templates = {s: _template(s, recording, ordered, flat) for s in slots}
        self.input_sets = {i: InputSet(tuple(each), {}) for i, each in flat.items()}
        root = templates.get(Replay("", "", 0))
        parts = root.leaves if root else []
        self.root_inputs = [p.position for p in parts if isinstance(p, _Input)]
        # Apart from the module, since an export copies and inspects its attributes.
        self.player = _Player(modules, scene, templates).handle()

    @property
    def events(self) -> list[Event]:
        return self.player().events or []

    @contextmanager
    def setting(self) -> Iterator[None]:
        """Put the stand-ins and taps in place."""
        with patch_scope():
            self.player().install()
            yield

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.player().play(tensors)


class _Player:
    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        scene: Scene,
        templates: dict[Slot, _Template],
    ) -> None:
        self.events: list[Event] | None = None
        self._modules = {p: modules[p] for p in (*scene.cuts, *scene.taps)}
        self._scene = scene
        self._replays = [
            (slot.path, modules[slot.path], template, _answers(slot, templates))
            for slot, template in templates.items()
            if isinstance(slot, Replay)
        ]
        self._is_installed = False

    def handle(self) -> Callable[[], "_Player"]:
        return lambda: self

    def install(self) -> None:
        if self._is_installed:
            return
        patch(self, "_is_installed", lambda _: True)
        for path, module in self._modules.items():
            if path in self._scene.cuts:
                silence_hooks(module)
                patch(module, "forward", partial(self._standing_in, path))
            else:
                patch(module, "forward", partial(self._tapping, path, module))

    def play(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._tensors = tensors
        self._noted: dict[tuple[str, str, int, str], torch.Tensor] = {}
        self._new: dict[object, tuple[Event, torch.Tensor]] = {}
        self._counts: dict[tuple[str, str], int] = {}
        self._wanted = {event[:4] for event in self.events or ()}
        for path, module, template, answers in self._replays:
            self._answers = {cut: list(values) for cut, values in answers.items()}
            self._running = [path]
            args, kwargs = template.filled(tensors)
            self._note(path, "out", module(*args, **kwargs))
        if self.events is None:
            self.events = [event for event, _ in self._new.values()]
        outputs = [self._noted.get(event[:4]) for event in self.events]
        self._tensors, self._noted, self._new = (), {}, {}
        return tuple(torch.full((), torch.nan) if t is None else t for t in outputs)

    def _standing_in(self, path: str, _: object) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            self._note(path, "in", dict(enumerate(args)) | kwargs)
            return self._answers[path].pop(0).filled(self._tensors, fresh=True)

        return forward

    def _tapping(self, path: str, module: nn.Module, own: Any) -> Callable[..., Any]:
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
        tensors = _tensors(value, f"{side}put")
        for name, tensor in tensors:
            key = path, side, nth, name
            if self.events is None:
                # A cache passes through every layer, mostly unchanged.
                state = (id(tensor), version(tensor)) if len(tensors) > _FEW else key
                self._new.setdefault(state, (Event(*key, self._running[-1]), tensor))
            if self.events is None or key in self._wanted:
                self._noted[key] = tensor.clone()


def _tensors(value: Any, name: str) -> list[tuple[str, torch.Tensor]]:
    """The tensors in ``value`` by name, in a form that Dynamo can mostly trace."""
    if isinstance(value, torch.Tensor):
        return [(name, value)]
    if isinstance(value, (tuple, list, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for k, item in items for found in _tensors(item, f"{name}[{k}]")]
    if value is None or isinstance(value, (bool, int, float, str)):
        return []
    named = take_apart(value).named(name)
    return [(label, leaf) for label, leaf in named if isinstance(leaf, torch.Tensor)]


def _answers(replay: Replay, templates: dict[Slot, _Template]) -> dict[str, list[Any]]:
    answers: dict[str, list[Any]] = {}
    own = [s for s in templates if isinstance(s, Answer) and s.replay == replay]
    for slot in sorted(own):
        answers.setdefault(slot.path, []).append(templates[slot])
    return answers


def _template(
    slot: Slot,
    recording: Recording,
    ordered: list[dict[Slot, Any]],
    flat: dict[int, list[torch.Tensor]],
) -> _Template:
    """The form of a slot's value. Its tensors on each input set are added to ``flat``.

    An input set on which the slot is empty, or of another form, borrows the value.
    """
    layout, model = take_apart(
        next(values[slot] for values in ordered if slot in values)
    )
    by_set = {}
    for index, values in recording.values.items():
        own = take_apart(values.get(slot))
        fits = own.layout == layout and _kinds(own.leaves) == _kinds(model)
        by_set[index] = own.leaves if fits else model
    leaves = []
    for at, leaf in enumerate(model):
        column = {index: each[at] for index, each in by_set.items()}
        offset = None
        if type(leaf) is int and len(set(column.values())) > 1:
            offset = min(column.values()) - 2  # Sizes 0 and 1 would be specialised.
            column = {i: torch.empty(n - offset, 0) for i, n in column.items()}
        elif not isinstance(leaf, torch.Tensor):
            leaves.append(leaf)
            continue
        leaves.append(_Input(len(next(iter(flat.values()))), offset))
        for index, tensor in column.items():
            flat[index].append(tensor)
    return _Template(layout, leaves)


def _kinds(leaves: list[Any]) -> list[Any]:
    return [leaf_kind(x) if isinstance(x, torch.Tensor) else type(x) for x in leaves]


def _mirror(
    harness: nn.Module, modules: Mapping[str, nn.Module], tops: Sequence[str]
) -> None:
    """Give ``harness`` the modules at ``tops`` and no others, at their own paths."""
    if "" in tops:
        share_members(harness, modules[""])
        return
    holders = {"": harness}
    for top in tops:
        if any(outer in tops for outer in ancestors(top)):
            continue
        for path in (*ancestors(top)[1:], top):
            if path not in holders:
                holders[path] = modules[path] if path == top else nn.Module()
                parent, _, name = path.rpartition(".")
                adopt(holders[parent], name, holders[path])
