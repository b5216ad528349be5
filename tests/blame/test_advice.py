"""Following a culprit's advice gives an export that passes, with the same results."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.export import Dim

from tests import field_cases, more_cases, reported_cases, tiny_models
from tests.blame import advised, advised_forms
from tests.exploring import explore, is_marked
from tests.export_cases import WIDTH, Net, seeded
from tests.more_cases import ONNX, STRICT

EXPORTERS = "fx", "onnx", "torch_script"
WHOLE_GRAPH = {"backend": "aot_eager", "fullgraph": True}
OPTIONS = {name: {"exporter": name} for name in EXPORTERS} | {
    "strict": STRICT,
    "compile": {"exporter": "inductor", "exporter_kwargs": WHOLE_GRAPH},
}


def slow(exporter):
    return pytest.param(exporter, marks=pytest.mark.slow)


def after_a_layer(make):
    return field_cases.seeded(lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), make()))()


def results(model, inputs):
    with torch.no_grad():
        return [model(*args) for args, _ in inputs]


def only_culprit(model, inputs, **options):
    (culprit,) = explore(model, inputs, probe=False, **options).culprits
    return culprit


def assert_ok(model, inputs, **options):
    report = explore(model, inputs, probe=False, **options)
    assert (report.outcome, report.compared) == ("ok", True), report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "exporter"),
    [
        (cls, each)
        for cls in advised.subclasses(advised_forms.Advised)
        for each in cls.exporters
    ],
)
def test_rewriting_a_module_as_advised_gives_ok(cls, exporter):
    model, inputs = after_a_layer(cls)
    culprit = only_culprit(model, inputs, **OPTIONS[exporter])
    assert (culprit.kind, is_marked(culprit)) == (cls.kind, True), culprit
    assert cls.words in culprit.advice

    fixed, _ = after_a_layer(cls)
    fixed[1].follow_advice()
    assert_ok(fixed, inputs, **OPTIONS[exporter])
    torch.testing.assert_close(results(fixed, inputs), results(model, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("exporter", EXPORTERS[1:])
@pytest.mark.parametrize(
    ("kind", "start"), [("python-state", 0), ("lost-write", torch.zeros(()))]
)
def test_passing_state_in_and_out_of_onnx_as_advised_gives_ok(exporter, kind, start):
    model, x = advised.Counts().eval(), torch.randn(2, WIDTH)
    if torch.is_tensor(start):
        model.follow_advice()
    culprit = only_culprit(model, x, exporter=exporter)
    assert culprit.kind == kind
    assert "register_buffer" not in culprit.advice
    assert "pass" in culprit.advice.lower()

    def fixed(x, calls):
        return x * (calls + 1), calls + 1

    sets = [(x, torch.tensor(calls)) for calls in (0.0, 1.0)]
    assert_ok(fixed, sets, exporter=exporter)
    torch.testing.assert_close([fixed(*s)[0] for s in sets], [model(x), model(x)])


def pairs(x):
    return x.unflatten(1, (-1, 2)).sum(2)  # <- fault


def learned(x):
    return x + torch.ones(16, WIDTH)[: x.shape[1]]  # <- fault


def square(x):
    return x[..., 0] + x[..., 0].T  # <- fault


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["fx", "strict"])
@pytest.mark.parametrize("model", [pairs, learned, square])
def test_declaring_the_dims_that_are_advised_gives_ok(model, exporter):
    inputs = [torch.randn(size, size, WIDTH) for size in (4, 6)]
    dims = {"Dim": Dim, "batch": Dim("batch", max=64), "seq": Dim("seq", max=64)}
    shapes = ({0: dims["batch"], 1: dims["seq"]},)
    culprit = only_culprit(model, inputs, dynamic_shapes=shapes, **OPTIONS[exporter])
    assert (culprit.kind, is_marked(culprit)) == ("dim-constraint", True)

    for statement in culprit.advice.split("`")[1::2]:
        exec(statement, dims)
    shapes = ({0: dims["batch"], 1: dims["seq"]},)
    assert_ok(model, inputs, dynamic_shapes=shapes, **OPTIONS[exporter])


def test_the_opset_that_is_advised_gives_ok():
    model, inputs = after_a_layer(field_cases.LowerTriangle)
    old = {"exporter": "torch_script", "exporter_kwargs": {"opset_version": 13}}
    culprit = only_culprit(model, inputs, **old)
    assert culprit.kind == "opset"
    assert "added in version 14" in culprit.reason
    assert_ok(model, inputs, **old | eval(f"dict({culprit.advice.split('`')[1]})"))


@pytest.mark.slow
@pytest.mark.parametrize("exporter", EXPORTERS[:2])
def test_turning_autograd_off_as_advised_gives_ok(exporter):
    class WritesOut(nn.Module):
        def forward(self, x):
            return torch.sin(x, out=torch.empty_like(x))

    model, inputs = after_a_layer(WritesOut)
    assert "torch.no_grad()" in only_culprit(model, inputs, exporter=exporter).advice
    with torch.no_grad():
        assert_ok(model, inputs, exporter=exporter)


@pytest.mark.slow
def test_leaving_a_string_out_as_advised_gives_ok():
    def labelled(x):
        return {"score": x + 1, "label": "cat"}  # <- fault

    culprit = only_culprit(labelled, torch.randn(2), **ONNX)
    assert (culprit.kind, is_marked(culprit)) == ("output-class", True)
    assert "Leave it out" in culprit.advice
    assert_ok(lambda x: {"score": x + 1}, torch.randn(2), **ONNX)


@pytest.mark.slow
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_unscripted_module_as_advised_gives_ok(exporter):
    model, inputs = after_a_layer(nn.ELU)
    scripted = nn.Sequential(model[0], torch.jit.script(model[1]))
    culprit = only_culprit(scripted, inputs, exporter=exporter)
    assert (culprit.module, culprit.kind) == ("1", "untraceable")
    assert "scripted or traced from" in culprit.advice
    assert_ok(model, inputs, exporter=exporter)


@pytest.mark.slow
def test_allowing_graph_breaks_as_advised_gives_ok():
    model, inputs = after_a_layer(more_cases.Prints)
    options = {"backend": "aot_eager", "fullgraph": True}
    culprit = only_culprit(model, inputs, exporter="inductor", exporter_kwargs=options)
    assert "`fullgraph=False`" in culprit.advice
    assert "strict" not in culprit.advice
    options["fullgraph"] = False
    assert_ok(model, inputs, exporter="inductor", exporter_kwargs=options)


@pytest.mark.parametrize("exporter", ["fx", slow("onnx"), slow("strict")])
def test_registering_the_dataclasses_as_advised_gives_ok(exporter):
    @dataclass
    class Given:
        x: torch.Tensor

    @dataclass
    class Made:
        y: torch.Tensor

    def model(given):
        return Made(given.x + 1)

    inputs = (Given(torch.ones(2)),)
    culprits = explore(model, inputs, **OPTIONS[exporter]).culprits
    assert [culprit.kind for culprit in culprits] == ["input-class", "output-class"]
    for cls, culprit in zip((Given, Made), culprits, strict=True):
        assert "register_dataclass" in culprit.advice
        torch.export.register_dataclass(
            cls, serialized_type_name=f"tests.{exporter}.{culprit.kind}"
        )
    assert_ok(model, inputs, **OPTIONS[exporter])


@pytest.mark.parametrize("exporter", ["fx", slow("torch_script")])
def test_a_named_tuple_in_place_of_a_class_gives_ok(exporter):
    class Pair(NamedTuple):
        left: torch.Tensor
        right: torch.Tensor

    inputs = [(Pair(torch.ones(n), torch.ones(n)),) for n in (2, 3)]
    plain = [(SimpleNamespace(**pair._asdict()),) for (pair,) in inputs]

    def swapped(pair):
        return type(pair)(left=pair.right, right=pair.left + 1)

    culprits = explore(swapped, plain, exporter=exporter).culprits
    assert [culprit.kind for culprit in culprits] == ["input-class", "output-class"]
    assert all("named tuples" in culprit.advice for culprit in culprits)
    assert_ok(swapped, inputs, exporter=exporter)


@pytest.mark.parametrize("exporter", ["fx", slow("strict"), slow("compile")])
def test_registering_a_fake_kernel_as_advised_gives_ok(exporter):
    @torch.library.custom_op(f"advice::halve_{exporter}", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    def model(x):
        return halve(x)

    culprit = only_culprit(model, torch.ones(2), **OPTIONS[exporter])
    assert culprit.op == f"advice.halve_{exporter}"
    assert "register_fake" in culprit.advice
    torch.library.register_fake(halve)(lambda x: torch.empty_like(x))
    assert_ok(model, torch.ones(2), **OPTIONS[exporter])


@pytest.mark.slow
def test_the_real_kernel_s_strides_as_advised_give_ok():
    model, inputs = after_a_layer(reported_cases.CallsKernel)
    culprit = only_culprit(model, inputs[:1], exporter="inductor")
    assert (culprit.kind, is_marked(culprit)) == ("custom-operator", True)
    assert "`.contiguous()`" in culprit.advice
    fixed, _ = after_a_layer(reported_cases.CallsKernelFixed)
    assert_ok(fixed, inputs[:1], exporter="inductor")
    torch.testing.assert_close(results(fixed, inputs), results(model, inputs))


@pytest.mark.slow
def test_emulating_casts_as_advised_gives_ok():
    (case,) = (c for c in reported_cases.CASES if c.name == "cast_round_trip")
    model, inputs = case.build()
    culprit = only_culprit(model, inputs, exporter="inductor")
    assert (culprit.kind, is_marked(culprit)) == ("rounding", True)
    options = eval(f"dict({culprit.advice.split('`')[1]})")
    assert_ok(model, inputs, exporter="inductor", exporter_kwargs=options)


@pytest.mark.slow
def test_the_other_exporter_as_advised_for_traced_attention_gives_ok():
    model, inputs = after_a_layer(
        lambda: nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True)
    )
    culprit = only_culprit(model, inputs, exporter="torch_script")
    assert (culprit.module, culprit.kind) == ("1.self_attn", "specialised")
    assert '`exporter="onnx_dynamo"`' in culprit.advice
    assert_ok(model, inputs, exporter="onnx_dynamo")


def test_non_strict_export_as_advised_gives_ok():
    model, inputs = seeded(lambda: Net(more_cases.Prints()))()
    assert "strict=False" in explore(model, inputs, **STRICT).culprits[0].advice
    assert explore(model, inputs, exporter_kwargs={"strict": False}).outcome == "ok"


def test_returning_an_updated_argument_as_advised_gives_ok():
    model, inputs = seeded(more_cases.Remembers, more_cases.with_memory)()
    assert "Return the updated" in explore(model, inputs).culprits[0].advice
    assert explore(lambda x, memory: (model(x, memory), memory), inputs).outcome == "ok"


@pytest.mark.slow
def test_eager_attention_as_advised_gets_t5_past_its_view():
    inputs = tiny_models.token_sets()

    culprits = explore(tiny_models.t5_encoder(), inputs, **ONNX).culprits

    # The second layer fails only because the first one's bias requires gradients.
    assert [(c.module, c.kind) for c in culprits] == [
        (f"encoder.block.{i}.layer.0.SelfAttention", "view-layout") for i in (0, 1)
    ]
    assert 'attn_implementation="eager"' in culprits[0].advice

    model = tiny_models.t5_encoder(attn_implementation="eager")
    assert explore(model, inputs, **ONNX).outcome == "ok"


def test_a_list_as_one_argument_as_advised_gives_ok():
    tensors = [torch.ones(2, 3), torch.ones(4, 3)]
    culprit = only_culprit(lambda parts: torch.cat(parts), tensors)
    assert culprit.kind == "eager-error"
    assert "`inputs=([a, b],)`" in culprit.advice
    assert_ok(lambda parts: torch.cat(parts), (tensors,))
    assert "inputs=" not in only_culprit(lambda x: x @ x, tensors).advice


@pytest.mark.parametrize(
    ("annotation", "is_noted"),
    [
        (list[torch.Tensor], True),
        ("Sequence[Tensor]", True),
        (list[torch.Tensor] | torch.Tensor, False),
        (torch.Tensor, False),
    ],
)
def test_a_model_that_asks_for_a_list_and_runs_on_a_tensor_gets_a_note(
    annotation, is_noted
):
    def first_two(parts: annotation):
        return parts[0] + parts[1]

    notes = explore(first_two, [torch.ones(2, 3)] * 2, probe=False).notes
    assert any("`inputs=([a, b],)`" in note for note in notes) == is_noted
