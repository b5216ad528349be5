"""Draws from ``random`` and NumPy, whose results an export keeps as constants."""

import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fxwidgets.blame.line_traces import changes
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.models import outer_values
from fxwidgets.eager.places import Place
from fxwidgets.values.randomness import generator_state, set_generator_state

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def frozen_draws(
    context: RunContext, request: ExportRequest, loaded: LoadedProgram
) -> list[Place]:
    """The lines at which the model draws, if a call of the program draws nothing."""
    modules = context.modules.values()
    shared = [*_generators(outer_values(modules))]
    if not (context.eager_run.is_stateful or shared):
        return []
    generators = [*shared, *_generators(v for m in modules for v in vars(m).values())]

    def state() -> object:
        _, key, *position = np.random.get_state()
        own = [*map(generator_state, generators)]
        return random.getstate(), np.asarray(key).tobytes(), position, own

    saved = [*map(generator_state, shared)]
    try:
        example = request.eager_input_sets[request.example].copy()
        places = changes(context.runner, [example], state)
        if not (places and context.options.check and context.has_data):
            return places
        with loaded.running() as call:
            before = state()
            call(request.example_inputs)
            return places if state() == before else []
    finally:
        for generator, old in zip(shared, saved, strict=True):
            set_generator_state(generator, old)


def _generators(values: Iterable[Any]) -> Iterator[Any]:
    found = (value for value in values if isinstance(value, _GENERATORS))
    return (each for each in found if not isinstance(each, random.SystemRandom))
