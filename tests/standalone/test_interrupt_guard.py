"""Every entry point that runs torch's pipelines leaves no trace of an interrupt."""

import random

import pytest
import torch
from torch import fx, nn

import fxwidgets
from tests.interrupting import global_state

X = torch.ones(2)


def half_undone(*_):
    """What an export does when it is stopped between a patch and its ``finally``."""
    torch.set_grad_enabled(False)
    torch._C._dispatch_tls_set_dispatch_key_included(
        torch._C.DispatchKey.Functionalize, True
    )
    random.random()
    try:
        raise KeyboardInterrupt
    finally:
        raise AssertionError("torch trips over its own state")


def graph():
    return fx.symbolic_trace(lambda x: x.sin().cos())


def test_minimize_returns_the_search_so_far_and_blames_nothing():
    before = global_state()

    search = fxwidgets.minimize(graph(), X, half_undone)

    assert (search.finished, search.culprits) == (False, [])
    assert global_state() == before


@pytest.mark.parametrize(
    "call",
    [
        lambda: fxwidgets.run_passes(graph(), [half_undone], X),
        lambda: fxwidgets.profile_scaling(
            lambda n: (nn.ReLU(), X), [1, 2], passes=[half_undone]
        ),
    ],
    ids=["run_passes", "profile_scaling"],
)
def test_an_interrupt_that_torch_disguised_is_raised_as_one(call):
    fxwidgets.profile_scaling(lambda n: (nn.ReLU(), X), [1, 2], repeats=1)  # Imports.
    before = global_state()

    with pytest.raises(KeyboardInterrupt):
        call()

    assert global_state() == before
