import gc

import pytest
import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager

from fxwidgets import profile_scaling


def chain(length):
    return nn.Sequential(*(nn.ReLU() for _ in range(length))), torch.ones(2)


def linear(module):
    for _ in module.graph.nodes:
        sum(range(20_000))
    return PassResult(module, False)


def quadratic(module):
    for _ in module.graph.nodes:
        for _ in module.graph.nodes:
            sum(range(1_000))
    return PassResult(module, False)


def test_a_quadratic_pass_is_flagged_and_neither_a_linear_one_nor_their_manager():
    passes = [PassManager([linear, quadratic])]
    profile = profile_scaling(chain, [80, 10, 20, 40], passes=passes, decompose=False)
    assert [p.name for p in profile.flagged if p.stage == "your passes"] == [
        "quadratic"
    ]
    assert profile["quadratic"].exponent == pytest.approx(2, abs=0.5)
    assert profile["linear"].seconds[-1] > 0.01  # Slow enough to have been flagged.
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
