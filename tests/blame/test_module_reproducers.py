"""Reproducers, each run where neither fxwidgets nor these tests can be imported."""

import contextlib
import dataclasses
import enum
import functools
import os
import subprocess
import sys
import types
from typing import NamedTuple
from unittest import mock

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from torch import fx, nn
from torch.export import Dim

import fxwidgets
from fxwidgets import demos
from scripts.reproducers import Runner, problem
from tests import export_cases, more_cases, tiny_models
from tests.exploring import explore

pytestmark = pytest.mark.slow

aten = torch.ops.aten
SETS = [torch.linspace(-2, 3, n * 4).reshape(-1, n // 2, 4) for n in (10, 14)]


@pytest.fixture(scope="module")
def runner():
    with contextlib.closing(Runner()) as server:
        yield server


@pytest.fixture
def shown(runner, tmp_path):
    """Asserts that each culprit's script fails for its reason, and gives the last."""

    def check(report):
        assert report.culprits
        for index, culprit in enumerate(report.culprits):
            assert problem(culprit, runner, tmp_path / str(index)) is None
        return culprit.reproducer()

    return check


class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Activated(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj, self.act = nn.Linear(4, 4), nn.SiLU()

    def forward(self, x):
        return self.act(self.proj(x)).tanh()


class Calls(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *args):
        return self.function(*[self.inner] * bool(self.inner), *args)


def skip_silu(graph_module):
    for node in graph_module.graph.find_nodes(
        op="call_function", target=aten.silu.default
    ):
        node.replace_all_uses_with(node.args[0])


CELLS = [
    "import torch, fxwidgets\nfrom fxwidgets.demos import WIDTH, clips, speech_net",
    """\
class Limiter(torch.nn.Module):
    def forward(self, x):
        return x / WIDTH if x.abs().max() > 1 else x  # Too loud.
""",
    """\
report = fxwidgets.explore(speech_net(Limiter()), clips(), progress=False)
report.culprits[0].save_reproducer("bug.py");
""",
]


def test_a_class_from_a_cell_fails_in_a_fresh_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    done = subprocess.run(
        [sys.executable, "-I", tmp_path / "bug.py"], capture_output=True, text=True
    )

    assert "GuardOnDataDependentSymNode" in done.stderr
    script = (tmp_path / "bug.py").read_text()
    assert "# Too loud." in script
    assert "fxwidgets" not in script


def test_local_classes_and_what_they_refer_to_are_written_as_source(shown):
    class Mode(enum.Enum):
        LOUD = 1

    class Pair(NamedTuple):
        low: float
        high: float = 2.0

    @dataclasses.dataclass(frozen=True)
    class Settings:
        mode: Mode
        limits: Pair
        extra: list = dataclasses.field(default_factory=list)

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)

        return wrapper

    module, values = 3, {"gain": torch.ones(4)}  # The script has these names too.

    class Limiter(Gate):
        scale = 2

        def __init__(self, owner):
            super().__init__()
            self.settings, self.owners = Settings(Mode.LOUD, Pair(1.0)), [owner]

        @property
        def high(self):
            return self.settings.limits.high * demos.WIDTH

        @logged
        def gained(self, x, times=module):
            return x * values["gain"] * times * module

        @torch.no_grad()
        def forward(self, x):
            assert self.settings.mode is Mode.LOUD
            assert self.owners[0][0] is self
            return super().forward(self.gained(x) * self.high * self.scale)

    model = nn.Sequential()
    model.append(Limiter(model))

    assert "class Limiter(Gate):" in shown(explore(model.eval(), SETS))


def test_a_function_of_modules_is_a_model(shown):
    net = demos.speech_net(None)

    def model(frames):
        scores = net(frames)
        return scores[: int(scores.argmax())].numpy()

    shown(explore(model, demos.clips()))


def test_code_with_no_source_is_pickled_beside_the_script(shown):
    scope = {"net": demos.speech_net(None), "__name__": "typed"}
    exec("def limit(x):\n    return x if net(x).sum() > 0 else -x", scope)

    assert "unpickled(" in shown(explore(Calls(scope["limit"]).eval(), demos.clips()))


def test_a_stock_layer_is_built_by_its_constructor(shown):
    model = Calls(lambda rnn, x: rnn(x)[0], nn.LSTM(4, 6, batch_first=True)).eval()

    script = shown(explore(model, SETS))

    assert "torch.nn.LSTM(input_size=4, hidden_size=6, batch_first=True)" in script
    assert "Calls" not in script


def test_a_transformers_module_gets_its_cache_and_none_of_its_weights(shown):
    model = tiny_models.llama(1)
    model.model.layers[0].self_attn.__class__ = tiny_models.CheckedAttention
    report = explore(model, tiny_models.token_sets())

    assert "DynamicCache" in shown(report)
    assert report.culprits[0].script.values is None


@pytest.mark.parametrize(
    ("inner", "call"),
    [
        (lambda x, n: x + sum(range(n)), lambda f, x: f(x, x.shape[1])),
        (lambda x: x.sum() if len(x) else x, lambda f, x: f(x[x > 0])),
    ],
    ids=["a size as an integer", "a data-dependent size"],
)
def test_a_fault_that_comes_from_the_caller_has_the_caller(inner, call, shown):
    shown(explore(nn.Sequential(Calls(call, Calls(inner))).eval(), SETS))


@pytest.mark.parametrize(
    "name", ["child_method", "culprit_sets_attribute", "state_on_one_input_set"]
)
def test_a_fault_gets_the_context_that_it_needs(name, shown):
    (case,) = (each for each in more_cases.CASES if each.name == name)

    shown(explore(*case.build(), **case.options))


def test_a_fault_behind_a_refused_class_takes_only_tensors(shown):
    inner = Calls(lambda box: box.x + sum(range(box.x.shape[1])))
    model = Calls(lambda f, box: f(box), inner).eval()

    report = explore(model, [types.SimpleNamespace(x=x) for x in SETS])

    assert [culprit.kind for culprit in report.culprits] == [
        "input-class",
        "specialised",
    ]
    shown(report)


def test_declared_dimensions_keep_their_names_and_ranges(shown):
    table = torch.ones(16, 4)
    model = nn.Sequential(Gate(), Calls(lambda x: x + table[: x.shape[1]])).eval()
    shapes = ({1: Dim("seq", max=64)},)

    report = explore(model[1:], SETS[0], dynamic_shapes=shapes)

    assert "Dim('seq', max=64)" in shown(report)


def test_dynamic_axes_are_kept_and_the_users_file_is_not_written(shown, tmp_path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {1: "seq"}}}
    options["f"] = str(tmp_path / "mine.onnx")
    model = Calls(lambda x: x / int(x.shape[1])).eval()

    report = explore(model, SETS, exporter="torch_script", exporter_kwargs=options)

    assert "mine.onnx" not in shown(report)


def test_a_patch_that_closes_over_the_model_acts_on_the_scripts(shown):
    model = Activated().eval()

    def doubled():
        return mock.patch.object(model.act, "forward", lambda x: 2 * x)

    shown(explore(model, SETS, patches=[doubled]))


def test_a_patchs_rewrite_of_the_inputs_is_applied(shown):
    @contextlib.contextmanager
    def unboxed():
        yield lambda args, kwargs: ((args[0].x + 1,), kwargs)

    model = Calls(lambda given: getattr(given, "x", given).sin()).eval()

    shown(explore(model, types.SimpleNamespace(x=SETS[0]), patches=[unboxed]))


def test_an_exporter_that_changes_the_weights_gets_the_real_ones(shown):
    def rounding(module, args, *, kwargs, dynamic_shapes, steps):
        program = torch.export.export(module, args, kwargs)
        for weight in program.state_dict.values():
            weight.data.copy_((weight * steps).round() / steps)
        return program.module()

    options = {"exporter": functools.partial(rounding, steps=4), "atol": 1e-3}

    assert "atol=0.001" in shown(explore(Activated().eval(), SETS[0], **options))


def test_an_exporter_may_return_an_onnx_model(shown):
    def traced(module, args, *, kwargs, dynamic_shapes):
        import io

        import onnx

        torch.onnx.export(module, args, file := io.BytesIO(), dynamo=False)
        return onnx.load_model_from_string(file.getvalue())

    model = nn.Sequential(export_cases.EnergyScale()).eval()

    shown(explore(model, [SETS[0], SETS[0] * 2], exporter=traced))


def test_each_pass_is_compared_with_the_graph_before_it(shown):
    class TanhToSin(fxwidgets.Transform):
        def call_function(self, node):
            if node.target is aten.tanh.default:
                return node.graph.call_function(aten.sin.default, node.args)
            return None

    report = explore(Activated().eval(), SETS, passes=[skip_silu, TanhToSin])

    script = shown(report)
    assert script.index("after_pass(skip_silu") < script.index("reference = copy")


@pytest.mark.parametrize(
    "capture", [fx.symbolic_trace, lambda m: torch.export.export(m, (SETS[0],))]
)
def test_a_culprit_of_run_passes_has_its_graph(capture, shown):
    def drop_last(graph_module):
        last = graph_module.graph.output_node().prev
        last.replace_all_uses_with(last.args[0])

    shown(fxwidgets.run_passes(capture(Activated()), [drop_last], SETS[0]))


def test_an_eager_error_needs_no_export(shown):
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(4, 2)).eval()

    assert "export" not in shown(explore(model, SETS))


def test_a_crash_has_the_whole_model(shown):
    model = nn.Sequential(nn.Tanh(), Calls(lambda x: os.abort())).eval()

    shown(explore(model, SETS, isolate=True))


def test_names_stay_out_of_the_scripts_code(shown):
    name = "A\nimport os; '\\\"\r</script>"
    inner = type(name, (Gate,), {name: 1})()
    setattr(inner, name, name)

    script = shown(explore(nn.Sequential(inner).eval(), SETS))

    assert "os" not in compile(script, "reproducer", "exec").co_names
