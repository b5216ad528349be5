"""Export scripts, which are run here, and whose programs are run on other sizes."""

import collections
import contextlib
import functools
import subprocess
import sys
from unittest import mock

import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim

import fxwidgets
from tests import tiny_models
from tests.exploring import explore

pytestmark = pytest.mark.filterwarnings("ignore")  # Torch's, from the scripts' exports.

SETS = [torch.randn(2, 8, 4), torch.randn(3, 12, 4)]
OTHER = torch.randn(5, 20, 4)
ONNX = pytest.param("onnx", marks=pytest.mark.slow)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.scale = nn.Parameter(torch.rand(4))
        self.eval()

    def forward(self, x):
        return self.linear(x) * self.scale

    def encode(self, x):
        return self.linear(x) + self.scale


class Flexible(Net):
    def forward(self, x, flag=False, **extra):
        return self.linear(x) * extra["times"] + extra["shift"] * (2 if flag else 1)


def export_of(report, group=0, **filled_in):
    script = report.export_script(group)
    assert "import fxwidgets" not in script
    assert "from fxwidgets" not in script
    assert filled_in or "Fill in" not in script, script
    exec(script, filled_in)
    return filled_in["export"]


def called(program, *args, **kwargs):
    """What any kind of program returns. An ONNX model gives its first output."""
    if isinstance(program, torch.export.ExportedProgram):
        return program.module()(*args, **kwargs)
    if callable(program) and not isinstance(program, torch.onnx.ONNXProgram):
        return program(*args, **kwargs)
    proto = getattr(program, "model_proto", program)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    given = dict(zip(names, args, strict=False)) | kwargs
    feeds = {name: torch.as_tensor(given[name]).numpy() for name in names}
    return torch.from_numpy(session.run(None, feeds)[0])


def assert_exports(model, report, example=SETS[0], other=OTHER, **filled_in):
    assert report.outcome == "ok", report
    program = export_of(report, **filled_in)(model, example)
    assert type(program) is type(report.program)
    torch.testing.assert_close(called(program, other), model(other))
    return program


def options_for(exporter):
    is_compiled = exporter == "inductor"
    return {
        "exporter": exporter,
        "exporter_kwargs": {"backend": "eager"} if is_compiled else {},
    }


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["fx", ONNX, "torch_script", "inductor"])
def test_each_exporter_gets_the_axes_by_the_tables_names(exporter):
    model = Net()
    report = explore(model, SETS, **options_for(exporter))

    program = assert_exports(model, report)

    assert "batch" in report.export_script()
    assert "seq" in report.export_script()
    if exporter in ("onnx", "torch_script"):
        (x,) = getattr(program, "model_proto", program).graph.input
        assert [d.dim_param for d in x.type.tensor_type.shape.dim] == [
            "batch",
            "seq",
            "",
        ]


def accepts(program, *sizes):
    try:
        program.module()(*map(torch.ones, sizes))
    except (AssertionError, RuntimeError):
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "sizes", "line"),
    [
        (lambda x: x + 1 if x.shape[0] < 20 else x, (6, 9), "Dim('batch', max=19)"),
        (lambda x: x + 1 if x.shape[0] > 4 else x, (6, 9), "Dim('batch', min=5)"),
        (lambda x: x.reshape(-1, 4), (8, 12), "batch = 4 * _batch"),
        (lambda x: x + 1 if x.shape[0] % 4 == 0 else x, (8, 4), "batch = 4 * _batch"),
        (lambda x: x[1:].reshape(-1, 3), (7, 10), "batch"),
        (lambda x: x + 1 if x.shape[0] != 7 else x, (6, 9), "batch = Dim.DYNAMIC"),
        (lambda x: x + 1 if x.shape[0] % 4 else x, (7, 9), "batch = Dim.DYNAMIC"),
        (lambda x: x + 1, (1, 3), "Dim('batch')"),
    ],
)
def test_its_program_takes_the_same_sizes_as_the_checked_one(function, sizes, line):
    report = explore(function, [*map(torch.ones, sizes)], probe=False)

    program = export_of(report)(function, torch.ones(min(sizes)))

    assert line in report.export_script()
    for size in range(2, 25):
        assert accepts(program, size) == accepts(report.program, size), size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "sizes", "entries"),
    [
        (lambda x, y: x + y, [(4, 4), (6, 6)], "{0: batch}, 'y': {0: batch}"),
        (lambda x, y: x[1:] + y, [(5, 4), (7, 6)], "{0: batch"),
        (lambda x, y: torch.cat([x, x]) + y, [(3, 6), (4, 8)], "'y': {0: 2 * batch}"),
        (lambda x, y: x.sum() + y, [(4, 4), (6, 6)], "{0: batch}, 'y': {0: batch2}"),
    ],
)
def test_sizes_are_related_only_as_the_export_relates_them(function, sizes, entries):
    sets = [tuple(map(torch.ones, each)) for each in sizes]
    report = explore(function, sets, probe=False)

    program = export_of(report)(function, *sets[0])

    assert entries in report.export_script()
    for pair in [(5, 5), (6, 5), (5, 6), (5, 10)]:
        assert accepts(program, *pair) == accepts(report.program, *pair), pair


def test_declared_dims_are_kept():
    rows = Dim("rows", min=2, max=6)
    spec = {0: rows}, {0: 2 * rows + 1}

    def function(x, y):
        return x.sum() + y

    report = explore(function, (torch.ones(3), torch.ones(7)), dynamic_shapes=spec)
    program = export_of(report)(function, torch.ones(3), torch.ones(7))

    assert "Dim('rows', min=2, max=6)" in report.export_script()
    assert [accepts(program, *p) for p in [(6, 13), (7, 15), (4, 8)]] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("exporter", ["fx", "torch_script"])
def test_a_dynamic_int_stays_dynamic(exporter):
    def function(x, n):
        return x * n

    x, spec = torch.rand(3), (None, Dim.DYNAMIC)
    report = explore(function, [(x, 3), (x, 7)], dynamic_shapes=spec, exporter=exporter)

    torch.testing.assert_close(called(export_of(report)(function, x, 3), x, 9), x * 9)


@pytest.mark.parametrize("exporter", [ONNX, "torch_script"])
def test_the_exporters_options_are_passed(exporter, tmp_path):
    options = {
        "input_names": ["audio"],
        "dynamic_axes": {"audio": {0: "clips", 1: "frames"}},
        "opset_version": 19,
        "f": tmp_path / "it's.onnx",
        "training": torch.onnx.TrainingMode.EVAL,
    }
    model = Net()
    report = explore(model, SETS, exporter=exporter, exporter_kwargs=options)
    options["f"].unlink()

    program = assert_exports(model, report)

    proto = getattr(program, "model_proto", program)
    assert (proto.graph.input[0].name, proto.opset_import[0].version) == ("audio", 19)
    assert options["f"].exists()


def closure(model):
    return lambda x: model(x) + 1


class Caller:
    def __init__(self, model):
        self.model = model

    def __call__(self, x):
        return self.model(x) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        closure,
        Caller,
        functools.partial,
        lambda model: model.encode,
        lambda model: model.forward,
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.compile(closure(model), backend="eager"),
        lambda _: torch.sin,
    ],
)
def test_it_takes_the_model_as_explore_did(wrap):
    model = wrap(Net())
    report = explore(model, SETS, probe=False)

    program = assert_exports(model, report)

    assert [*program.state_dict] == [*report.program.state_dict]


def test_it_takes_an_exported_program():
    model, spec = Net(), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    given = torch.export.export(model, (SETS[0],), dynamic_shapes=spec)

    program = export_of(explore(given, SETS))(given, SETS[0])

    torch.testing.assert_close(called(program, OTHER), model(OTHER))


def test_it_takes_a_scripted_model():
    model = torch.jit.script(Net())

    assert_exports(model, explore(model, SETS, exporter="torch_script"))


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["fx", ONNX, "torch_script", "inductor"])
def test_arguments_may_go_into_kwargs_in_any_order(exporter):
    model = Flexible()
    sets = [((x,), {"times": 3, "flag": True, "shift": x}) for x in SETS]
    report = explore(model, sets, **options_for(exporter))

    program = export_of(report)(model, SETS[0], shift=SETS[0], flag=True, times=3)

    given = {"shift": OTHER + 1, "flag": True, "times": 3}
    torch.testing.assert_close(called(program, OTHER, **given), model(OTHER, **given))


def test_containers_keep_classes_that_cannot_be_imported():
    Pair = collections.namedtuple("Pair", "a b")

    def function(named, pair):
        return pair.a + pair.b[0] + named["c"]

    def inputs(n):
        a, b, c = torch.rand(3, n)
        return collections.OrderedDict({"c": c}), Pair(a, [b])

    program = export_of(explore(function, [inputs(2), inputs(3)]))(function, *inputs(2))

    other = inputs(7)
    torch.testing.assert_close(called(program, *other), function(*other))


@pytest.mark.slow
def test_a_callable_exporter_is_copied_with_its_options():
    def decomposed(module, args, *, kwargs, dynamic_shapes, table):
        given = {"dynamic_shapes": dynamic_shapes}
        return torch.export.export(module, args, kwargs, **given).run_decompositions(
            table
        )

    model = Net()
    report = explore(model, SETS, exporter=decomposed, exporter_kwargs={"table": None})

    assert "addmm" in str(assert_exports(model, report).graph)


def test_a_patch_reaches_a_class_that_cannot_be_imported():
    class Limiter(nn.Module):
        def forward(self, x):
            return x / x.max() if x.max() > 1 else x

    def exportable(self, x):
        return x / x.max().clamp(min=1)

    model = nn.Sequential(Net(), Limiter()).eval()
    patches = [lambda: mock.patch.object(Limiter, "forward", exportable)]

    assert_exports(model, explore(model, SETS, patches=patches))

    assert Limiter.forward is not exportable


@pytest.mark.slow
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda args, kwargs: ((args[0].clone(),), kwargs),
        lambda pair: {"x": pair[0][0]},
        lambda pair: (pair[0][0],),
        lambda pair: pair[0][0],
    ],
)
def test_a_patch_may_rewrite_the_inputs(rewrite):
    model = Net()
    patches = [
        contextlib.nullcontext,
        functools.partial(contextlib.nullcontext, rewrite),
    ]
    report = explore(model, SETS, patches=patches, probe=False)

    program = export_of(report)(model, SETS[0])

    assert program.call_spec.in_spec == report.program.call_spec.in_spec


def test_passes_are_applied():
    def short(x):
        return x.sin() if x.shape[1] < 30 else x

    def through_cosine(graph_module):
        for node in graph_module.graph.nodes:
            if node.target is torch.ops.aten.sin.default:
                with graph_module.graph.inserting_before(node):
                    given = node.args[0], 1.5707963267948966
                    shifted = graph_module.graph.call_function(
                        torch.ops.aten.sub.Tensor, given
                    )
                node.target, node.args = torch.ops.aten.cos.default, (shifted,)

    report = explore(short, SETS, passes=[fxwidgets.OperatorCounts, through_cosine])

    assert "aten.cos" in str(assert_exports(short, report).graph)


def test_what_cannot_be_written_is_listed_and_left_unbound():
    class Counting:
        def __init__(self):
            self.calls = 0

        def __call__(self, graph_module):
            self.calls += 1

    model, mine = Net(), Counting()
    report = explore(model, SETS, passes=[Counting()])

    assert_exports(model, report, pass_0=mine)

    assert "Fill in: your `pass_0`" in report.export_script()
    assert mine.calls == 1


@pytest.mark.slow
def test_an_rnn_exports_again_in_the_process_that_explored_it():
    rnn = nn.GRU(4, 4, batch_first=True).eval()

    def model(x):
        return rnn(x)[0]

    report = explore(model, SETS, exporter="onnx", probe=False)

    program = export_of(report)(model, SETS[0])

    torch.testing.assert_close(
        called(program, OTHER), model(OTHER), atol=1e-5, rtol=1e-4
    )


def test_a_failed_export_has_the_script_that_fails():
    def gate(x):
        return x if x.sum() > 0 else -x

    report = explore(gate, SETS)

    with pytest.raises(type(report.culprits[0].exception)):
        export_of(report)(gate, SETS[0])


def test_it_is_saved_and_leaves_a_child_process(tmp_path):
    model = Net()
    explore(model, SETS, isolate=True).save(tmp_path / "report.json")

    program = export_of(fxwidgets.load_report(tmp_path / "report.json"))(model, SETS[0])

    torch.testing.assert_close(called(program, OTHER), model(OTHER))


def test_a_report_with_no_such_script_says_so():
    with pytest.raises(ValueError, match="before any export"):
        explore(Net(), torch.ones(3)).export_script()
    with pytest.raises(IndexError, match="no group 1"):
        explore(Net(), SETS[0]).export_script(1)


_GENERATE = """
import copy, sys, torch, prefill, decode
from tests import tiny_models
from transformers import DynamicCache

model = tiny_models.llama(1)
first = torch.load("calls.pt", weights_only=False)
programs = [each.export(model, **call) for each, call in zip((prefill, decode), first)]
for program, call in zip(programs, torch.load("others.pt", weights_only=False)):
    expected = model(**copy.deepcopy(call)).logits
    torch.testing.assert_close(program.module()(**call).logits, expected)
assert "fxwidgets" not in sys.modules
"""


@pytest.mark.slow
def test_prefill_and_decode_export_in_a_fresh_process(tmp_path, request):
    model = tiny_models.llama(1)

    def generation(batch, length):
        ids = torch.randint(3, tiny_models.VOCABULARY, (batch, length))
        mask = (torch.arange(length) > 0).long().repeat(batch, 1)
        with fxwidgets.record_calls(model) as calls:
            model.generate(ids, attention_mask=mask, min_new_tokens=2, max_new_tokens=2)
        return calls.inputs

    calls = generation(2, 6)
    report = explore(model, calls + generation(3, 9), probe=False)
    for group, name in enumerate(["prefill", "decode"]):
        (tmp_path / f"{name}.py").write_text(report.export_script(group))
    torch.save([call.kwargs for call in calls], tmp_path / "calls.pt")
    torch.save([call.kwargs for call in generation(4, 13)], tmp_path / "others.pt")

    source = (
        f"import sys; sys.path.append({str(request.config.rootpath)!r})\n{_GENERATE}"
    )
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.returncode == 0, done.stderr
    assert "past = " in report.export_script(1)
