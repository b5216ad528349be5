import gc
import time

import pytest
import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager

from fxwidgets import profile_scaling


def chain(length):
    return nn.Sequential(*(nn.ReLU() for _ in range(length))), torch.ones(2)


@pytest.mark.slow
def test_a_quadratic_pass_is_flagged_and_neither_a_linear_one_nor_their_manager(
    monkeypatch,
):
    spent = []  # Only the two passes advance the clock.
    monkeypatch.setattr(time, "thread_time", lambda: sum(spent))

    def linear(module):
        spent.append(0.01 * len(module.graph.nodes))
        return PassResult(module, False)

    def quadratic(module):
        spent.append(0.0001 * len(module.graph.nodes) ** 2)
        return PassResult(module, False)

    passes = [PassManager([linear, quadratic])]
    profile = profile_scaling(chain, [80, 10, 20, 40], passes=passes, decompose=False)
    assert [(p.name, p.stage) for p in profile.flagged] == [
        ("quadratic", "your passes")
    ]
    assert profile["quadratic"].exponent == pytest.approx(2)
    assert profile["linear"].exponent == pytest.approx(1)
    # Slow enough to have been flagged.
    seconds = [0.01 * nodes for nodes in profile["linear"].nodes]
    assert profile["linear"].seconds == pytest.approx(seconds)
    assert profile.sizes == (10, 20, 40, 80)
    assert str(profile).startswith("✕ Faster than linear growth:")
    assert (profile.to_frame()["name"] == "linear").sum() == 4
    assert gc.isenabled()


def test_graphs_of_one_size_give_no_verdict():
    profile = profile_scaling(lambda n: (nn.ReLU(), torch.ones(n)), [2, 200], repeats=1)
    assert {scaling.exponent for scaling in profile.passes} == {None}
    assert "differ too little" in str(profile)
    assert "decomposition" in {scaling.stage for scaling in profile.passes}


def test_a_failing_pass_raises_and_names_the_size():
    with pytest.raises(ZeroDivisionError) as raised:
        profile_scaling(chain, [2, 4], passes=[lambda module: 1 / 0])
    assert "size 2" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("build", "sizes", "error", "message"),
    [
        (chain, [4, 4], ValueError, "two or more different"),
        (chain, 4, ValueError, "two or more different"),
        (lambda size: nn.ReLU(), [2, 4], TypeError, r"must return \(model, inputs\)"),
    ],
)
def test_misuse_is_refused(build, sizes, error, message):
    with pytest.raises(error, match=message):
        profile_scaling(build, sizes)
