"""What a repair promises besides its rewrites: its report, its diffs and its traces."""

import copy
import linecache
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import fxwidgets
from fxwidgets.fixes.changes import FILE_PREFIX
from fxwidgets.records.events import Found, Progress
from fxwidgets.repairing.repair import run_repair
from fxwidgets.running.job import prepare
from tests.exploring import explore, is_marked
from tests.fixes.repairing import assert_agree, git_apply, imported, repair, scripted

pytestmark = pytest.mark.filterwarnings("ignore")  # Torch's, from the scripts' exports.

SETS = [torch.linspace(-1, 2, 8).view(2, 4), torch.linspace(-2, 1, 12).view(3, 4)]
OTHERS = [torch.ones(5, 4), -torch.ones(6, 4)]
GATE = """\
from torch import nn


class Gate(nn.Module):
    def forward(self, x):
        y = x + 1  # Shifted.

        # Only when positive.
        if y.mean() > 1:  # The mean.
            y = y * 2
        return y
"""


class Gate(nn.Module):
    def forward(self, x):
        return x * 2 if x.mean() > 0 else x  # <- fault


class GateThenNumpy(nn.Module):
    def forward(self, x):
        if x.mean() > 0:
            y = x * 2
            x = y + 1
        return x + x.detach().numpy().max()  # <- fault


def net(*layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), *layers).eval()


def assert_script_agrees(report, model, others=OTHERS, example=SETS[0]):
    assert report.outcome == "ok", report
    with scripted(report, model, example) as program:
        for x in others:
            assert_agree(program, model, x)


def test_a_healthy_model_gets_no_fix():
    report = repair(net(nn.Tanh()), SETS)

    assert (report.outcome, report.fixes, report.attempts) == ("ok", [], ())
    assert report.export_script() == explore(net(nn.Tanh()), SETS).export_script()


def test_one_rewrite_serves_every_instance():
    model = net(Gate(), nn.Tanh(), Gate())

    report = repair(model, SETS)

    (fix,) = report.fixes
    assert [culprit.module for culprit in fix.culprits] == ["1", "3"]
    assert all(map(is_marked, fix.culprits))
    assert "both sides of `x.mean() > 0`" in fix.checked
    assert (report.culprits, report.limits, fix.is_complete) == ([], [], True)
    assert_agree(report.program.module(), model, OTHERS[1])
    assert_script_agrees(report, model)


def test_neither_a_repair_nor_its_script_leaves_anything_patched():
    model, code, names = net(Gate()), Gate.forward.__code__, {*globals()}

    assert_script_agrees(repair(model, SETS), model)

    assert (Gate.forward.__code__, {*globals()}) == (code, names)
    assert not [file for file in linecache.cache if file.startswith(FILE_PREFIX)]
    assert explore(model, SETS).outcome == "export_failed"


def test_the_graph_points_at_the_users_own_lines():
    report = repair(net(Gate()), SETS)

    nodes = [n for n in report.passes[-1].after.nodes if n.module == "1"]
    assert "where" in nodes[-1].target
    assert {(n.location.file, n.location.text[-10:]) for n in nodes} == {
        (__file__, "# <- fault")
    }


@pytest.mark.slow
def test_a_partial_repair_names_what_remains_at_the_users_line(tmp_path):
    report = repair(net(GateThenNumpy()), SETS)

    (fix,), (culprit,) = report.fixes, report.culprits
    assert (report.outcome, culprit.kind, is_marked(culprit)) == (
        "export_failed",
        "escape",
        True,
    )
    assert not fix.is_complete
    assert [each.result for each in report.attempts] == ["kept", "declined"]
    script, *_ = culprit.save_reproducer(tmp_path / "reproducer.py")
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "numpy" in ran.stderr.rpartition("Traceback")[2].splitlines()[-1], ran.stderr


def test_a_side_that_no_input_takes_makes_the_card_amber():
    class Never(nn.Module):
        def forward(self, x):
            return x * 2 if x.sigmoid().nan_to_num().max() > 2 else x

    report = repair(net(Never()), SETS)

    (fix,), (limit,) = report.fixes, report.limits
    assert (report.outcome, fix.is_complete, limit.effect) == ("ok", False, "unchecked")
    assert "No input could be made that covers the side where" in fix.checked
    assert str(report).startswith("!")


def test_sides_that_would_broadcast_are_not_trusted_unseen():
    class Pools(nn.Module):
        def forward(self, x):
            return x.sum(0) if x.sigmoid().nan_to_num().max() > 2 else x

    report = repair(net(Pools()), SETS)

    assert (report.outcome, report.fixes) == ("export_failed", [])
    assert "differ in shape" in report.attempts[0].detail


def test_a_rewrite_that_is_wrong_only_on_the_other_side_is_rejected():
    class Divides(nn.Module):
        def forward(self, x):
            count = (x > 0).sum()
            return x + 12 // count if count > 0 else x

    model = Divides().eval()

    report = repair(model, SETS)

    assert [(a.summary, a.result) for a in report.attempts] == [
        ("Choose with `torch.where`.", "rejected"),
        ("Choose with `torch.cond`.", "kept"),
    ]
    assert_script_agrees(report, model)


class Checks(nn.Module):
    def forward(self, x):
        assert x.max() < 50, "too large"
        return x + 1


def test_an_assertion_still_raises_once_exported():
    report = repair(Checks().eval(), SETS)

    with (
        scripted(report, Checks().eval(), SETS[0]) as program,
        pytest.raises(RuntimeError),
    ):
        program(100 * OTHERS[0])


@pytest.mark.slow
def test_a_format_that_drops_the_assertion_says_so():
    report = repair(Checks().eval(), SETS, exporter="onnx")

    assert (report.outcome, report.fixes[0].is_complete) == ("ok", False)
    assert "no run-time checks" in report.limits[0].text


def test_a_branch_that_a_trace_froze_unnoticed_is_repaired_too():
    model, sets = Gate().eval(), [x.abs() for x in SETS]
    assert explore(model, sets, exporter="torch_script").limits[0].effect == "wrong"

    report = repair(model, sets, exporter="torch_script")

    assert (len(report.fixes), len(report.inputs), report.limits) == (1, 2, [])
    assert_script_agrees(report, model, example=sets[0])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("indent", ["    ", "\t", "  "])
@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_diff_keeps_the_files_layout_and_comments(newline, indent, ending, tmp_path):
    def styled(text):
        text = text.removesuffix("\n") + ending
        return text.replace("    ", indent).replace("\n", newline).encode()

    file = tmp_path / "my gate.py"
    file.write_bytes(styled(GATE))

    report = repair(imported(file).Gate().eval(), SETS, probe=False)

    assert file.read_bytes() == styled(GATE)
    git_apply(report, tmp_path)
    expected = "import torch\n" + GATE.replace(
        "if y.mean() > 1:  # The mean.\n            y = y * 2",
        "y = torch.where(y.mean() > 1, y * 2, y)  # The mean.",
    )
    assert file.read_bytes() == styled(expected)


def test_a_file_that_has_changed_since_its_import_is_declined(tmp_path):
    (file := tmp_path / "gate.py").write_text(GATE)
    model = imported(file).Gate().eval()
    file.write_text(GATE.replace("y * 2", "y * 3"))

    (attempt,) = repair(model, SETS).attempts

    assert (attempt.result, attempt.detail) == (
        "declined",
        "gate.py has changed since it was imported.",
    )


def test_code_with_no_source_is_declined():
    exec(GATE, made := {})

    report = repair(made["Gate"]().eval(), SETS)

    assert report.fixes == []
    assert "no line of source" in report.attempts[0].detail


@pytest.mark.slow
def test_library_code_is_repaired_by_the_script_alone_in_a_new_process(
    tmp_path, monkeypatch
):
    folder = tmp_path / "site-packages"
    (folder / "gates").mkdir(parents=True)
    (folder / "gates/__init__.py").write_text(GATE)
    monkeypatch.syspath_prepend(folder)
    with mock.patch.dict(sys.modules):
        report = repair(net(__import__("gates").Gate()), SETS)
    assert report.fixes[0].diff.startswith("--- a/gates/__init__.py\n")
    use = """
import sys, gates
model = torch.nn.Sequential(torch.nn.Linear(4, 4), gates.Gate()).eval()
program = export(model, torch.ones(2, 4)).module()
for x in torch.randn(3, 5, 4) * 9:
    torch.testing.assert_close((program(x), program(-x)), (model(x), model(-x)))
assert "fxwidgets" not in sys.modules
"""
    command = [sys.executable, "-c", report.export_script() + use]
    subprocess.run(command, cwd=folder, check=True)


def test_a_function_and_a_bound_method_are_repaired():
    layer = nn.Linear(4, 4)

    def function(x):
        return layer(x) if x.mean() > 0 else x

    class Coder(nn.Linear):
        def encode(self, x):
            return self(x) if x.mean() > 0 else x

    for model in (function, Coder(4, 4).eval().encode):
        assert_script_agrees(repair(model, SETS), model)


def test_the_users_patches_stay_in_force():
    def double_tanh(self, x):
        return 2 * (2 * x).sigmoid() - 1

    model = net(nn.Tanh(), Gate())

    report = repair(
        model,
        SETS,
        patches=[lambda: mock.patch.object(nn.Tanh, "forward", double_tanh)],
    )

    assert "sigmoid" in str(report.program.graph)
    assert (report.outcome, len(report.fixes)) == ("ok", 1)


def test_a_strict_export_is_repaired():
    model = net(Gate())

    assert_script_agrees(repair(model, SETS, exporter_kwargs={"strict": True}), model)


def test_a_compiled_program_keeps_its_fixes_when_it_compiles_again():
    model, options = net(Gate()), {"fullgraph": True, "backend": "eager"}

    report = repair(model, SETS, exporter="inductor", exporter_kwargs=options)

    assert len(report.fixes) == 1
    assert_script_agrees(report, model)
    assert_agree(report.program, model, torch.ones(1, 4))


@dataclass
class Request:
    x: torch.Tensor


def test_an_input_class_is_registered_only_for_the_length_of_the_repair():
    class Serves(nn.Module):
        def forward(self, request):
            x = request.x
            return x.sin() if x.mean() > 0 else x

    model, sets = Serves().eval(), [(Request(x),) for x in SETS]

    report = repair(model, sets)

    assert explore(model, sets).culprits[0].kind == "input-class"
    assert_script_agrees(report, model, [*map(Request, OTHERS)], sets[0][0])


@torch.library.custom_op("test_repair::halves", mutates_args=())
def halves(x: torch.Tensor, copies: int = 2) -> tuple[torch.Tensor, torch.Tensor]:
    return x[::2].repeat(1, copies), x[x > 0].long()


class Halves(nn.Module):
    def forward(self, x):
        rows, positive = halves(x)
        return rows + positive.sum()


def test_a_fake_kernel_has_formulas_and_sizes_that_depend_on_values():
    model, sets = Halves().eval(), [torch.randn(5, 4), torch.randn(8, 4)]

    report = repair(model, sets)

    assert "(x.shape[0] + 1) // 2" in report.fixes[0].diff
    assert "new_dynamic_size()" in report.fixes[0].diff
    assert explore(model, SETS).culprits[0].kind == "no-fake-kernel"
    assert_script_agrees(
        report, model, [torch.randn(9, 4), torch.randn(14, 4)], sets[0]
    )


@torch.library.custom_op("test_repair::finite_rows", mutates_args=())
def finite_rows(x: torch.Tensor) -> torch.Tensor:
    return x[x.isfinite().all(-1)][:, :100]


def test_a_fake_kernel_allows_for_sizes_that_the_examples_never_had():
    class Averages(nn.Module):
        def forward(self, x):
            rows = finite_rows(x)
            return rows.sum() / (rows.shape[0] * rows.shape[1])

    model, sets = Averages().eval(), [torch.randn(3, 4), torch.randn(4, 6)]
    trap = torch.rand(5, 150).index_fill(0, torch.tensor(0), torch.nan)

    with scripted(repair(model, sets), model, sets[0]) as program:
        assert_agree(program, model, trap)


torch.library.define("test_repair::doubled", "(Tensor x) -> Tensor")
torch.library.impl("test_repair::doubled", "cpu", lambda x: torch.cat([x, x], -1))


def test_an_operator_of_a_library_gets_a_fake_kernel_before_the_next_fault():
    class Doubles(nn.Module):
        def forward(self, x):
            return torch.ops.test_repair.doubled(x)

    model = net(Doubles(), Gate())

    report = repair(model, SETS)

    assert [fix.diff is None for fix in report.fixes] == [True, False]
    assert explore(model, SETS).culprits[0].kind == "no-fake-kernel"
    assert_script_agrees(report, model)


def test_large_activations_are_repaired_within_a_small_budget():
    model, sets = net(Gate()), [torch.randn(n, 4) + 1 for n in (30_000, 40_000)]

    report = repair(model, sets, memory_budget=4 << 20, probe=False)

    assert (report.outcome, report.fixes[0].is_complete) == ("ok", True)


@torch.library.custom_op("test_repair::squash", mutates_args=())
def squash(x: torch.Tensor) -> torch.Tensor:
    return x / (1 + x.abs())


@pytest.mark.slow
def test_a_custom_operator_is_opened_where_it_has_no_translation():
    class Squashes(nn.Module):
        def forward(self, x):
            return squash(x) + 1

    report = repair(model := Squashes().eval(), SETS, exporter="onnx")

    assert "operators inside `squash`" in report.fixes[0].summary
    assert_script_agrees(report, model)


class Adds(nn.Module):
    def forward(self, x, y):
        return (x + y).view(-1, 3, 4).sum(1)


def test_dims_are_narrowed_to_the_equalities_and_multiples_that_eager_needs():
    inputs, model = (torch.randn(6, 4), torch.randn(6, 4)), Adds().eval()

    report = repair(model, inputs, dynamic_shapes=({0: Dim("a")}, {0: Dim("b")}))

    assert report.outcome == "ok", report
    assert (report.fixes[0].summary, report.fixes[0].diff) == (
        "Declare `a = 3*_a` and `b = 3*_a`.",
        None,
    )
    assert "eager mode raises" in report.fixes[0].checked
    with scripted(report, model, *inputs) as program:
        assert_agree(program, model, torch.randn(15, 4), torch.randn(15, 4))


def test_a_range_that_eager_accepts_is_never_narrowed():
    class Counts(nn.Module):
        def forward(self, x):
            if x.shape[0] > 8:
                self.long = True
            return x + 1

    report = repair(Counts().eval(), SETS, dynamic_shapes=({0: Dim("n", max=64)},))

    assert (report.outcome, report.fixes) == ("export_failed", [])


@pytest.mark.slow
def test_a_squeeze_names_its_axes_if_the_model_computes_the_same():
    class Pools(nn.Module):
        def forward(self, x):
            pooled = x[:, :, None].cos().squeeze()
            return pooled.t().reshape(4, -1)

    model, sets = Pools().eval(), [torch.randn(3, 4), torch.randn(1, 4)]

    report = repair(model, sets, exporter="torch_script")

    assert "squeeze(2)" in report.fixes[0].diff
    assert_script_agrees(report, model, [*OTHERS, sets[1]], sets[0])


@pytest.mark.slow
def test_a_wrong_translation_gives_way_to_torchs_decomposition():
    from onnxscript import opset20

    class Activates(nn.Module):
        def forward(self, x):
            return F.softplus(x) + 1

    def wrong(x, beta: float = 1.0, threshold: float = 20.0):
        return opset20.Relu(x)

    options = {"custom_translation_table": {torch.ops.aten.softplus.default: wrong}}
    model = Activates().eval()

    report = repair(model, SETS, exporter="onnx", exporter_kwargs=options)

    assert "decomposition of `softplus`" in report.fixes[0].summary
    assert report.outcome == "ok"


@pytest.mark.slow
def test_the_optimiser_pass_at_fault_is_turned_off():
    class Clamps(nn.Module):
        def forward(self, x):
            return x.clamp(0.5, 1.0).clamp(-1.0, 0.2) + x.clamp(0.1, 2.0).clamp(
                0.0, 1.0
            )

    report = repair(model := Clamps().eval(), SETS, exporter="onnx")

    assert report.fixes[0].summary == "Turn off the optimiser's `RewritePass`."
    assert_script_agrees(report, model)


@pytest.mark.slow
def test_the_other_exporter_is_named_only_if_it_holds():
    class Settles(nn.Module):
        def forward(self, x):
            return torch.while_loop(lambda t: t.max() > 1, lambda t: (t / 2,), (x,))[0]

    class Logs(nn.Module):
        def forward(self, x):
            if x.max() > 100:
                print("large")
                return x.tanh()
            return x

    works = repair(Settles().eval(), SETS, exporter="torch_script")
    freezes = repair(Logs().eval(), SETS, exporter="onnx")

    assert (works.outcome, works.attempts[-1].result) == ("export_failed", "suggested")
    assert any('`exporter="onnx_dynamo"` exports the model' in n for n in works.notes)
    assert freezes.attempts[-1].result == "rejected"


@pytest.mark.parametrize(
    ("device", "options", "reason"),
    [("meta", {}, "no weights"), ("cpu", {"check": False}, "check=False")],
)
def test_no_fix_is_given_that_cannot_be_checked(device, options, reason):
    report = repair(net(Gate()).to(device), [x.to(device) for x in SETS], **options)

    assert report.fixes == []
    assert reason in report.attempts[0].detail


def test_an_isolated_repair_gives_the_same_fixes():
    model = net(Gate())

    report = repair(model, SETS, isolate=True)

    assert report.fixes[0].diff == repair(model, SETS).fixes[0].diff
    assert_script_agrees(report, model)


def test_a_saved_repair_keeps_its_fixes_and_its_script(tmp_path):
    model = net(Gate())
    report = repair(model, SETS)

    report.save(tmp_path / "report.json")

    loaded = fxwidgets.load_report(tmp_path / "report.json")
    assert (loaded.fixes, loaded.attempts) == (report.fixes, report.attempts)
    assert_script_agrees(loaded, model)


def test_an_interrupt_at_any_stage_keeps_the_last_report_and_leaves_no_patch():
    model, code, stages = net(Gate()), Gate.forward.__code__, []
    job = prepare(model, SETS, {"decompose": False})
    run_repair(job, lambda e: stages.append(e) if isinstance(e, Progress) else None)
    first = next(
        at for at, e in enumerate(stages) if e.stage.startswith("Looking for a fix")
    )

    for at in range(first, len(stages)):
        seen, found = [], {}

        def listen(event, at=at, seen=seen, found=found):
            found |= event.fields if isinstance(event, Found) else {}
            seen += [event] * isinstance(event, Progress)
            if isinstance(event, Progress) and len(seen) == at + 1:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            run_repair(copy.copy(job), listen)

        assert (found["outcome"], found["fixes"]) == ("export_failed", [])
        assert "The repair was stopped" in found["notes"][-1]
        assert Gate.forward.__code__ is code
