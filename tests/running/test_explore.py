import functools
import logging
import subprocess
import sys
import threading
import warnings

import pytest
import torch
from torch import nn

import fxwidgets
from fxwidgets.run import export_alone
from fxwidgets.running.job import prepare
from scripts.zoo import ZOO
from tests import export_cases as cases
from tests import more_cases, tiny_models
from tests.exploring import explore, is_marked
from tests.export_cases import Net, seeded

healthy = seeded(lambda: Net(None))


def test_a_healthy_model_has_its_errors_dimensions_program_and_passes():
    model, inputs = healthy()

    report = explore(model, inputs, decompose=True)

    assert (report.outcome, report.compared, report.culprits) == ("ok", True, [])
    assert [d.input_set for d in report.groups[0].differences] == [0, 1]
    assert {m.error for m in report.modules.values() if m.calls} == {0.0}
    output = report.modules["blocks.0.mlp.up"].calls[1].outputs[0]
    assert (output.shape, output.dims) == ((3, 10, 16), ("batch", "seq", "16"))
    assert output.proved
    assert isinstance(report.program, torch.export.ExportedProgram)
    assert any("addmm" in n.target for p in report.passes for n in p.diff.added)


def test_in_onnx_too_each_module_has_its_error():
    report = explore(*healthy(), exporter="onnx")

    errors = [module.error for module in report.modules.values() if module.calls]
    assert 0 < max(errors) < 1e-5
    assert report.versions["opset"].isdigit()


def test_the_export_proves_what_two_input_sets_cannot_tell():
    class Pads(nn.Module):
        def forward(self, x):
            return nn.functional.pad(x, (0, 1))

    inputs = [torch.ones(2, 2), torch.ones(3, 3)]

    (output,) = explore(Pads(), inputs).modules[""].calls[0].outputs

    assert output.dims == ("batch", "seq+1")


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        seeded(cases.Fusion, cases.streams),
        seeded(lambda: Net(None), sizes=((1, 4), (3, 6))),
    ],
)
def test_torch_accepts_the_dynamic_shapes_and_their_code(build):
    model, inputs = build()
    report = explore(model, inputs)
    namespace = {}
    exec(report.groups[0].shapes.code(), namespace)

    assert namespace["dynamic_shapes"] == report.dynamic_shapes
    for args, kwargs in inputs:
        program = torch.export.export(
            model, args, kwargs, dynamic_shapes=report.dynamic_shapes
        )
    args, kwargs = inputs[0]
    torch.testing.assert_close(
        program.module()(*args, **kwargs), model(*args, **kwargs)
    )


def test_where_torch_accepts_no_specification_a_diagnostic_says_so():
    report = explore(*seeded(more_cases.Variadic, more_cases.variadic)())

    assert (report.outcome, report.dynamic_shapes) == ("ok", None)
    assert any("**kwargs" in found.message for found in report.diagnostics)


@pytest.mark.slow
def test_prefill_and_decode_are_exported_as_two_groups():
    model = tiny_models.llama(1)
    with fxwidgets.record_calls(model) as calls:
        model.generate(
            **tiny_models.token_sets()[0], min_new_tokens=3, max_new_tokens=3
        )

    report = explore(model, calls.inputs)

    assert [(g.input_sets, g.outcome) for g in report.groups] == [
        ([0], "ok"),
        ([1, 2], "ok"),
    ]
    assert report.groups[1].label == "Input sets 1–2 (decode)"
    assert "register_cache_pytrees_for_model(model)" in report.setup
    torch.export.export(
        model, *calls.inputs[1], dynamic_shapes=report.groups[1].dynamic_shapes
    )


@pytest.mark.slow
def test_a_cache_that_counts_its_length_is_no_false_alarm_in_onnx():
    model, _ = ZOO["MistralForCausalLM"][1]()

    assert explore(model, tiny_models.token_sets(), exporter="onnx").outcome == "ok"


def test_a_write_to_an_input_is_compared():
    report = explore(lambda x: x.mul_(2).sum(), torch.ones(3))

    names = [difference.name for difference in report.groups[0].differences]
    assert names == ["output", "x (after the call)"]


def test_a_model_that_raises_in_eager_mode_has_its_module_line_and_shapes():
    class Narrow(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(2, 3), nn.Linear(4, 1)

        def forward(self, x):
            x = self.first(x)
            return self.second(x)  # <- fault

    report = explore(Narrow(), torch.ones(5, 2))

    (culprit,) = report.culprits
    assert (report.outcome, culprit.module) == ("eager_failed", "second")
    assert is_marked(culprit)
    assert report.modules["second"].calls[0].inputs[0].shape == (5, 3)
    assert report.traced_graph.nodes[-1].module == "second"


@pytest.mark.parametrize(
    ("build", "options", "words", "compared"),
    [
        (seeded(lambda: Net(None), training=True), {}, "training mode", True),
        (seeded(lambda: Net(None), sizes=((2, 4),)), {}, "nothing dynamic", True),
        (healthy, {"check": False}, "not run", False),
        (
            more_cases.net(nn.Dropout, training=True),
            more_cases.SCRIPT,
            "random numbers",
            False,
        ),
    ],
)
def test_the_verdict_says_what_was_not_checked(build, options, words, compared):
    report = explore(*build(), **options)

    assert (report.outcome, report.compared) == ("ok", compared)
    assert words in str(report)


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.limit = cases.PeakLimiter()

    def encode(self, x):
        return self.limit(x)


def closure(net):
    return lambda x: net(x) + 1


def guarded(function):
    @functools.wraps(function)
    def checked(x):
        return function(x) if x.sum() > 0 else x  # <- fault

    return checked


class Delegating(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = torch.compile(nn.ReLU(), backend="eager")

    def __getattr__(self, name):
        base = super().__getattr__("base")
        return base if name == "base" else getattr(base, name)

    def forward(self, x):
        return self.base(x) if x.sum() > 0 else x  # <- fault


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda: more_cases.normalised, ""),
        (lambda: functools.partial(more_cases.normalised), ""),
        (lambda: Coder().encode, "limit"),
        (lambda: closure(Net(cases.PeakLimiter())), "net.blocks.0.mixer"),
        (lambda: torch.compile(Net(cases.PeakLimiter())), "blocks.0.mixer"),
        (lambda: torch.compile(more_cases.normalised), ""),
        (lambda: guarded(torch.compile(lambda x: x + 1, backend="eager")), ""),
        (Delegating, ""),
    ],
)
def test_functions_methods_and_wrappers_are_blamed_like_modules(make, path):
    (culprit,) = explore(make(), healthy()[1]).culprits

    assert culprit.module == path
    assert is_marked(culprit)


def test_graph_modules_and_exported_programs_are_models():
    model, inputs = healthy()
    program = explore(model, inputs).program

    for graph_model in (program, program.module(), torch.fx.symbolic_trace(model)):
        report = explore(graph_model, inputs)
        assert (report.outcome, report.compared) == ("ok", True)


def test_a_callable_exporter_may_return_any_kind_of_program():
    def proto(module, args, **options):
        return torch.onnx.export(module, args, verbose=False, **options).model_proto

    def shifted(module, args, *, by, **options):
        return lambda *inputs: tuple(
            t + by for t in torch.atleast_1d([module(*inputs)])
        )

    model, inputs = nn.Linear(8, 2).eval(), healthy()[1]

    assert explore(model, inputs, exporter=proto).outcome == "ok"
    for by, outcome in ((0, "ok"), (1, "mismatch")):
        report = explore(model, inputs, exporter=shifted, exporter_kwargs={"by": by})
        assert report.outcome == outcome
    with pytest.raises(TypeError, match="returned NoneType"):
        explore(model, inputs, exporter=lambda *args, **kwargs: None)


def test_the_outcome_covers_the_users_passes():
    def swapping(old, new):
        def swap(graph_module):
            for node in graph_module.graph.find_nodes(op="call_function", target=old):
                node.target = new

        return swap

    aten = torch.ops.aten
    model, inputs = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).eval(), healthy()[1]

    wrong = explore(
        model, inputs, passes=[swapping(aten.tanh.default, aten.sin.default)]
    )

    assert wrong.outcome == "mismatch"
    assert [(c.pass_name, c.module) for c in wrong.culprits] == [("swap", "1")]
    assert wrong.passes[wrong.culprits[0].pass_index].name == "swap"
    idle = [swapping(aten.cos.default, aten.sin.default)]
    assert explore(model, inputs, passes=idle, exporter="onnx").outcome == "ok"


@pytest.mark.slow
def test_a_failed_decomposition_leaves_the_outcome_and_gives_the_line():
    report = explore(tiny_models.gpt2(1), tiny_models.token_sets(), decompose=True)

    (found,) = [d for d in report.diagnostics if d.rule == "decomposition-failed"]
    assert report.outcome == "ok"
    assert "transformer.h.0.attn" in found.message
    assert found.location.file.endswith(".py")
    assert any(record.error for record in report.passes)


def test_submodules_are_exported_alone_with_the_arguments_that_they_get():
    model, inputs = seeded(lambda: Net(cases.PeakLimiter()))()
    job = prepare(model, inputs, {})
    paths = ["blocks.0.mlp", "blocks.0.mixer", "blocks"]

    tree = export_alone(job, explore(model, inputs), paths, lambda _: None).modules

    assert (tree[paths[0]].status, tree[paths[0]].error) == ("exported alone", 0)
    assert tree[paths[1]].status == "culprit"
    assert "data-dependent" in tree[paths[1]].note
    assert "never called itself" in tree[paths[2]].note


def test_a_submodule_with_a_class_of_its_own_fails_alone_and_does_no_harm():
    explorer = fxwidgets.ExportExplorer(*more_cases.net(more_cases.Unpacks)())

    record = explorer.export_module("blocks.0.mixer.classifier")

    assert (explorer.report.outcome, record.status) == ("ok", "fails alone")
    assert "Prediction" in record.note


def test_warnings_and_prints_become_diagnostics(capfd):
    def noisy(x):
        print("hello")
        warnings.warn("careful", stacklevel=1)
        return x + 1

    filters = warnings.filters[:]

    report = explore(noisy, torch.ones(2), verbosity=logging.DEBUG)

    assert [d.message for d in report.diagnostics].count("careful") == 1
    assert "printed" in [found.rule for found in report.diagnostics]
    assert capfd.readouterr() == ("", "")
    assert warnings.filters == filters


def test_an_input_that_is_cyclic_or_cannot_be_copied_gets_a_verdict():
    cyclic = more_cases.Box(None)
    cyclic.value = cyclic

    for odd in (cyclic, threading.Lock()):
        report = explore(lambda x, odd: x + 1, (torch.ones(2), odd))
        assert report.outcome == "export_failed"
        assert [(c.module, c.kind) for c in report.culprits] == [("", "input-class")]


def test_a_number_that_differs_makes_a_group_and_a_note():
    report = explore(lambda x, n: x * n, [(torch.ones(2), n) for n in range(20)])

    assert [group.label for group in report.groups[:2]] == [
        "Input set 0 (n=0)",
        "Input set 1 (n=1)",
    ]
    assert "`n` differs" in str(report)
    assert "Only the first 16" in str(report)


LOOP = []
LOOP.append(LOOP)
X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("model", "inputs", "options", "message"),
    [
        (nn.Linear, X, {}, r"class Linear, not an instance"),
        ("gpt2", X, {}, r"string 'gpt2'.*from_pretrained"),
        (3, X, {}, r"cannot be called"),
        (nn.ModuleList(), X, {}, r"no forward"),
        (nn.LazyLinear(2), X, {}, r"Call the model once"),
        (nn.Bilinear(4, 4, 1), [X, X], {}, r"forward\(input1, input2\).*\(x, y\), not"),
        (nn.ReLU(), {"inpt": X}, {}, r"Did you mean 'input'"),
        (nn.ReLU(), [], {}, r"empty list"),
        (nn.ReLU(), (LOOP,), {}, r"contains itself"),
        (nn.ReLU(), (iter([X]),), {}, r"read only once"),
        (nn.ReLU(), X, {"exporter": "onx"}, r"Did you mean 'onnx'"),
        (
            nn.ReLU(),
            X,
            {"exporter": lambda module: module},
            r"called as \(module, args",
        ),
        (nn.ReLU(), X, {"dynamic_shape": None}, r"Did you mean 'dynamic_shapes'"),
        (nn.ReLU(), X, {"dynamic_shapes": {"x": None}}, r"fits none"),
        (nn.ReLU(), X, {"exporter_kwargs": {"strikt": 1}}, r"Did you mean 'strict'"),
        (nn.ReLU(), X, {"patches": [torch.no_grad()]}, r"is one already"),
        (nn.ReLU(), X, {"atol": -1}, r"atol must be zero or more"),
        (nn.ReLU(), X, {"timeout": 0}, r"timeout must be"),
        (nn.ReLU(), X.to("meta"), {"exporter": "inductor"}, r"real values"),
    ],
)
def test_misuse_raises_with_its_cause_and_fix(model, inputs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fxwidgets.explore(model, inputs, **options)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_model_may_use_the_buffer_and_descriptor_of_stdout(isolate):
    def noisy(x):
        sys.stdout.buffer.write(b"bytes")
        subprocess.run(["true"], stdout=sys.stdout)
        return x + 1

    assert explore(noisy, torch.ones(2), isolate=isolate).outcome == "ok"
