import pytest
import torch

from fxwidgets import explore
from tests.claims.checking import claim


def program_of(nb, module):
    """The ``torch.export`` program of a model with this one mixer."""
    model = nb.demos.speech_net(module)
    return model, explore(model, nb.inputs, decompose=False, progress=False).program


@claim("All three are found in one run")
def three_faults_are_found(nb):
    assert [(found.module_type, found.kind) for found in nb.shown.culprits] == [
        ("MedianCentre", "escape"),
        ("LongClipDamper", "size-branch"),
        ("FadeIn", "python-state"),
    ]


@claim("a stub replaced it, and the next fault came into view")
def each_stub_shows_the_next_fault(nb):
    raises, rejects, differs, *_, rest = nb.shown.bisections[-1].steps
    assert ".numpy() is not supported" in raises.summary
    assert "without blocks.2.mixer: AssertionError: Guard failed" in rejects.summary
    assert "without blocks.1.mixer and blocks.2.mixer" in differs.summary
    assert (differs.result, rest.result) == ("mismatch", "pass")


@claim("Now it exports, and a test on the example input would pass")
def the_guard_rejects_long_clips(nb):
    assert "Fixed:\n  blocks.2.mixer (MedianCentre)" in nb.printed
    assert (nb.second.outcome, nb.second.groups[0].example) == ("run_failed", 0)
    model, program = program_of(nb, nb.LongClipDamper())
    short, long = nb.inputs
    torch.testing.assert_close(program.module()(short), model(short))
    with pytest.raises(AssertionError, match=r"Guard failed: .* <= 20"):
        program.module()(long)


@claim("The first call agrees, and nothing ever raises")
def the_counter_is_frozen_at_one(nb):
    assert "but gives different results\n  blocks.0.mixer (FadeIn)" in nb.printed
    model, program = program_of(nb, nb.FadeIn())
    clip = nb.inputs[0]
    first, second = model(clip), model(clip)
    assert not torch.allclose(first, second)
    for _ in range(2):
        torch.testing.assert_close(program.module()(clip), first)
