"""A failure where the user declared that the export holds is a fault."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from tests.exploring import explore, is_marked
from tests.limits.planted import Padding, Special, Threshold, after_tanh, sets

each_exporter = pytest.mark.parametrize(
    "exporter", ["fx", "torch_script", pytest.param("onnx", marks=pytest.mark.slow)]
)


class Averaging(nn.Module):
    def forward(self, x):
        return x / len(x)  # <- fault


@pytest.mark.slow
@each_exporter
@pytest.mark.parametrize(
    ("module", "dims", "kind"),
    [
        (Threshold(), {1: Dim("seq", min=2, max=512)}, "size-branch"),
        (Special(1, axis=0), {0: Dim("batch", min=1, max=8)}, "size-branch"),
        (Averaging(), {0: Dim("batch")}, "specialised"),
    ],
)
def test_one_input_set_is_enough_to_find_the_culprit(exporter, module, dims, kind):
    report = explore(
        after_tanh(module), sets()[0], exporter=exporter, dynamic_shapes=(dims,)
    )

    (culprit,) = report.culprits
    assert report.outcome != "ok"
    assert (culprit.module, culprit.kind, is_marked(culprit)) == ("1", kind, True)


@each_exporter
def test_what_lies_outside_the_declared_sizes_is_neither_fault_nor_limit(exporter):
    model = after_tanh(Threshold(), Padding(), Special(1, axis=0))
    dims = {0: Dim("batch", min=2, max=6), 1: 4 * Dim("blocks", min=2, max=16)}

    report = explore(model, sets(), exporter=exporter, dynamic_shapes=(dims,))

    ends = {a.name: (a.sizes[0], a.sizes[-1]) for a in report.groups[0].checked}
    assert (report.outcome, report.limits) == ("ok", [])
    assert ends == {"batch": (2, 6), "blocks": (2, 16)}


@each_exporter
def test_a_hint_declares_no_range(exporter):
    shapes = ({1: Dim.DYNAMIC},)
    report = explore(
        after_tanh(Threshold()), sets()[0], exporter=exporter, dynamic_shapes=shapes
    )

    assert (report.outcome, len(report.limits)) == ("ok", 1)


@each_exporter
def test_an_axis_that_the_model_itself_fixes(exporter):
    model, shapes = after_tanh(nn.Linear(8, 2)), ({1: Dim("features")},)

    report = explore(model, torch.ones(2, 8), exporter=exporter, dynamic_shapes=shapes)

    # The tracer leaves the input's axis dynamic, so its model refuses what eager does.
    found = [(culprit.module, culprit.kind) for culprit in report.culprits]
    assert found == ([] if exporter == "torch_script" else [("1", "specialised")])


def test_torch_compile_may_not_fix_a_declared_axis_either():
    class Unrolled(nn.Module):
        def forward(self, x):
            return sum(x[row] for row in range(x.shape[0]))  # <- fault

    model = after_tanh(Unrolled())
    options = {"exporter": "inductor", "exporter_kwargs": {"backend": "eager"}}

    fixed = explore(model, sets()[0], dynamic_shapes=({0: Dim("batch")},), **options)
    free = explore(model, sets()[0], dynamic_shapes=({1: Dim("seq")},), **options)

    (culprit,) = fixed.culprits
    assert (culprit.module, culprit.kind, is_marked(culprit)) == (
        "1",
        "specialised",
        True,
    )
    assert free.outcome == "ok"


@pytest.mark.slow
def test_an_axis_that_onnxs_strict_retry_keeps_dynamic_is_so_in_the_script_too():
    model, shapes = after_tanh(Averaging()), ({0: Dim.DYNAMIC},)
    report = explore(model, sets()[0], exporter="onnx", dynamic_shapes=shapes)
    script = {}
    exec(report.export_script(), script)

    (output,) = script["export"](model, sets()[0])(x := torch.randn(5, 8))

    assert (report.outcome, report.limits) == ("ok", [])
    torch.testing.assert_close(output, model(x))


@pytest.mark.slow
def test_an_onnx_script_states_a_minimum_where_size_zero_breaks_a_guard():
    def model(x):
        return torch.cat([part.softmax(1) for part in x.split(32, 1)], 1)

    script = {}
    exec(explore(model, sets(), exporter="onnx").export_script(), script)

    (output,) = script["export"](model, sets()[0])(x := torch.randn(5, 30))
    torch.testing.assert_close(output, model(x))
