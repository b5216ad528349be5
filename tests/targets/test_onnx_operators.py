"""Real limits of the exporter and of onnxruntime, and the advice for them."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from onnxscript import opset18 as op
from torch import nn

from fxwidgets import explore, minimize
from tests.bisection.planted import Step, around, sample
from tests.targets.onnx_runs import (
    INPUTS,
    assert_reproduces,
    blamed,
    explored,
    line_of,
)
from tests.tiny_models import VOCABULARY, built, llama, token_sets

aten = torch.ops.aten


def pool(x):
    return F.avg_pool2d(x, 3, 1, 1, divisor_override=2)


@pytest.mark.slow
def test_every_untranslated_operator_is_listed_at_once():
    def three(x):
        low = torch.cummin(x, 1).values
        second = torch.cond(x.sum() > 0, lambda x: x.cummax(1)[0], torch.cos, (x,))
        return low + second + torch.digamma(x.abs() + 1)

    report = explored(three)
    assert {op for _, _, op in blamed(report)} == {
        "aten.cummin",
        "aten.cummax",
        "aten.digamma",
    }
    assert {culprit[:2] for culprit in blamed(report)} == {("no-translation", "1")}


@pytest.mark.slow
def test_a_program_with_data_dependent_sizes_can_be_searched():
    report = explored(lambda x: torch.unique(x.round()).sum() + x.median())
    assert blamed(report) == [("no-translation", "1", "aten.median")]


@pytest.mark.slow
def test_a_custom_translation_fixes_a_missing_one():
    def running_maximum(x, dim):
        rank = len(x.shape)
        length = x.shape[dim]
        peak, _ = op.MaxPool(x, kernel_shape=[length], pads=[length - 1, 0])
        assert (dim, rank) == (2, 3)
        return peak, op.Cast(peak, to=7)

    model = around(lambda x: x.cummax(2).values)
    (culprit,) = explored(model).culprits
    assert "custom_translation_table={torch.ops.aten.cummax.default:" in culprit.advice
    table = {aten.cummax.default: running_maximum}
    assert explored(model, custom_translation_table=table).outcome == "ok"


def test_a_translation_that_raises_is_told_from_a_missing_one():
    def unfinished(x):
        raise NotImplementedError("to do")

    report = explored(
        torch.sin, custom_translation_table={aten.sin.default: unfinished}
    )
    assert (
        "translation raises `NotImplementedError: to do`" in report.culprits[0].reason
    )
    assert "your own" in report.culprits[0].advice


def mean_by_scatter(x):
    return torch.zeros_like(x).scatter_reduce(2, (x > 0).long(), x, "mean")


def mean_by_sums(x):
    group = (x > 0).long()
    counts = torch.ones_like(x).scatter_add(2, group, torch.ones_like(x))
    return torch.zeros_like(x).scatter_add(2, group, x) / counts


def attend(x, *, zeroing=False):
    position, heads = torch.arange(x.shape[1]), x.unsqueeze(1)
    mask = position[None, :] < position[:, None]
    mixed = F.scaled_dot_product_attention(heads, heads, heads, mask)
    return mixed * mask.any(-1, keepdim=True) if zeroing else mixed


ADVICE = {
    "complex": (
        lambda x: torch.fft.rfft(x).square().real,
        ("no-translation", "view_as_real"),
        lambda x: (
            (p := torch.view_as_real(torch.fft.rfft(x)))[..., 0] ** 2 - p[..., 1] ** 2
        ),
    ),
    "type promotion": (
        lambda x: x.clamp(-1, 0.5),
        ("operator-crash", "both bounds as floats"),
        lambda x: x.clamp(-1.0, 0.5),
    ),
    "float64 kernel": (
        lambda x: x.double().tan(),
        ("no-runtime-kernel", "`float64` inputs with `.to(torch.float32)`"),
        lambda x: x.double().to(torch.float32).tan().double(),
    ),
    "boolean where": (
        lambda x: torch.where(x > 0, x > 1, x < -1),
        ("no-runtime-kernel", "(c & a) | (~c & b)"),
        lambda x: ((x > 0) & (x > 1)) | (~(x > 0) & (x < -1)),
    ),
    "scatter mean": (mean_by_scatter, ("wrong-operator", "scatter_add"), mean_by_sums),
    "pool divisor": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, True, False, 2),
        (
            "wrong-operator",
            "`F.avg_pool2d(F.pad(x, (0, 1, 0, 1)), (3, 3), (2, 2), (1, 1)) * 9 / 2`",
        ),
        lambda x: F.avg_pool2d(F.pad(x, (0, 1, 0, 1)), (3, 3), (2, 2), (1, 1)) * 9 / 2,
    ),
    "idle squeeze": (
        lambda x: x.tanh().squeeze(1),
        ("operator-crash", "Axis 1 does not have size 1"),
        lambda x: x.tanh(),
    ),
    "mixed dtypes": (
        lambda x: torch.stack([x > 0, x]),
        ("operator-crash", "`.to(torch.float32)`"),
        lambda x: torch.stack([(x > 0).to(torch.float32), x.to(torch.float32)]),
    ),
    "masked row": (
        attend,
        ("wrong-operator", "mask.any(-1, keepdim=True)"),
        lambda x: attend(x, zeroing=True),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("faulty", "expected", "fixed"), ADVICE.values(), ids=ADVICE)
def test_following_the_advice_gives_ok(faulty, expected, fixed):
    (culprit,) = explored(faulty).culprits
    assert (culprit.kind, culprit.module, culprit.file) == (expected[0], "1", __file__)
    assert expected[1] in culprit.advice
    torch.testing.assert_close(fixed(INPUTS[0]), faulty(INPUTS[0]))
    assert explored(fixed).outcome == "ok"


@pytest.mark.slow
def test_an_unsorted_topk_differs_until_it_is_sorted_as_advised():
    x = sample(4, 32)
    (culprit,) = explored(Step(lambda x: x.topk(9, sorted=False)[0]), x).culprits
    assert "`sorted=True`" in culprit.advice
    assert explored(Step(lambda x: x.topk(9, sorted=True)[0]), x).outcome == "ok"


@pytest.mark.slow
def test_mixtral_is_blamed_on_its_experts_and_exports_as_advised():
    config = transformers.MixtralConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        num_local_experts=4,
        use_cache=False,
    )
    model, inputs = built(transformers.MixtralForCausalLM, config), token_sets()[0]
    (culprit,) = explored(model, inputs).culprits
    assert culprit.module == "model.layers.0.mlp.experts"
    assert "grouped_mm" in culprit.op
    assert 'set_experts_implementation("batched_mm")' in culprit.advice
    model.set_experts_implementation("batched_mm")
    assert explored(model, inputs).outcome == "ok"


def test_every_missing_kernel_is_listed():
    report = explored(lambda x: x.double().tan().float() + (x * 9).short().relu())
    assert [op for _, _, op in blamed(report)] == ["aten.tan", "aten.relu"]
    assert [c.onnx_nodes[0].split()[0] for c in report.culprits] == ["Tan", "Relu"]


def test_a_missing_kernel_is_placed_in_a_torch_script_export():
    model = nn.Sequential(nn.Identity(), around(lambda x: x.double().tan()))
    report = explored(model, exporter="torch_script")
    assert [culprit[:2] for culprit in blamed(report)] == [("no-runtime-kernel", "1.1")]


def quick_gelu(x):
    return op.Mul(x, op.Sigmoid(op.Mul(x, op.CastLike(1.702, x))))


@pytest.mark.slow
def test_a_wrong_silu_in_a_llama_is_found_at_both_nodes_and_no_other(tmp_path):
    table = {aten.silu.default: quick_gelu}
    model = llama(2, use_cache=False)
    report = explored(model, token_sets(), custom_translation_table=table)
    assert blamed(report) == [
        ("wrong-operator", f"model.layers.{layer}.mlp.act_fn", "aten.silu")
        for layer in (0, 1)
    ]
    (search,) = [search for search in report.bisections if search.over == "nodes"]
    own = [item.name for item in search.items if (item.own_error or 0) > 1e-4]
    inherited = [item for item in search.items if (item.inherited_error or 0) > 1e-4]
    assert own == ["silu", "silu_1"]
    assert len(inherited) > 10
    assert_reproduces(report.culprits[1], tmp_path)


@pytest.mark.slow
def test_a_wrong_shape_is_blamed_and_not_the_node_that_raises_on_it():
    table = {aten.cos.default: lambda x: op.Concat(x, x, axis=1)}
    model = around(lambda x: x.cos() + x.sin())
    report = explored(model, custom_translation_table=table)
    assert report.outcome == "run_failed"
    assert blamed(report) == [("wrong-operator", "1", "aten.cos")]


@pytest.mark.slow
def test_a_fault_behind_one_that_gives_nan_is_found_too():
    table = {aten.cos.default: lambda x: op.Log(op.Neg(op.Abs(x)))}
    report = explored(lambda x: pool(x.cos()), custom_translation_table=table)
    assert [op for _, _, op in blamed(report)] == ["aten.cos", "aten.avg_pool2d"]


@pytest.mark.slow
def test_a_fault_that_only_one_input_set_shows_is_found():
    inputs = [sample(2, 8).abs(), -sample(3, 8).abs()]
    table = {aten.relu.default: lambda x: op.Abs(x)}
    model = nn.Sequential(nn.ReLU(), nn.Tanh())
    (culprit,) = explored(model, inputs, custom_translation_table=table).culprits
    assert (culprit.module, culprit.difference.input_set) == ("0", 1)


@pytest.mark.slow
def test_a_wrong_operator_whose_error_reaches_no_output_is_not_blamed():
    report = explored(lambda x: pool(x) * 0 + mean_by_scatter(x))
    assert [op for _, _, op in blamed(report)] == ["aten.scatter_reduce"]
    assert any("avg_pool2d" in n for search in report.bisections for n in search.notes)


@pytest.mark.slow
def test_an_error_within_tolerance_is_blamed_if_a_later_node_amplifies_it(tmp_path):
    report = explored(lambda x: torch.expm1(x * 1e-7) * 1e7)
    assert blamed(report) == [("wrong-operator", "1", "aten.expm1")]
    assert_reproduces(report.culprits[0], tmp_path)


def test_rounding_that_the_model_amplifies_is_no_operators_fault():
    report = explored(lambda x: F.layer_norm(x + 3000, (8,)))
    assert report.outcome == "mismatch"
    assert blamed(report) == [("rounding", None, None)]
    assert "accumulated-rounding" in {d.rule for d in report.diagnostics}


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(3, 1, 1, divisor_override=2)

    def forward(self, x):
        with torch.no_grad():
            pooled = self.pool(x.cos())
            return pooled.sin()


@pytest.mark.slow
def test_an_operator_in_a_no_grad_block_keeps_its_module_and_line():
    (culprit,) = explored(Frozen()).culprits
    assert (culprit.module, line_of(culprit)) == ("pool", "pooled = self.pool(x.cos())")


@pytest.mark.slow
def test_an_operator_in_a_branch_of_cond_is_named():
    def branching(x):
        return torch.cond(x.abs().sum() > 0, lambda x: pool(x.cos()), torch.sin, (x,))

    assert blamed(explored(branching)) == [("wrong-operator", "1", "aten.avg_pool2d")]


@pytest.mark.slow
def test_a_tiny_memory_budget_changes_no_finding():
    model = around(lambda x: pool(x.cos()).sin())
    report = explore(
        model, INPUTS, exporter="onnx", memory_budget=2_000, progress=False
    )
    assert [culprit.op for culprit in report.culprits] == ["aten.avg_pool2d"]


@pytest.mark.slow
def test_minimize_takes_onnx_by_name():
    def writing(x):
        x = x.clone()
        x[:, 0].add_(1)
        return pool(x)

    search = minimize(around(writing), INPUTS[0], "onnx", find_all=True)
    assert [culprit.op for culprit in search.culprits] == ["aten.avg_pool2d"]


def test_a_wrong_dtype_is_blamed_and_not_the_node_that_is_handed_it():
    table = {aten.cos.default: lambda x: op.Cast(op.Cos(x), to=11)}
    report = explored(lambda x: x.cos() + x, custom_translation_table=table)
    assert blamed(report) == [("wrong-operator", "1", "aten.cos")]
    assert "`float64`, not `float32`" in report.culprits[0].reason


@pytest.mark.slow
def test_a_translation_that_returns_its_input_is_blamed_and_not_that_input():
    table = {aten.neg.default: lambda x: x}
    report = explored(lambda x: x.cos().neg().exp(), custom_translation_table=table)
    assert [op for _, _, op in blamed(report)] == ["aten.neg"]


@pytest.mark.slow
def test_batch_norm_in_training_mode_differs_until_eval_is_called():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
    (culprit,) = explored(model, sample(6, 8)).culprits
    assert (culprit.module, culprit.kind) == ("1", "wrong-operator")
    assert "model.eval()" in culprit.advice
    assert explored(model.eval(), sample(6, 8)).outcome == "ok"
