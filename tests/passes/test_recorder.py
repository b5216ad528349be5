import io
import threading
from itertools import pairwise

import onnx_ir as ir
import pytest
import torch
from torch import fx
from torch._inductor.compile_fx import compile_fx
from torch.fx.passes import pass_manager
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager

from fxwidgets import diff_graphs, record_passes
from fxwidgets.compat.pass_seams import SEAMS, Seam
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.passes import timeline
from fxwidgets.passes.pipelines import EXPORT
from fxwidgets.passes.recorder import Recorder
from fxwidgets.targets import registry
from fxwidgets.targets.onnx.session import feed, onnx_session
from tests.passes.graphs import Branching, Tower, exported, line_of, retarget

X = torch.linspace(-1, 2, 12).reshape(3, 4)
PIPELINES = [*registry.pipelines().values()]
ALL_SEAMS = [seam for pipeline in PIPELINES for seam in pipeline.seams]


def busy(log):
    return [log[i].name for i in log.leaves() if log[i].changed]


def assert_adds_up(log, result=None):
    """Each step starts from the graph that the one before it left."""
    leaves = [log[index] for index in log.leaves()]
    assert [b.name for a, b in pairwise(leaves) if a.after != b.before] == []
    assert len(log.diagnostics) == 0
    if result is not None:
        assert not diff_graphs(leaves[-1].after, result)


def to_cosine(module):
    retarget(module, "sin", "cos")
    return PassResult(module, False)


def broken(module):
    retarget(module, "sin", "cos")
    raise KeyError("broken")


@pytest.mark.parametrize("seam", ALL_SEAMS, ids=lambda seam: seam.path)
def test_the_installed_torch_has_the_seam(seam):
    assert callable(getattr(*seam.find()))


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_export_and_decomposition_add_up_and_are_unchanged(strict):
    def pipeline():
        return exported(Branching(), X, strict=strict).run_decompositions()

    with record_passes() as log:
        program = pipeline()
    assert_adds_up(log, program)
    assert log[0].nodes_before == 0
    assert "replace_set_grad_with_hop_pass" in busy(log)
    assert ("_export_to_torch_ir" in busy(log)) == strict
    assert list(dict.fromkeys(r.stage for r in log)) == [
        "torch.export",
        "decomposition",
    ]
    removed = [n for n in log[log.leaves()[-1]].after.nodes if "silu" in n.target]
    assert removed == []
    assert any(
        n.scope == "true_graph_0" and "silu" in n.target for n in log[0].after.nodes
    )
    assert program.graph_module.code == pipeline().graph_module.code


@pytest.mark.slow
def test_an_onnx_export_is_recorded_from_the_trace_to_the_optimiser():
    model = Branching().eval()
    with record_passes() as log:
        program = torch.onnx.export(model, (X,), verbose=False)
    assert_adds_up(log, program)
    assert list(dict.fromkeys(record.stage for record in log)) == [
        "torch.export",
        "ONNX FX passes",
        "ONNX translation",
        "ONNX optimiser",
    ]
    assert {"insert_type_promotion_nodes", "FoldConstantsPass"} <= set(busy(log))
    folding = [r for r in log if r.name == "FoldConstantsPass" and r.changed][:2]
    assert [record.kind for record in folding] == ["pass", "own"]
    assert folding[0].seconds >= folding[1].seconds > 0
    (total,) = (node for node in log[-1].after.nodes if node.target == "ReduceSum")
    assert total.location.line == line_of("torch.cond(")
    assert not diff_graphs(program, torch.onnx.export(model, (X,), verbose=False))


def test_a_torchscript_export_shows_its_graph_before_and_after_translation():
    with record_passes() as log:
        torch.onnx.export(Tower(), (X,), io.BytesIO(), dynamo=False)
    assert_adds_up(log)
    (diff,) = (record.diff for record in log if record.name == "_optimize_graph")
    assert "aten.linear" in {node.target for node in diff.removed}
    last = [node for node in diff.added if node.target == "Gemm"][-1]
    assert (last.module, last.location.line) == (
        "floors.1.linear",
        line_of("linear(x)"),
    )


def test_inductors_passes_are_recorded_on_every_compile():
    def backend(graph, inputs):
        # Stops before code generation, which needs a C++ compiler and many seconds.
        def inner(module, *_, **__):
            torch._inductor.compile_fx._recursive_post_grad_passes(module, True)
            return torch._functorch.aot_autograd.make_boxed_func(module)

        with torch._guards.tracing(torch._guards.TracingContext.try_get()):
            return compile_fx(graph, inputs, inner_compile=in_fake_mode(inner))

    def in_fake_mode(inner):
        def compile_graph(module, inputs, **options):
            mode = torch._guards.detect_fake_mode(inputs)
            with torch._inductor.virtualized.V.set_fake_mode(mode):
                return inner(module, inputs, **options)

        return compile_graph

    for _ in range(2):
        torch.compiler.reset()
        with record_passes() as log, torch.no_grad():
            torch.compile(Branching(), backend=backend)(X)
        assert_adds_up(log)
        assert list(dict.fromkeys(record.stage for record in log)) == [
            "Inductor pre-grad",
            "Inductor joint",
            "Inductor post-grad",
        ]
        assert "remove_noop_ops" in [record.name for record in log if record.depth]
        assert next(record.kind for record in log if record.changed) == "between"
    assert torch._inductor.config.fx_graph_cache


def test_a_managers_entries_nest_and_changes_come_from_the_snapshots():
    def claims_a_change(module):
        return PassResult(module, True)

    entries = [PassManager([to_cosine]), claims_a_change]
    manager = PassManager(entries)
    with record_passes() as log:
        manager(fx.symbolic_trace(Tower()))
    assert [(record.name, record.depth, record.changed) for record in log] == [
        ("PassManager", 0, True),
        ("PassManager", 1, True),
        ("to_cosine", 2, True),
        ("claims_a_change", 1, False),
    ]
    assert manager.passes == entries
    frame = log.to_frame()
    assert frame["changed"].tolist() == [True, True, True, False]
    assert (frame["nodes_per_second"] > 0).all()
    assert "2 changed" in str(log)
    assert "1 pass changed nothing" in str(log)


def test_a_change_between_passes_is_a_step():
    module, manager = (
        fx.symbolic_trace(Tower()),
        pass_manager.PassManager([lambda m: m]),
    )
    with record_passes() as log:
        manager(module)
        to_cosine(module)
        manager(module)
        manager(fx.symbolic_trace(Tower(1)))
        assert manager("not a graph") == "not a graph"
    outermost = [(record.kind, record.changed) for record in log if not record.depth]
    assert outermost == [("pass", False), ("between", True), *[("pass", False)] * 2]


def test_a_pass_that_raises_is_recorded_and_its_exception_goes_on_unchanged():
    def run():
        with pytest.raises(Exception, match="'broken' pass") as raised:
            PassManager([broken])(fx.symbolic_trace(Tower()))
        return str(raised.value), repr(raised.value.__cause__)

    with record_passes() as log:
        recorded = run()
    assert recorded == run()
    assert (log[1].name, log[1].error) == ("broken", "KeyError: 'broken'")
    assert not diff_graphs(log[1].before, fx.symbolic_trace(Tower()))


def test_recorders_nest():
    with record_passes() as outer:
        exported(Tower(1), X)
        first = len(outer)
        with record_passes() as inner:
            PassManager([to_cosine])(fx.symbolic_trace(Tower()))
    assert [record.name for record in inner] == ["PassManager", "to_cosine"]
    assert [record.name for record in outer[first:]] == ["PassManager", "to_cosine"]


def test_everything_is_unpatched_after_an_interrupt():
    def interrupted(module):
        raise KeyboardInterrupt

    originals = [getattr(*seam.find()) for seam in ALL_SEAMS]
    manager = PassManager([interrupted])
    with pytest.raises(KeyboardInterrupt), record_passes() as log:
        manager(fx.symbolic_trace(Tower()))
    assert [getattr(*seam.find()) for seam in ALL_SEAMS] == originals
    assert manager.passes == [interrupted]
    assert log[1].error == "KeyboardInterrupt"


def test_a_missing_seam_is_a_diagnostic(monkeypatch):
    gone = [Seam("torch.export._trace", "gone", ""), Seam("torch.gone", "f", "")]
    monkeypatch.setitem(vars(EXPORT), "seams", [*gone, *SEAMS["export"]])
    with record_passes() as log:
        exported(Tower(1), X)
    assert [diagnostic.rule for diagnostic in log.diagnostics] == ["missing-seam"] * 2
    assert log[0].changed


def test_a_bug_in_the_recorder_does_not_reach_the_export(monkeypatch):
    monkeypatch.setattr(timeline, "snapshot", lambda *_: 1 / 0)
    with record_passes() as log:
        program = exported(Tower(1), X)
    torch.testing.assert_close(program.module()(X), Tower(1)(X))
    assert [diagnostic.rule for diagnostic in log.diagnostics] == ["internal-error"]


def test_other_threads_are_left_alone():
    module = fx.symbolic_trace(Tower())
    with record_passes() as log:
        thread = threading.Thread(target=PassManager([to_cosine]), args=(module,))
        thread.start()
        thread.join()
    assert "cos" in module.code
    assert len(log) == 0


def test_an_unknown_pipeline_is_refused():
    with pytest.raises(ValueError, match=r"no pipeline 'onx'.*'onnx'"):
        record_passes(pipelines=["onx"]).__enter__()


def test_a_recorder_appends_by_group_and_tells_its_listener():
    told = []
    recorder = Recorder(DiagnosticLog(), PIPELINES, on_change=told.append)
    for group in (0, 1):
        with recorder.recording(group), recorder.recording(group):
            PassManager([to_cosine])(fx.symbolic_trace(Tower()))
    assert [len(log) for log in told] == [2, 4]
    assert [record.group for record in recorder.log] == [0, 0, 1, 1]
    assert recorder.graphs(0) == (None, None)


def test_the_graphs_of_a_runnable_recorder_run_as_they_were():
    model = Tower().eval()
    recorder = Recorder(DiagnosticLog(), PIPELINES, runnable=True)
    with recorder.recording():
        PassManager([to_cosine])(fx.symbolic_trace(model))
        torch.onnx.export(model, (X,), verbose=False)
    before, after = recorder.graphs(1)
    torch.testing.assert_close(before(X), model(X))
    assert not torch.allclose(after(X), model(X))
    weight = model.floors[0].linear.weight
    assert after.get_parameter("floors.0.linear.weight") is weight
    translated = [record.stage for record in recorder.log].index("ONNX translation")
    captured, onnx_model = recorder.graphs(translated)
    assert (type(onnx_model), isinstance(captured, fx.GraphModule)) == (ir.Model, True)
    with onnx_session(onnx_model) as run:
        torch.testing.assert_close(run(feed(onnx_model, [X]))[0], model(X))
