"""``record_calls`` takes memory that is linear in the calls, and bounded."""

import pytest
import torch
from torch import nn

from fxwidgets import record_calls
from fxwidgets.eager import recorded_calls
from tests import tiny_models


def test_of_a_long_generation_it_keeps_the_start_and_each_doubling():
    model, prompt = tiny_models.llama(1), torch.ones(1, 2, dtype=torch.long)
    steps = {"min_new_tokens": 150, "max_new_tokens": 150, "do_sample": False}

    with (
        pytest.warns(UserWarning, match="kept 34 calls and dropped 116: .* growing"),
        record_calls(model) as calls,
    ):
        model.generate(prompt, **steps)

    assert calls.positions[:32] == [*range(32)]
    assert calls.dropped + len(calls.inputs) == 150
    cached = [each.kwargs["cache"].get_seq_length() for each in calls.inputs]
    assert cached[1:] == [position + 1 for position in calls.positions[1:]]
    assert cached[-1] >= 2 * cached[-2] >= 4 * cached[-3]
    assert len(calls.tree["lm_head"].calls) == len(calls.inputs)


def test_calls_that_do_not_keep_growing_are_all_kept():
    model = nn.Linear(4, 4)

    with record_calls(model) as calls:
        for rows in [3] * 100 + [*range(1, 20)] * 5:
            model(torch.ones(rows, 4))

    assert (len(calls.inputs), calls.dropped) == (195, 0)


@pytest.mark.parametrize(("megabytes", "kept"), [(1, 8), (5, 4)])
def test_the_total_is_bounded_but_a_few_large_calls_fit(megabytes, kept, monkeypatch):
    monkeypatch.setattr(recorded_calls, "MAX_BYTES", 8 << 20)
    model, x = nn.Identity(), torch.zeros(megabytes << 20, dtype=torch.uint8)

    with (
        pytest.warns(UserWarning, match="do not fit in 8 MB"),
        record_calls(model) as calls,
    ):
        results = [model(x) for _ in range(20)]

    assert (calls.positions, calls.dropped) == ([*range(kept)], 20 - kept)
    assert all(result is x for result in results)
