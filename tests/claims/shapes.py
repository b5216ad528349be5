import pytest

from fxwidgets import explore
from tests.claims.checking import blamed, claim, colour, line_of

QUICK = {"decompose": False, "progress": False}


def proofs(report):
    calls = (call for module in report.modules.values() for call in module.calls)
    return {t.proved for call in calls for t in (*call.inputs, *call.outputs)}


@claim("in italics because they are guesses")
def traced_names_are_guesses(nb):
    assert "f32[batch, seq, 10]" in nb.printed
    assert (proofs(nb.shown), len(nb.shown.passes)) == ({False}, 0)


@claim("and the model exports:", below=True)
def one_input_set_exports(nb):
    assert nb.printed.startswith("✓ SpeechNet exports")


@claim("that program accepts only 2 clips of 12 frames")
def its_sizes_are_fixed(nb):
    first, *others = nb.demos.clips((2, 12), (3, 12), (2, 13))
    program = explore(nb.model, first, **QUICK).program.module()
    for other in others:
        with pytest.raises(AssertionError, match="Guard failed"):
            program(other)


@claim("says that this happened and not where")
def len_specialises_the_batch(nb):
    line = "silence = x.new_zeros(len(x), 1, demos.WIDTH)"
    assert blamed(nb.shown) == [("blocks.0.mixer", line)]
    (culprit,) = nb.shown.culprits
    assert "specialized it to be a constant (2)" in culprit.traceback
    assert line not in culprit.traceback


@claim("the export has proved them")
def exported_names_are_proved_and_probed(nb):
    (group,) = nb.shown.groups
    assert (colour(nb.shown), proofs(nb.shown)) == ("green", {True})
    largest = {axis.name: max(axis.sizes) for axis in group.checked}
    assert (largest["batch"] > 3, largest["seq"] > 40) == (True, True)
    assert "torch.export.export(" in group.script


@claim("The card is amber. The outcome is still `ok`")
def padding_is_a_limit(nb):
    (limit,) = nb.shown.limits
    assert (colour(nb.shown), nb.shown.outcome) == ("amber", "ok")
    assert limit.text == "`seq` must be a multiple of 4"
    assert line_of(limit) == "if x.shape[1] % 4:"
    assert "Pad" not in {node.op_type for node in nb.shown.program.model.graph}


@claim("at 13 frames nothing is raised and the results are wrong")
def onnx_is_wrong_past_the_limit(nb):
    (limit,) = nb.shown.limits
    assert (limit.effect, "At `seq` = 13," in limit.evidence) == ("wrong", True)


@claim("the same limit is *refused*")
def torch_export_refuses_past_the_limit(nb):
    (limit,) = explore(nb.model, nb.inputs, **QUICK).limits
    assert (limit.text, limit.effect) == (nb.shown.limits[0].text, "refused")


@claim("the limit becomes a fault", below=True)
def the_probe_makes_a_fault(nb):
    assert "blocks.0.mixer (Centre) branches on a dynamic size" in nb.printed


@claim("The card offers `torch.cond`")
def cond_is_advised(nb):
    assert "`torch.cond(" in nb.printed


@claim("The limit is gone, and the graph now computes its padding")
def always_padding_has_no_limit(nb):
    assert "Limits gone:\n  `seq` must be a multiple of 4" in nb.printed
    assert colour(nb.always_padded) == "green"
    assert {"Mod", "Pad"} <= {node.target for node in nb.shown.passes[0].diff.added}


@claim("The export succeeded, and the batch size was fixed")
def size_one_is_specialised(nb):
    assert nb.printed.strip() == "Guard failed: frames.size()[0] == 1"


@claim("it picks the example, and probes each dynamic dimension at 1")
def the_example_is_above_one_and_the_probes_are_not(nb):
    (group,) = explore(nb.model, [nb.one, nb.three], **QUICK).groups
    assert (group.outcome, group.example) == ("ok", 1)
    checked = nb.always_padded.groups[0].checked
    assert {axis.name: min(axis.sizes) for axis in checked} == {"batch": 1, "seq": 1}


@claim("gives different results on one clip, so the card is amber")
def a_lone_clip_is_a_limit(nb):
    report = explore(nb.demos.speech_net(nb.BatchCentre()), nb.inputs, **QUICK)
    (limit,) = report.limits
    assert (colour(report), limit.effect) == ("amber", "wrong")
    assert "At `batch` = 1," in limit.evidence
