"""``exporter="executorch"``, with its real runtime."""

import logging

import pytest
import torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.graphs import bilinear_2d
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools.backend_debug import get_delegation_info
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch.export import Dim
from transformers import DynamicCache, MistralConfig

import fxwidgets
from tests.exploring import explore, is_marked, quietly
from tests.scripts import run_export_script, run_reproducer
from tests.targets.onnx_runs import blamed

SETS = [torch.linspace(-2, 2, 8 * n).view(n, 8).sin() for n in (3, 5)]


def lowered(model, inputs=SETS, **exporter_kwargs):
    options = {"exporter": "executorch", "exporter_kwargs": exporter_kwargs}
    return explore(model.eval(), inputs, **options)


def stock():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)).eval()


@pytest.fixture(scope="module")
def healthy():
    return lowered(stock())


def test_a_healthy_model_is_ok_up_to_the_bound_that_it_names(healthy):
    assert (healthy.outcome, healthy.limits) == ("ok", [])
    assert any("`batch` ≤ 10" in note for note in healthy.notes)
    sizes = healthy.groups[0].checked[0].sizes
    assert (min(sizes), max(sizes)) == (1, 10)
    assert "executorch" in healthy.versions


def test_what_was_delegated_is_what_executorch_says(healthy):
    theirs = get_delegation_info(healthy.program.exported_program().graph_module)
    ours = healthy.groups[0].delegation
    assert ours.partitions == ("XNNPACK",) * theirs.num_delegated_subgraphs != ()
    assert [(o.module, o.op) for o in ours.left_behind] == [
        ("1", "aten.native_layer_norm")
    ]


def test_the_passes_of_each_stage_are_recorded_with_titles(healthy):
    own = [each for each in healthy.passes if each.stage.startswith("ExecuTorch")]
    stages = {each.stage.removeprefix("ExecuTorch ") for each in own if each.changed}
    assert stages == {"edge", "partitioning", "memory planning"}
    assert [each.name for each in own if each.plain_title == each.name] == []


@pytest.mark.slow
def test_the_export_script_runs_in_a_fresh_process(healthy, tmp_path):
    call = (
        "__import__('executorch.runtime').runtime.Runtime.get()"
        ".load_program(program.buffer).load_method('forward').execute([other])[0]"
    )
    other = torch.randn(9, 8)
    ran = run_export_script(healthy, stock(), SETS[0], other, call, tmp_path)
    assert ran.returncode == 0, ran.stderr


def test_a_declared_bound_is_kept():
    shapes = ({0: Dim("rows", max=64)},)
    report = explore(stock(), SETS, exporter="executorch", dynamic_shapes=shapes)
    assert (report.outcome, report.limits) == ("ok", [])
    assert max(report.groups[0].checked[0].sizes) == 64


class Gamma(nn.Module):
    def forward(self, x):
        return torch.lgamma(x.abs() + 1)  # <- fault


class Sorted(nn.Module):
    def forward(self, x):
        return x.sort(-1).values  # <- fault


class Wrapped(nn.Module):
    def forward(self, x):
        steps = (x * 10).long()
        return x + torch.remainder(steps, -3 * torch.ones_like(steps))  # <- fault


@pytest.fixture(scope="module")
def faulty():
    return lowered(nn.Sequential(Wrapped(), stock(), Gamma(), Sorted()))


@pytest.mark.slow
def test_one_run_blames_a_wrong_operator_a_refused_one_and_a_missing_kernel(faulty):
    assert sorted(blamed(faulty)) == [
        ("no-runtime-kernel", "3", "aten.sort"),
        ("no-translation", "2", "aten.lgamma"),
        ("wrong-operator", "0", "aten.remainder"),
    ]
    assert all(map(is_marked, faulty.culprits))
    assert faulty.rest_exports


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "message"), [("0", "not equal"), ("2", "is not in Core ATen")]
)
def test_a_reproducer_fails_in_a_fresh_process(faulty, module, message, tmp_path):
    (found,) = (each for each in faulty.culprits if each.module == module)
    assert message in run_reproducer(found, tmp_path).stderr


class Shift(nn.Module):
    def forward(self, x):
        return nn.functional.pad(x, (1, -1))  # <- fault


@pytest.mark.slow
def test_a_kernel_that_raises_is_found_from_its_instruction_with_no_module_search():
    report = lowered(nn.Sequential(nn.Tanh(), Shift(), nn.LayerNorm(8), Shift()))
    assert blamed(report) == [("operator-crash", m, "aten.pad") for m in "13"]
    assert all(map(is_marked, report.culprits))
    assert not any("alone" in step.summary for step in report.bisections[0].steps)


class Advised(nn.Module):
    """The rewrites in ``targets/executorch/advice.py``, beside what they replace."""

    def forward(self, x):
        a, b = (x * 10).long(), torch.full_like(x, -3).long()
        i = torch.arange(x.shape[-1])
        return (
            a - b * torch.div(a, b, rounding_mode="floor"),
            x.topk(x.shape[-1], -1, largest=False).values,
            x.topk(4, -1, largest=False).values.select(-1, -1),
            x[..., None, :].masked_fill(i > i[:, None], -torch.inf).amax(-1),
        )


def test_the_advised_rewrites_compute_the_same_and_lower():
    x = SETS[0]
    originals = (x * 10).long() % -3, x.sort()[0], x.median(-1)[0], x.cummax(-1)[0]
    torch.testing.assert_close(Advised()(x), originals)
    assert lowered(Advised()).outcome == "ok"


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(8))

    def forward(self, x):
        self.total.add_(x.sum(0))  # <- fault
        return x + self.total


@pytest.mark.slow
def test_a_buffer_whose_first_value_is_lost_is_found_and_the_advice_mends_it():
    # XNNPACK then exports its patterns anew, which must not be taken for the model.
    bilinear_2d._get_bilinear_2d_graphs.cache_clear()
    (found,) = lowered(Total()).culprits
    assert (found.kind, is_marked(found)) == ("lost-write", True)
    assert "InitializedMutableBufferPass(['total'])" in found.advice
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    assert lowered(Total(), config=config).outcome == "ok"


class Halves(nn.Module):
    def forward(self, x):
        first, second = x.split(4, dim=1)  # <- fault
        return first * second


@pytest.mark.slow
def test_a_size_that_the_verifier_specialises_is_found_and_repaired():
    model = nn.Sequential(nn.Tanh(), Halves(), nn.Linear(4, 8), Halves()).eval()
    report = quietly(fxwidgets.repair, model, SETS, exporter="executorch")
    (found,) = report.fixes[0].culprits
    assert (found.module, found.kind, is_marked(found)) == ("1", "specialised", True)
    assert found.op == "aten.split_with_sizes_copy"
    assert (report.outcome, report.limits) == ("ok", [])
    assert "EdgeCompileConfig(_check_ir_validity=False)" in report.export_script()


@pytest.mark.slow
def test_an_operator_that_the_delegate_refuses_only_at_dynamic_sizes():
    model = nn.Sequential(nn.Conv1d(2, 2, 3))
    sets = [torch.randn(2, 2, 9), torch.randn(3, 2, 12)]
    (found,) = lowered(model, sets).culprits
    assert (found.module, found.op) == ("0", "aten.conv1d")
    assert "only supports 1 dynamic dimension" in found.reason
    advised = eval(found.advice.partition("`partitioner=")[2].partition("`")[0])
    assert lowered(model, sets, partitioner=advised).outcome == "ok"


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0), requires_grad=False)

    def forward(self, x, cache):
        x.mul_(self.scale.div_(1))
        for layer in range(2):
            cache.update(x[None, None], x[None, None].sin(), layer)
        return x.cos(), cache


@pytest.mark.slow
def test_written_inputs_and_parameters_are_told_from_what_a_cache_returns():
    cache = DynamicCache(config=MistralConfig(num_hidden_layers=2))
    assert lowered(Cached(), [(x, cache) for x in SETS]).outcome == "ok"


def test_the_users_partitioner_is_the_one_that_runs_and_is_written_out():
    kept = [c for c in ALL_PARTITIONER_CONFIGS if c.target_name == "linear.default"]
    model = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid())
    report = lowered(model, partitioner=[XnnpackPartitioner(configs=kept)])
    left = report.groups[0].delegation.left_behind
    assert [each.op for each in left] == ["aten.sigmoid"]
    assert "XnnpackPartitioner(configs=[LinearConfig])" in report.export_script()


def test_a_callable_that_returns_a_program_gets_bounds_and_no_blame():
    def lower(module, args, *, kwargs, dynamic_shapes):
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes
        )
        return to_edge_transform_and_lower(program).to_executorch()

    report = explore(stock(), SETS, exporter=lower)
    assert (report.outcome, report.limits) == ("ok", [])


def test_a_saved_report_keeps_the_delegation(healthy, tmp_path):
    healthy.save(tmp_path / "report.json")
    loaded = fxwidgets.load_report(tmp_path / "report.json")
    assert loaded.groups[0].delegation == healthy.groups[0].delegation


def test_the_root_logger_is_left_alone(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    lowered(nn.Tanh(), SETS[0])
    assert logging.root.handlers == []


def test_a_lone_partitioner_is_refused():
    with pytest.raises(TypeError, match="is a list"):
        lowered(stock(), partitioner=XnnpackPartitioner())
