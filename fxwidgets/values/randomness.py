"""Seeding both sides of a comparison alike, and restoring random state afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from fxwidgets.compat.tensors import mps_generator

_SEED = 0


class RandomState:
    """Torch's generators, on the CPU and on any accelerator in use, at one moment."""

    def __init__(self) -> None:
        self._states = [(g, g.get_state()) for g in _generators()]

    def restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)

    def has_moved(self) -> bool:
        """Whether anything has drawn a random number since."""
        return any(not torch.equal(g.get_state(), s) for g, s in self._states)


@contextmanager
def seeded() -> Iterator[RandomState]:
    """Run the block from a fixed seed of torch's generators, then put them back."""
    before = RandomState()
    try:
        for generator in _generators():
            generator.manual_seed(_SEED)
        yield RandomState()
    finally:
        before.restore()


class HostRandomState:
    """The global generators of ``random`` and NumPy at one moment.

    They are never reseeded between calls: an export freezes what it draws from them,
    and the comparison must expose that fault.
    """

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy: Any = np.random.get_state(legacy=False)

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)

    def has_moved(self) -> bool:
        now: Any = np.random.get_state(legacy=False)
        old = self._numpy["state"]
        same = all(np.array_equal(old[key], now["state"][key]) for key in old)
        same = same and now["has_gauss"] == self._numpy["has_gauss"]
        return not same or random.getstate() != self._python


def _generators() -> list[torch.Generator]:
    generators = [torch.default_generator]
    # Asking a device that is not in use for its generators would initialise it.
    for device in (torch.cuda, torch.xpu):
        if device.is_initialized():
            generators += device.default_generators
    if torch.backends.mps.is_available():
        generators.append(mps_generator())
    return generators


def generator_state(value: object) -> Any:
    """The state of a generator of torch, NumPy or ``random``; else ``None``."""
    match value:
        case torch.Generator():
            return value.get_state().tolist()
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState():
            name, key, *rest = value.get_state()
            return name, key.tolist(), *rest  # type: ignore[attr-defined]
        case random.Random() if not isinstance(value, random.SystemRandom):
            return value.getstate()
    return None


def set_generator_state(generator: Any, state: Any) -> None:
    match generator:
        case torch.Generator():
            generator.set_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.RandomState():
            generator.set_state(state)
        case _:
            generator.setstate(state)
