import pytest

from fxwidgets import explore
from tests.claims.checking import claim, colour


def measured(report):
    return [item for item in report.bisections[-1].items if item.own_error is not None]


@claim("`torch.export` has no trouble with it")
def torch_export_passes(nb):
    assert nb.printed == "'ok'"


@claim("Every value after the fault is wrong, since it *inherits* the error")
def later_values_inherit_the_error(nb):
    items = measured(nb.shown)
    fault = [item.name for item in items].index("avg_pool2d")
    assert {item.inherited_close for item in items[:fault]} == {True}
    assert {item.inherited_close for item in items[fault:]} == {False}


@claim("Only one dot is red")
def one_node_has_its_own_error(nb):
    assert [i.name for i in measured(nb.shown) if not i.own_close] == ["avg_pool2d"]


@claim("ONNX's result is a ninth of the right one")
def onnx_takes_the_mean(nb):
    worst = nb.shown.culprits[0].difference.worst
    assert [e.expected / e.actual for e in worst] == [pytest.approx(9)] * 8


@claim("needs neither our model nor fxwidgets", below=True)
def the_script_stands_alone(nb):
    for absent in ("fxwidgets", "SpeechNet", "NeighbourSum"):
        assert absent not in nb.script
    for present in ("module = ", "exported = ", "assert_close(", "aten.avg_pool2d"):
        assert present in nb.script
    assert nb.script.count("torch.ops.aten.") == 1


@claim("Until the translation is fixed")
def the_script_shows_the_fault(nb):
    assert nb.printed.startswith("AssertionError: Tensor-likes are not close!")


@claim("take the mean on purpose and multiply it back", below=True)
def the_mean_exports(nb):
    assert nb.printed.startswith("✓ SpeechNet exports with torch.onnx.export")


@claim("Torch returns zeros there, and ONNX does not")
def only_the_first_frame_is_wrong(nb):
    clip, attention = nb.inputs[0], nb.PastOnly().eval()
    report = explore(attention, clip, exporter="onnx", progress=False)
    (difference,) = report.groups[0].differences
    assert (colour(report), difference.wrong) == ("red", clip[:, 0].numel())
    assert {(e.index[1], e.expected) for e in difference.worst} == {(0, 0.0)}
