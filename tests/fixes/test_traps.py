"""Rewrites that agree on the examples, and would be wrong on other inputs."""

import math

import pytest
import torch
from torch import nn

from tests.fixes.repairing import assert_agree, repair, scripted, with_diffs_applied

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def floats(*sizes):
    torch.manual_seed(0)
    return [(torch.randn(*size),) for size in sizes]


class GuardsALookup(nn.Module):
    exporter = "fx"
    sets = tuple((torch.ones(n), torch.tensor(n)) for n in (2, 3))
    trap = torch.ones(2), torch.tensor(999)

    def forward(self, x, step):
        levels = torch.linspace(1, 2, 1000)
        if step < 999 and levels[step + 1] > 0:
            return x * 2
        return x


class BreaksBeforePadding(nn.Embedding):
    exporter = "fx"
    sets = tuple((torch.ones(n, 3, dtype=torch.long),) for n in (2, 3))
    trap = (torch.tensor([[1, 2, -100], [1, 2, -100]]),)

    def __init__(self):
        super().__init__(4, 4)

    def forward(self, ids):
        total = super().forward(ids[:, 0])
        for at in (1, 2):
            if (ids[:, at] == -100).any():
                break
            total = total + super().forward(ids[:, at])
        return total


class Limits(nn.Module):
    def forward(self, x):
        return x / x.abs().max() if x.abs().max() > 1 else x


class WritesThroughAnAlias(nn.Module):
    exporter = "fx"
    sets = floats((2, 9), (3, 9))
    trap = (torch.linspace(-0.1, 0.1, 18).view(2, 9),)

    def __init__(self):
        super().__init__()
        self.limit = Limits()

    def forward(self, x):
        x = x * 3
        return self.limit(x).relu_() + x


class AddsBytes(nn.Module):
    exporter = "torch_script"
    sets = tuple((torch.arange(n).byte(),) for n in (20, 30))
    trap = (torch.arange(200, 250).byte(),)

    def forward(self, image):
        return image.float() - (image.max().item() + image.min().item()) / 2


class TakesTheLarger(nn.Module):
    exporter = "fx"
    sets = floats((2, 4), (3, 4))
    trap = (torch.tensor([[1.0, math.nan, 2, 3]] * 2),)

    def forward(self, x):
        return x.nan_to_num() / max(1.0, x.std().item())


class BroadcastsAtOtherBatches(nn.Module):
    exporter = "fx"
    sets = floats((1, 4), (1, 6))
    trap = (torch.rand(3, 4) + 5,)

    def forward(self, x):
        if x.mean() > 2:
            x = x.mean(0, keepdim=True)
        return x.sin()


class CropsLongInputs(nn.Module):
    exporter = "torch_script"
    sets = floats((2, 4), (3, 6))
    trap = (torch.rand(2, 600),)

    def forward(self, x):
        if x.mean() > 0:
            x = x[:, :512] * 2
        return x.sum(1)


class KeepsANormInTraining(nn.Module):
    exporter = "torch_script"
    sets = floats((4, 4), (6, 4))
    trap = (torch.rand(5, 4) + 3,)

    def __init__(self):
        super().__init__()
        self.layers = [nn.BatchNorm1d(4)]

    def forward(self, x):
        return self.layers[0](x)


@pytest.mark.parametrize(
    ("cls", "outcome"),
    [
        (GuardsALookup, "ok"),
        (BreaksBeforePadding, "export_failed"),
        (WritesThroughAnAlias, "export_failed"),
        (AddsBytes, "ok"),
        (TakesTheLarger, "ok"),
        (BroadcastsAtOtherBatches, "ok"),
        (CropsLongInputs, "ok"),
        (KeepsANormInTraining, "export_failed"),
    ],
)
def test_a_fix_holds_on_the_trap_or_is_not_kept(cls, outcome, tmp_path):
    model = cls().eval()

    report = repair(model, [*cls.sets], exporter=cls.exporter)

    assert (report.outcome, bool(report.fixes)) == (outcome, outcome == "ok"), report
    if outcome == "ok":
        edited = getattr(with_diffs_applied(report, __file__, tmp_path), cls.__name__)
        assert_agree(edited().eval(), model, *cls.trap)
    if outcome == "ok" and cls is not BroadcastsAtOtherBatches:  # Its batch is static.
        with scripted(report, model, *cls.sets[0]) as program:
            assert_agree(program, model, *cls.trap)


@pytest.mark.parametrize("fault", [None, lambda x: torch.from_numpy(x.numpy())])
def test_a_branch_that_cannot_be_exported_is_not_put_into_cond(fault):
    class Guards(nn.Module):
        def forward(self, x):
            if x.abs().mean() > 1e30:
                x = fault(x)
            return x

    report = repair(Guards().eval(), floats((2, 4), (3, 4)))

    assert report.outcome == "export_failed"
    assert all("torch.cond" not in fix.diff for fix in report.fixes)


def test_a_loop_is_not_blamed_for_a_branch_at_size_1_beside_it():
    class Decays(nn.Module):
        def forward(self, x):
            state = x[:, 0] * (3 if x.size(1) == 1 else 1)
            for at in range(x.size(1)):
                state = state * 0.5 + x[:, at]
            return state

    model, sets = Decays().eval(), floats((2, 4), (3, 6))

    report = repair(model, sets)

    assert (report.outcome, report.limits) == ("ok", []), report
    with scripted(report, model, *sets[0]) as program:
        for inputs in floats((2, 1), (4, 9)):
            assert_agree(program, model, *inputs)


def test_a_fix_for_other_sizes_is_dropped_if_the_examples_then_fail():
    class PadsShortInputs(nn.Module):
        def forward(self, x):
            state, parts = x[:, 0], []
            for at in range(x.size(1)):
                state = state * 0.5 + x[:, at]
            if x.size(1) < 4:
                x = nn.functional.pad(x, (0, 4 - x.size(1)))
            if x[:, 3:].numel() > 0:
                parts.append(x[:, 3:].sum(1))
            return state + sum(parts)

    report = repair(PadsShortInputs().eval(), floats((2, 6), (3, 9)))

    assert report.outcome == "ok", report
    assert "torch.cond" not in report.fixes[0].diff
    assert any("at least 4" in limit.text for limit in report.limits), report


def test_a_write_through_data_is_not_handed_to_a_tracer_that_loses_it():
    class Clamps(nn.Module):
        def forward(self, x):
            y = x * 2
            y.data.clamp_(-1, 1)
            return y

    report = repair(Clamps().eval(), floats((2, 4), (3, 4)), exporter="torch_script")

    assert (report.outcome, report.fixes) == ("mismatch", [])


def test_a_value_that_a_trace_froze_is_repaired_though_no_probe_showed_it():
    class Skips(nn.Module):
        def forward(self, x):
            if x.isinf().any().item():
                return x.sign()
            return x.nan_to_num() if x.isnan().any() else x * 2

    model, sets = Skips().eval(), floats((2, 4), (3, 4))

    report = repair(model, sets, exporter="torch_script")

    assert (len(report.fixes), report.limits) == (1, [])
    with scripted(report, model, *sets[0]) as program:
        assert_agree(program, model, *TakesTheLarger.trap)
