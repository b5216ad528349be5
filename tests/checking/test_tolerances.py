"""Default tolerances follow a result's scale and precision, in every entry point."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

from fxwidgets import minimize, run_passes
from tests.bisection.planted import Step, around, sample
from tests.exploring import explore
from tests.targets.onnx_runs import assert_reproduces, blamed, explored

aten = torch.ops.aten
X = sample(4, 8)
BF16 = torch.bfloat16


def rewriting(old, new):
    """A pass that calls ``new`` in place of ``old``, in subgraphs too."""

    def rewrite(module):
        for graph in module.modules():
            if isinstance(graph, fx.GraphModule):
                for node in graph.graph.find_nodes(op="call_function", target=old):
                    node.target = new
                graph.recompile()
        return module

    return rewrite


def in_explore(model, rewrite, **options):
    def exporter(module, args, kwargs, dynamic_shapes):
        return rewrite(torch.export.export(module, args, kwargs).module())

    report = explore(model, X, exporter=exporter, **options)
    assert (report.outcome == "ok") == (not report.culprits)
    return report.culprits


def in_run_passes(model, rewrite, **options):
    program = torch.export.export(model, (X,))
    return run_passes(program, [rewrite], X, **options).culprits


def in_minimize(model, rewrite, **options):
    return minimize(model, X, lambda graph, _: rewrite(graph), **options).culprits


@pytest.fixture(params=[in_explore, in_run_passes, in_minimize])
def culprits(request):
    """The modules that an entry point blames for a rewrite."""
    return lambda *args, **options: [c.module for c in request.param(*args, **options)]


def one_percent_off(x):
    return x.sin() * 1.01


def by_cosine(x):
    """A sine that is right, and rounds differently."""
    return (x.double() - math.pi / 2).cos().to(x.dtype)


def reversed_sum(x, dims, keepdim=False):
    return x.flip(dims).double().sum(dims, keepdim).to(x.dtype)


WRONG_SINE = rewriting(aten.sin.default, one_percent_off)
RIGHT_SINE = rewriting(aten.sin.default, by_cosine)
RIGHT_SUM = rewriting(aten.sum.dim_IntList, reversed_sum)


def then(function):
    """A model in which module ``"1"`` takes a sine, and the next calls ``function``."""
    model = around(torch.sin)
    model[2] = Step(function)
    return model.eval()


def masked(y, value, kept):
    return y.masked_fill(torch.arange(y.shape[-1]) >= kept, value)


SCALES = {
    "small": lambda y: y * 1e-5,
    "tiny": lambda y: y * 1e-20,
    "large": lambda y: y * 1e6,
    "small scalar": lambda y: y.square().mean() * 1e-6,
    "small beside large": lambda y: (y * 1e-6, torch.arange(8.0) * 1e3),
    "few sentinels": lambda y: masked(y * 1e-5, -1e9, kept=7),
    "mostly sentinels": lambda y: masked(y * 1e-5, -1e9, kept=2),
    "mostly infinite": lambda y: masked(y * 1e-5, -math.inf, kept=2),
    "added mask": lambda y: y + masked(torch.zeros(8), -1e4, kept=2),
    "almost all masked": lambda y: F.pad(y * 1e-5, (1, 50_000), value=-1e9),
    "many classes": lambda y: (y.repeat(1, 6_000) * 3).softmax(-1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCALES)
def test_an_error_of_one_percent_is_found_at_any_scale(culprits, name):
    model = then(SCALES[name])
    assert culprits(model, WRONG_SINE) == ["1"]
    assert culprits(model, RIGHT_SINE) == []


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_output_that_is_only_cancellation_noise_agrees(culprits, scale, dtype):
    def residue(y):
        y = y.to(dtype) * scale / 3
        return (y - y.mean(-1, keepdim=True)).sum(-1)

    assert culprits(then(residue), RIGHT_SUM) == []


def test_noise_is_estimated_for_a_model_that_is_all_float64():
    x = sample(4, 8).double() / 3
    program = torch.export.export(Step(lambda x: (x - x.mean()).sum((0, 1))), (x,))
    (record,) = run_passes(program, [RIGHT_SUM], x)
    assert record.difference.close
    assert 0 < record.difference.absolute < record.difference.atol < 1e-6


@torch.library.custom_op("fxwidgets_tests::float32_only", mutates_args=())
def float32_only(x: torch.Tensor) -> torch.Tensor:
    return x @ torch.eye(8, dtype=torch.float32)


float32_only.register_fake(torch.empty_like)


def test_noise_is_measured_past_an_operator_with_no_float64_kernel(culprits):
    model = then(lambda y: F.layer_norm(float32_only(y), (8,)).sum(-1))
    assert culprits(model, RIGHT_SUM) == []


@pytest.mark.slow
def test_noise_in_one_output_hides_no_error_in_another(culprits):
    model = then(lambda y: ((y - y.mean(-1, keepdim=True)).sum(-1), y * 1e-7))
    assert culprits(model, lambda graph: WRONG_SINE(RIGHT_SUM(graph))) == ["1"]


class Halves(nn.Module):
    """Takes a sine in float32, and has a bfloat16 layer for ``use`` to use or not."""

    def __init__(self, use):
        super().__init__()
        self.wave, self.low = Step(torch.sin), around(torch.abs)[0].to(BF16)
        self.use = use

    def forward(self, x):
        return self.use(self.low, x, self.wave(x))


def autocast(low, x, y):
    with torch.autocast("cpu", BF16):
        return F.linear(y, low.weight.float()).float()


UNUSED = {
    "never called": lambda low, x, y: y,
    "result dropped": lambda low, x, y: (low(x.to(BF16)), y)[1],
    "in another output": lambda low, x, y: (low(x.to(BF16)), y),
    "only stored": lambda low, x, y: y @ low.weight.T.float(),
}
USED = {
    "layer": lambda low, x, y: low(y.to(BF16)).float(),
    "autocast": autocast,
    "written in place": lambda low, x, y: torch.zeros(4, 8).copy_(y.to(BF16)),
}


@pytest.mark.slow
@pytest.mark.parametrize("use", UNUSED)
def test_half_precision_that_an_output_did_not_go_through_loosens_nothing(
    culprits, use
):
    assert culprits(Halves(UNUSED[use]).eval(), WRONG_SINE) == ["wave"]


@pytest.mark.slow
@pytest.mark.parametrize("use", USED)
def test_half_precision_that_an_output_went_through_counts(culprits, use):
    model = Halves(USED[use]).eval()
    assert culprits(model, WRONG_SINE) == []
    assert culprits(model, rewriting(aten.sin.default, aten.cos.default)) == ["wave"]


@pytest.mark.slow
def test_a_given_tolerance_is_neither_tightened_nor_widened(culprits):
    assert culprits(then(SCALES["small"]), WRONG_SINE, atol=1e-6) == []
    assert culprits(then(SCALES["small"]), WRONG_SINE, rtol=0.02) == []
    noise = then(lambda y: (y - y.mean(-1, keepdim=True)).sum(-1))
    assert culprits(noise, RIGHT_SUM, atol=1e-12)


@pytest.mark.slow
def test_a_given_tolerance_never_applies_to_booleans(culprits):
    flipped = rewriting(aten.gt.Scalar, aten.lt.Scalar)
    assert culprits(then(lambda y: y > 0), flipped, atol=2, rtol=2) == ["2"]


def test_results_that_agree_cost_no_further_run():
    def runs(**options):
        calls = []
        model = then(lambda y: (calls.append(y.dtype), y * 1e-5)[1])
        assert explore(model, X, passes=[RIGHT_SINE], **options).compared
        return calls

    assert runs() == runs(atol=1, rtol=1)


def test_the_float64_run_leaves_the_state_that_later_calls_need():
    class Totals(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(8))

        def forward(self, x):
            self.total[:4] += x[0, :4]
            return (x / 3 - x.mean(-1, keepdim=True) / 3).sum(-1), self.total + 1

    model, inputs = Totals().eval(), [sample(4, 8, seed=i) for i in range(3)]
    report = explore(model, inputs, passes=[RIGHT_SUM])
    assert report.outcome == "ok"
    assert report.groups[0].differences[0].absolute > 0
    assert torch.equal(model.total, torch.zeros(8))


@pytest.mark.parametrize(
    ("function", "options", "sentence"),
    [
        (lambda x: x * 0.25, {}, "Tolerance: atol 5e-05, rtol 0.001."),
        (lambda x: (x, x / 2e3), {}, "Tolerance: atol 1e-07 to 0.0001, rtol 0.001."),
        (torch.neg, {"atol": 0.5, "rtol": 0}, "Tolerance: atol 0.5, rtol 0."),
        (lambda x: x > 1, {"atol": 1}, "Tolerance: none, so results must be equal."),
        (lambda x: (x, x > 1), {}, "rtol 0.001; none for integers and booleans."),
    ],
)
def test_the_verdict_states_the_tolerance(function, options, sentence):
    report = explore(function, torch.tensor([1.0, 2.0, 3.0]), **options)
    assert sentence in str(report)
    assert "Tolerance: " in report.to_markdown()


def pool(x):
    """ONNX's translation ignores ``divisor_override``."""
    return F.avg_pool2d(x, 3, 1, 1, divisor_override=1)


@pytest.mark.slow
def test_a_wrong_translation_of_small_values_is_found_and_reproduced(tmp_path):
    report = explored(lambda x: pool(x * 1e-6))
    assert blamed(report) == [("wrong-operator", "1", "aten.avg_pool2d")]
    assert "Tolerance: atol" in str(report)
    assert_reproduces(report.culprits[0], tmp_path)


@pytest.mark.slow
def test_small_probabilities_from_onnxruntimes_sigmoid_are_no_fault():
    def tails(x):
        return (x - 13).sigmoid(), F.silu(x - 13), F.logsigmoid(x + 10)

    assert explored(tails).outcome == "ok"
    report = explored(lambda x: (pool(x) / 4 - 11).sigmoid())
    assert blamed(report) == [("wrong-operator", "1", "aten.avg_pool2d")]


@pytest.mark.slow
def test_a_scripted_model_runs_in_float64_too():
    model = torch.jit.trace(then(lambda y: F.layer_norm(y, (8,)).mean(-1)), X)
    report = explored(model, X, exporter="torch_script")
    assert report.outcome == "ok"
    assert report.groups[0].differences[0].relative > 0.1
    assert model.state_dict()["0.weight"].dtype == torch.float32


@pytest.mark.slow
def test_a_float16_network_with_float32_probabilities_agrees_under_onnx():
    layers = around(F.gelu).append(around(torch.tanh)).half()
    model = layers.append(Step(lambda y: (y * 8).float().softmax(-1)))
    report = explored(model.eval(), X.half())
    assert (report.outcome, report.compared) == ("ok", True)
    assert report.groups[0].differences[0].rtol == 1e-2
