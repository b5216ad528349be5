"""Each form is repaired, and its script and its diff are then used as a user would."""

import pytest
import torch

from tests.exploring import fingerprint
from tests.fixes import forms
from tests.fixes.repairing import assert_agree, repair, scripted, with_diffs_applied


def built(module, name):
    torch.manual_seed(0)
    return getattr(module, name)().eval()


def input_sets():
    torch.manual_seed(1)
    return [torch.randn(2, 4, 8) + 0.2, torch.randn(3, 10, 8) - 0.2]


def new_inputs():
    torch.manual_seed(2)
    for size in (2, 7), (4, 3), (5, 13):
        for scale, shift in (1, 0.5), (1, -0.5), (0.05, 0), (6, 0), (0.1, 1):
            yield torch.randn(*size, 8) * scale + shift


@pytest.mark.slow
@pytest.mark.parametrize(("name", "exporter"), forms.REPAIRED)
def test_a_form_is_repaired(name, exporter, tmp_path):
    model, sets = built(forms, name), input_sets()
    before = fingerprint(model)

    report = repair(model, sets, exporter=exporter)

    assert (report.outcome, bool(report.fixes)) == ("ok", True), report
    assert not [limit for limit in report.limits if limit.effect == "wrong"]
    assert fingerprint(model) == before
    with scripted(report, model, sets[0]) as program:
        for x in new_inputs():
            assert_agree(program, built(forms, name), x)
    edited = built(with_diffs_applied(report, forms.__file__, tmp_path), name)
    for x in new_inputs():
        assert_agree(edited, built(forms, name), x)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "exporter", "reason"), forms.DECLINED)
def test_a_form_whose_meaning_would_change_is_declined(name, exporter, reason):
    report = repair(built(forms, name), input_sets(), exporter=exporter)

    assert report.outcome != "ok"
    assert report.fixes == []
    declined = [each.detail for each in report.attempts if each.result == "declined"]
    assert any(reason in each for each in declined), report
