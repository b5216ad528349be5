"""One export finds every fault during capture, and its verdict stays the user's own."""

import contextlib
from unittest import mock

import pytest
import torch
from torch import nn
from torch.export import _trace

from fxwidgets.records.events import Found, Progress
from fxwidgets.run import run
from fxwidgets.running.job import prepare
from tests import export_cases as cases
from tests import tiny_models
from tests.exploring import explore, fingerprint, is_marked

SIZES = (2, 6), (3, 10)
INPUTS = [torch.arange(b * n * 8.0).reshape(b, n, 8).cos() for b, n in SIZES]


class Gate(nn.Module):
    """Returns ``then(x)``, after a branch on a value."""

    def __init__(self, then=torch.neg):
        super().__init__()
        self.then = then

    def forward(self, x):
        if x.isnan().any():  # <- fault
            raise ValueError("NaN")
        return self.then(x)


class Calls(nn.Module):
    """Runs ``body(child, x)``."""

    def __init__(self, child, body):
        super().__init__()
        self.child, self.body = child, body

    def forward(self, x):
        return self.body(self.child, x)


def gates(count):
    """Faulty modules, each of a class of its own."""
    return [type(f"Gate{index}", (Gate,), {})() for index in range(count)]


def counted(*parts, inputs=INPUTS, **options):
    """The report on the parts in sequence, and how often ``torch.export`` ran."""
    model = nn.Sequential(*parts).eval()
    before = fingerprint(model)
    with mock.patch.object(_trace, "_export", wraps=_trace._export) as export:
        report = explore(model, inputs, probe=False, **options)
    assert fingerprint(model) == before
    return report, export.call_count


def blamed(report):
    return [culprit.module for culprit in report.culprits]


def test_one_export_finds_every_fault_and_shows_that_the_rest_exports():
    report, exports = counted(*gates(5), nn.Linear(8, 8))

    assert (report.outcome, exports) == ("export_failed", 1)
    assert blamed(report) == ["0", "1", "2", "3", "4"]
    assert all(is_marked(c) and c.kind == "value-branch" for c in report.culprits)
    assert report.rest_exports
    assert report.modules["5"].status == "exported inside its parent"


@pytest.mark.slow
def test_onnx_needs_its_two_attempts_and_one_round():
    report, exports = counted(*gates(4), nn.Linear(8, 8), exporter="onnx")

    assert blamed(report) == ["0", "1", "2", "3"]
    assert (report.rest_exports, exports) == (True, 3)


def test_the_report_describes_the_export_that_fails():
    parts = nn.Linear(8, 8), *gates(2)
    with pytest.raises(Exception, match="data-dependent") as own:
        torch.export.export(nn.Sequential(*parts), (INPUTS[0],))

    report, _ = counted(*parts, inputs=INPUTS[0])

    error = report.culprits[0].exception
    assert (type(error), str(error)) == (own.type, str(own.value))
    assert report.program is None
    assert [record.name for record in report.passes if not record.error] == []
    assert all("container.py" in culprit.traceback for culprit in report.culprits)


@pytest.mark.parametrize(
    "then",
    [
        lambda x: x.flatten(0, 1)[None],
        lambda x: x[:, ::2],
        lambda x: torch.cat([x, x], 1),
        lambda x: x[:, 1:].transpose(0, 1).double(),
    ],
    ids=["product", "half", "double", "shifted and transposed"],
)
def test_a_stand_in_has_the_symbolic_shape_of_the_real_result(then):
    report, exports = counted(Gate(then), Gate(), nn.Tanh())

    assert (blamed(report), report.rest_exports, exports) == (["0", "1"], True, 1)


def test_a_stand_in_has_the_structure_and_the_sizes_of_the_real_result():
    def body(child, x):
        found = child(x)
        return found["pair"][0].reshape(-1, found["length"], 8) * found["pair"][1]

    gate = Gate(lambda x: {"pair": (x.flatten(), 0.5), "length": x.shape[1], "": None})

    report, exports = counted(Calls(gate, body), Gate())

    assert (blamed(report), report.rest_exports, exports) == (["0.child", "1"], True, 1)


@pytest.mark.slow
def test_a_round_gets_past_an_unknown_shape_and_then_meets_all_other_faults():
    picks = Gate(lambda x: x[: 1 + int(x.numel() < 100)])

    report, exports = counted(picks, *gates(5))

    assert blamed(report) == ["0", "1", "2", "3", "4", "5"]
    assert (report.rest_exports, exports) == (True, 3)


@pytest.mark.slow
def test_a_caller_gets_the_stand_in_if_only_its_shape_is_known():
    picks = Gate(lambda x: x[: 1 + int(x.numel() < 100)])

    report, exports = counted(Calls(picks, lambda f, x: x + f(x).sum()), *gates(3))

    assert blamed(report) == ["0.child", "1", "2", "3"]
    assert (report.rest_exports, exports) == (True, 2)


@pytest.mark.slow
def test_the_faults_that_a_faulty_model_hides_need_no_round_each():
    model = Gate(nn.Sequential(*gates(6))).eval()

    with mock.patch.object(_trace, "_export", wraps=_trace._export) as export:
        report = explore(model, INPUTS)

    assert blamed(report) == ["", *(f"then.{index}" for index in range(6))]
    assert (report.rest_exports, export.call_count) == (True, 4)


class ChecksLast(Calls):
    def __init__(self, child):
        super().__init__(child, None)

    def forward(self, x):
        y = self.child(x)
        return y if y.isfinite().all() else x


@pytest.mark.parametrize("is_root", [False, True])
def test_what_a_faulty_module_has_already_called_is_not_exported_again(is_root):
    model = ChecksLast(nn.Sequential(nn.Linear(8, 8), nn.Tanh()))
    model = (model if is_root else nn.Sequential(model)).eval()

    with mock.patch.object(_trace, "_export", wraps=_trace._export) as export:
        report = explore(model, INPUTS)

    (path,) = blamed(report)
    assert (report.rest_exports, export.call_count) == (True, 1)
    linear = report.modules[f"{path}.child.0".lstrip(".")]
    assert linear.status == "exported inside its parent"


@pytest.mark.slow
@pytest.mark.parametrize("fault", [cases.FadeIn, cases.LongInputDamper])
def test_a_run_time_fault_in_what_it_has_already_called_is_found(fault):
    _, inputs = cases.seeded(nn.Identity)()

    report, _ = counted(ChecksLast(fault()), inputs=inputs)

    assert (blamed(report), report.rest_exports) == (["0", "0.child"], True)


def falls_back(child, x):
    try:
        return child(x)
    except Exception:
        return -x


def suppresses(child, x):
    with contextlib.suppress(Exception):
        return child(x)
    return -x


@pytest.mark.parametrize(("body", "most"), [(falls_back, 1), (suppresses, 2)])
def test_an_error_that_the_model_deals_with_is_no_fault(body, most):
    report, exports = counted(Calls(Gate(), lambda gate, x: body(gate.forward, x)))

    assert (report.outcome, blamed(report)) == ("ok", [])
    assert exports <= most
    assert not any(record.error for record in report.passes)
    assert "stand_in" not in str(report.program.graph)


@pytest.mark.slow
def test_a_caught_error_that_upsets_the_tracer_is_blamed_on_its_own_module():
    parts = nn.Tanh(), Calls(Gate(), falls_back)
    with pytest.raises(AssertionError):
        torch.export.export(nn.Sequential(*parts), (INPUTS[0],))

    report, _ = counted(*parts)

    assert (blamed(report), report.rest_exports) == (["1.child"], True)


class OnlyStrict(nn.Module):
    def forward(self, x):
        if type(x) is not torch.Tensor and not torch.compiler.is_dynamo_compiling():
            raise TypeError("not a plain tensor")
        return x * 2


@pytest.mark.slow
def test_onnx_still_succeeds_at_its_second_attempt():
    report, exports = counted(OnlyStrict(), nn.Tanh(), exporter="onnx")

    assert (report.outcome, exports) == ("ok", 2)


def reads_a_constant(child, x):
    y, count = child(x)
    return y * 2 if count > 1 else y


def reads_a_list(child, x):
    seen = []
    child.then = lambda x: seen.append(x) or x
    return child(x) + seen[0]


class Remembers(Gate):
    def forward(self, x):
        y = super().forward(x)
        self.mean = y.mean(-1, keepdim=True)
        return y


def reads_state(child, x):
    child.mean = None
    y = child(x)
    return y / y.max().item() ** 0.5 if child.mean is None and y.any() else y


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: Calls(Gate(lambda x: (x, torch.tensor(1) + 1)), reads_a_constant),
        lambda: Calls(Gate(), reads_a_list),
        lambda: Calls(Remembers(), reads_state),
    ],
    ids=["constant", "side effect", "state"],
)
def test_an_error_that_a_stand_in_caused_blames_nobody(build):
    report = explore(nn.Sequential(build(), Gate()).eval(), INPUTS)

    assert blamed(report) == ["0.child", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [cases.FadeIn, cases.LongInputDamper])
@pytest.mark.parametrize("is_before", [False, True])
def test_a_fault_that_shows_only_at_run_time_is_found_on_either_side(fault, is_before):
    parts = (fault(), Gate()) if is_before else (Gate(), fault())
    _, inputs = cases.seeded(nn.Identity)()

    report, _ = counted(*parts, inputs=inputs)

    assert sorted(blamed(report)) == ["0", "1"]
    assert report.rest_exports


def test_each_error_is_announced_during_the_export_and_each_culprit_on_its_own():
    events = []

    run(prepare(nn.Sequential(*gates(3)).eval(), INPUTS, {}), events.append)

    stages = [e for e in events if isinstance(e, Progress)]
    search = [e.stage for e in stages].index("Looking for the culprit")
    assert [e.modules for e in stages[:search] if e.modules] == [("0",), ("1",), ("2",)]
    found = [e.fields for e in events if isinstance(e, Found)]
    assert [len(f["culprits"]) for f in found if "culprits" in f][:3] == [1, 2, 3]


@pytest.mark.slow
def test_an_interrupt_that_a_module_wraps_still_stops_the_run():
    class Interrupted(nn.Module):
        def forward(self, x):
            if torch.compiler.is_exporting():
                raise RuntimeError from KeyboardInterrupt()
            return x

    model = nn.Sequential(Gate(), Interrupted(), Gate()).eval()
    before = fingerprint(model)

    with pytest.raises(KeyboardInterrupt):
        explore(model, INPUTS)

    assert fingerprint(model) == before


@pytest.mark.slow
def test_a_decoder_whose_cache_update_is_skipped_needs_no_round():
    model = tiny_models.llama(2)
    model.model.layers[0].self_attn.__class__ = tiny_models.CheckedAttention

    report = explore(model, tiny_models.token_sets())

    steps = [step.summary.partition(":")[0] for step in report.bisections[0].steps]
    assert steps[2:] == ["Exporting model.layers.0.self_attn.q_proj and 3 more alone"]
    assert report.rest_exports
