"""Every form in which a user can say what is dynamic."""

import io
from unittest import mock

import onnx
import pytest
import torch
from torch import nn
from torch.export import AdditionalInputs, Dim, ShapesCollection

import fxwidgets
from fxwidgets.checking.planning import plan_export
from fxwidgets.running.job import prepare
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.running.stages import eager_run
from tests import tiny_models
from tests.exploring import explore, is_marked

ONNX = [pytest.param("onnx", marks=pytest.mark.slow), "torch_script"]
BATCH = Dim("batch", max=8)


class Two(nn.Module):
    def forward(self, a, b):
        return a.sum(0), b.sum(0)


class Scale(nn.Module):
    def forward(self, x, n, power=1):
        return x**power * n


def small_times(x, n):
    x = x + 1
    return x * n if n < 5 else x  # <- fault


def repeated(x, n):
    for _ in range(n):  # <- fault
        x = x * 2
    return x


def pair(a, b):
    return torch.rand(a, 4), torch.rand(b, 4)


def requests(model, inputs, **options):
    job = prepare(model, inputs, options)
    with eager_run(job, ReportBuilder(job.first_report(), lambda _: None)) as context:
        return [plan_export(context, group)[1] for group in context.groups]


def onnx_inputs(program):
    graph = getattr(program, "model_proto", program).graph
    return {
        each.name: [d.dim_param or d.dim_value for d in each.type.tensor_type.shape.dim]
        for each in graph.input
    }


def collected(tensor, entry):
    shapes = ShapesCollection()
    shapes[tensor] = entry
    return shapes


def additional(*examples):
    shapes = AdditionalInputs()
    for args in examples:
        shapes.add(args)
    return shapes


def with_axes(axes, exporter, names=("first", "second"), **more):
    options = {"dynamic_axes": axes, "input_names": [*names], **more}
    return {"exporter": exporter, "exporter_kwargs": options}


SETS = [pair(2, 3), pair(2, 5)]


@pytest.mark.parametrize(
    ("options", "declared"),
    [
        ({"dynamic_shapes": {"a": None, "b": {0: BATCH, 1: Dim.STATIC}}}, BATCH),
        ({"dynamic_shapes": ([2, 4], [Dim.AUTO, None])}, Dim.AUTO),
        ({"dynamic_shapes": (None, {-2: BATCH})}, BATCH),
        ({"exporter_kwargs": {"dynamic_shapes": (None, {0: BATCH})}}, BATCH),
        ({"dynamic_shapes": (None, ["rows", None]), "exporter": "onnx"}, "rows"),
        ({"dynamic_shapes": collected(SETS[1][1], {0: BATCH})}, BATCH),
        ({"dynamic_shapes": additional(pair(2, 7))}, Dim.DYNAMIC),
        (with_axes({"second": {0: "rows"}}, "torch_script"), "rows"),
        (with_axes({"second": [0]}, "torch_script"), Dim.DYNAMIC),
        (with_axes({"first": [], "second": {0: "rows"}}, "onnx"), "rows"),
        (
            with_axes(
                {"out": [0], "first": None, "second": [0]}, "onnx", output_names=["out"]
            ),
            Dim.DYNAMIC,
        ),
    ],
)
@pytest.mark.parametrize("by_keyword", [False, True])
def test_each_form_gives_the_same_axes(options, declared, by_keyword):
    # Positions follow the sorted keywords, whatever the order of the call.
    sets = [{"b": b, "a": a} for a, b in SETS] if by_keyword else SETS
    if by_keyword and isinstance(options.get("dynamic_shapes"), AdditionalInputs):
        sets = [((a,), {"b": b}) for a, b in SETS]

    (request,) = requests(Two(), sets, **options)

    assert (request.axes, request.declared) == ([(), (0,)], {(1, 0): declared})
    assert not request.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_shapes": (None, {0: "rows"})}, r"Dim\('rows'\)"),
        ({"dynamic_shapes": (None, {2: BATCH})}, "has no axis 2"),
        ({"dynamic_shapes": collected(torch.ones(1), {})}, "in no input set"),
        ({"dynamic_shapes": collected(SETS[0][0], ["rows", None])}, "string 'rows'"),
        ({"dynamic_shapes": BATCH}, "must be"),
        (with_axes({"a": [0]}, "onnx", names=()), "each of the 2 inputs"),
        (with_axes({"first": 0}, "torch_script"), "a dict or a list"),
    ],
)
def test_what_torch_would_refuse_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explore(Two(), SETS, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "outcome", "note"),
    [
        ({"dynamic_shapes": (None, {-2: Dim.DYNAMIC})}, "run_failed", "Write 0 for -2"),
        (with_axes({"second": [-2]}, "torch_script"), "run_failed", "Write 0 for -2"),
        (
            {
                "dynamic_shapes": None,
                "exporter_kwargs": {"dynamic_shapes": (None, {0: BATCH})},
            },
            "ok",
            "which `exporter_kwargs` has too, has no effect",
        ),
        (
            {"dynamic_shapes": (None, {0: BATCH}), **with_axes({"first": [0]}, "onnx")},
            "ok",
            "`dynamic_axes`, given together with `dynamic_shapes`, has no effect",
        ),
        (
            {
                "dynamic_shapes": (None, None),
                **with_axes({"second": [0]}, "torch_script"),
            },
            "ok",
            "`dynamic_shapes`, given together with `dynamic_axes`, has no effect",
        ),
    ],
)
def test_what_torch_ignores_is_said(options, outcome, note):
    report = explore(Two(), SETS, **options)

    assert (report.outcome, note in str(report)) == (outcome, True)


@pytest.mark.parametrize("exporter", ONNX)
def test_dynamic_axes_is_not_replaced_by_inferred_axes(exporter):
    axes = {"audio": {0: "batch"}, "out": [0]}
    options = with_axes(axes, exporter, ["audio"], output_names=["out"])
    sets = [torch.randn(2, 2, 9), torch.randn(3, 2, 12)]

    report = explore(nn.Conv1d(2, 2, 3).eval(), sets, **options)

    assert onnx_inputs(report.program) == {"audio": ["batch", 2, 9]}
    assert report.outcome == "run_failed"
    assert "fixed at 9, as `dynamic_axes` asks" in report.culprits[0].reason
    assert axes == {"audio": {0: "batch"}, "out": [0]}


@pytest.mark.filterwarnings("ignore")  # Torch's own, on its legacy options.
@pytest.mark.parametrize("exporter", ONNX)
def test_dynamic_axes_means_what_it_means_to_the_exporter(exporter):
    options = with_axes({"second": {0: "rows"}}, exporter)
    a, b = pair(2, 3)
    file = io.BytesIO()
    given = {"dynamo": exporter == "onnx", **options["exporter_kwargs"]}
    torch.onnx.export(Two().eval(), (), file, kwargs={"b": b, "a": a}, **given)

    report = explore(Two().eval(), {"b": b, "a": a}, **options)

    bare = onnx.load_model_from_string(file.getvalue())
    assert (report.outcome, onnx_inputs(report.program)) == ("ok", onnx_inputs(bare))
    went_astray = onnx_inputs(bare)["first"][0] == "rows"
    assert ("went to another input" in str(report)) == went_astray


def test_a_key_of_dynamic_axes_that_names_nothing_is_said():
    options = with_axes({"second": [0], "logits": [0]}, "torch_script")

    assert "`logits`, which is in neither" in str(
        explore(Two().eval(), SETS, **options)
    )


def test_a_callable_gets_dynamic_axes_with_no_dynamic_shapes_to_override_it():
    given = []

    def exporter(module, args, *, kwargs, dynamic_shapes, **options):
        given.append(dynamic_shapes)
        return module

    explore(Two().eval(), SETS, **with_axes({"second": [0]}, exporter))

    assert given == [None]


@pytest.mark.parametrize("exporter", ONNX)
def test_names_reach_the_onnx_model(exporter):
    spec = {"a": None, "b": {0: "rows"}}

    report = explore(Two().eval(), SETS, exporter=exporter, dynamic_shapes=spec)

    assert (report.outcome, onnx_inputs(report.program)["b"]) == ("ok", ["rows", 4])
    torch.export.export(Two(), SETS[0], dynamic_shapes=report.dynamic_shapes)


def test_derived_dims_relate_two_inputs():
    spec = {0: BATCH}, {0: 2 * BATCH + 1}

    related = explore(Two(), [pair(2, 5), pair(3, 7)], dynamic_shapes=spec)
    unrelated = explore(Two(), [pair(2, 5), pair(3, 5)], dynamic_shapes=spec)

    assert (related.outcome, unrelated.outcome) == ("ok", "run_failed")


def test_additional_inputs_are_verified_as_torch_does():
    def short(x):
        return x + 1 if x.shape[0] < 6 else x

    x = torch.ones(3)
    fits = explore(short, x, dynamic_shapes=additional((torch.ones(4),)))
    too_long = explore(short, x, dynamic_shapes=additional((torch.ones(9),)))

    assert (fits.outcome, too_long.outcome) == ("ok", "export_failed")


@pytest.mark.slow
def test_a_shapes_collection_reaches_into_a_cache_and_a_child_process():
    model = tiny_models.llama(1)
    with fxwidgets.record_calls(model) as calls:
        ids = tiny_models.token_sets()[0]
        model.generate(**ids, min_new_tokens=3, max_new_tokens=3)
    decode, shapes = calls.inputs[1:], ShapesCollection()
    (layer,) = decode[0].kwargs["cache"].layers
    shapes[layer.keys] = shapes[layer.values] = {2: Dim.DYNAMIC(max=64)}

    report = explore(model, decode, dynamic_shapes=shapes, isolate=True)

    assert report.outcome == "ok"
    assert "{2: Dim.DYNAMIC}" in report.groups[0].shapes.expression()


def test_a_group_that_the_specification_does_not_fit_is_said():
    sets = [(torch.ones(2), 3), (torch.ones(2), 3, 2)]

    report = explore(Scale(), sets, dynamic_shapes=({0: BATCH}, None))

    assert "dynamic_shapes does not fit input set 1" in str(report)


@pytest.mark.parametrize("exporter", ["fx", *ONNX])
def test_sets_that_differ_in_a_dynamic_int_share_a_program(exporter, tmp_path):
    x, spec = torch.rand(2), {"x": None, "n": Dim.DYNAMIC, "power": None}
    sets = [(x, 3, 2), (x, 7, 2), (x, 7, 3)]

    report = explore(Scale().eval(), sets, exporter=exporter, dynamic_shapes=spec)

    assert (report.outcome, report.compared) == ("ok", True)
    assert [group.input_sets for group in report.groups] == [[0, 1], [2]]
    report.save(tmp_path / "report.json")
    assert fxwidgets.load_report(tmp_path / "report.json").dynamic_shapes == spec


@pytest.mark.parametrize(
    ("function", "kind"), [(small_times, "size-branch"), (repeated, "specialised")]
)
def test_a_guard_on_a_dynamic_int_has_its_line(function, kind):
    sets = [(torch.rand(3), 3), (torch.rand(3), 7)]

    (culprit,) = explore(function, sets, dynamic_shapes=(None, Dim.DYNAMIC)).culprits

    assert (culprit.kind, is_marked(culprit)) == (kind, True)
    assert "dynamic int" in culprit.reason


def test_a_number_with_an_input_name_is_an_input_of_the_trace():
    options = {"input_names": ["x", "n"]}
    inputs = torch.rand(2), 3

    report = explore(Scale(), inputs, exporter="torch_script", exporter_kwargs=options)

    assert (report.outcome, onnx_inputs(report.program)) == ("ok", {"x": [2], "n": []})


@pytest.mark.slow
def test_a_dict_as_the_last_argument_is_not_taken_for_keywords():
    inputs = ({"a": torch.ones(2)},)

    assert (
        explore(lambda batch: batch["a"] + 1, inputs, exporter="onnx").outcome == "ok"
    )


def test_a_negative_axis_never_reaches_torchscripts_exporter():
    options = with_axes({"second": [0, -1]}, "torch_script")

    real = torch.onnx.export
    with mock.patch("torch.onnx.export", autospec=True, side_effect=real) as export:
        report = explore(Two(), SETS, **options)

    assert report.outcome == "ok"
    assert [*export.call_args.kwargs["dynamic_axes"]["second"]] == [0]
