"""Limits, checked sizes and the export script, in every form that needs no browser."""

import json
from dataclasses import replace

import pytest
import torch
from bs4 import BeautifulSoup

from fxwidgets import explore, load_report
from fxwidgets.records.limits import CheckedAxis
from fxwidgets.records.report import Group, Outcome
from fxwidgets.records.shapes import ShapeSpec
from fxwidgets.widgets.data.verdict import tone
from fxwidgets.widgets.static_html.verdict import verdict_html
from tests.widgets.reports import SCRIPT, limited


def snapshot(report):
    return BeautifulSoup(verdict_html(report), "html.parser").text


def markdown(report):
    return report.to_markdown()


def plain(form, report):
    return form(report).replace("`", "").replace("\\", "")


def with_group(report, **changes):
    return replace(report, groups=[replace(report.groups[0], **changes)])


FORMS = pytest.mark.parametrize("form", [str, markdown, snapshot])


@FORMS
def test_a_pass_with_limits_does_not_read_as_a_plain_pass(form):
    text = plain(form, limited())
    assert "✓" not in text
    assert (
        "! Stack exports with torch.export and matches eager on these inputs, but has "
        "2 limits"
    ) in text


@FORMS
def test_each_part_of_a_limit_is_shown(form):
    text = plain(form, limited())
    for part in (
        "wrong results",
        "seq must be a multiple of 4",
        "layers.1",
        "stack.py:6",
        "▸ 6      if x.shape[1] % 4:",
        "At seq = 9 the output differs by 0.5.",
        "unchecked",
        "Opset 13 was not reached",
    ):
        assert part in text


@FORMS
def test_a_healthy_model_says_what_was_checked_and_nothing_of_limits(form):
    report = replace(limited(), limits=[])
    text = plain(form, report)
    assert "✓ Stack exports with torch.export and matches eager" in text
    assert "Checked for batch 1 to 3, seq 4 to 512 (4 sizes)." in text
    assert "limit" not in text.lower()
    assert (tone(report), tone(limited())) == ("good", "caution")


@pytest.mark.parametrize("form", [markdown, snapshot])
def test_the_exact_sizes_are_on_hand(form):
    assert "4, 8, 16, 512" in form(limited())


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((7,), "7"),
        ((8, 16), "8 and 16"),
        ((1, 2, 3), "1 to 3"),
        ((1, 2, 4), "1 to 4 (3 sizes)"),
    ],
)
def test_a_range_claims_no_size_that_was_not_run(sizes, expected):
    assert str(CheckedAxis("seq", sizes)) == f"`seq` {expected}"


def test_sizes_are_not_called_checked_without_a_comparison_that_passed():
    report = replace(with_group(limited(), compared=False), compared=False)
    assert "but has 2 limits; results were not compared" in str(report)
    assert ("Run for `batch`" in str(report), "Checked" in str(report)) == (True, False)
    assert "`batch`" not in str(with_group(limited(), outcome=Outcome.MISMATCH))


@FORMS
def test_a_failing_report_says_which_group_has_the_limit(form):
    report = with_group(limited(), label="Input set 0 (prefill)")
    failed = Group(input_sets=[1], outcome=Outcome.MISMATCH, label="Input set 1")
    report = replace(report, outcome=Outcome.MISMATCH, groups=[*report.groups, failed])
    text = plain(form, report)
    assert "✕ Stack exports with torch.export, but gives different results" in text
    assert "Input set 0 (prefill): checked for batch" in text
    assert "Input set 0 (prefill)" in text.partition("the output differs")[0]
    assert tone(report) == "bad"


class Scaled(torch.nn.Module):
    def forward(self, x, mode):
        return x * 2 if mode != "plain" and x.shape[0] > 20 else x + 0


@pytest.mark.parametrize(
    ("modes", "start"),
    [
        (("a", "b"), "Limit"),
        (("a", "plain", "b"), "Input sets 0–1 (mode='a'); Input sets 4–5 (mode='b'): "),
    ],
)
def test_a_limit_names_every_group_that_has_it_unless_all_do(modes, start):
    inputs = [(torch.rand(n), mode) for mode in modes for n in (2, 3)]
    report = explore(Scaled().eval(), inputs, progress=False, decompose=False)
    assert len(report.limits) == 1
    assert str(report).splitlines()[1].strip().startswith(start)


def test_a_limit_prints_alone():
    padding, opset = limited().limits
    assert repr(padding).splitlines() == [
        "Limit (wrong results): `seq` must be a multiple of 4",
        "  Caused by layers.1, at stack.py:6",
        "    5  def forward(self, x):",
        "  ▸ 6      if x.shape[1] % 4:",
        "    7          x = pad(x)",
        "  At `seq` = 9 the output differs by 0.5.",
    ]
    assert str(opset) == "Limit (unchecked): Opset 13 was not reached"
    assert "Caused by the model itself" in str(replace(opset, module=""))


@pytest.mark.parametrize("form", [markdown, snapshot])
def test_the_script_replaces_the_snippets_that_a_report_without_one_keeps(form):
    shapes = ShapeSpec("tuple", children=(ShapeSpec("tensor", (0,)),))
    report = replace(with_group(limited(), shapes=shapes), setup="register(Cache)")

    def shown(report):
        parts = SCRIPT.strip(), "register(Cache)", "{0: Dim.DYNAMIC}"
        return [part in form(report) for part in parts]

    assert shown(report) == [True, False, False]
    assert shown(with_group(report, script=None)) == [False, True, True]


def test_limits_sizes_and_the_script_are_saved_but_not_the_inputs(tmp_path):
    limited().save(tmp_path / "report.json")
    loaded = load_report(tmp_path / "report.json")
    assert loaded == limited()
    assert loaded.limits[0].inputs is None


def test_an_unknown_effect_is_kept_and_the_report_says_to_upgrade(tmp_path):
    file = tmp_path / "report.json"
    limited().save(file)
    file.write_text(file.read_text().replace('"effect":"wrong"', '"effect":"slow"'))
    report = load_report(file)
    assert report.limits[0].effect == report.limits[0].effect.value == "slow"
    for form in (str, markdown, snapshot):
        assert "does not know: effect slow. Upgrade it" in plain(form, report)
    report.save(file)
    assert json.loads(file.read_text())["report"]["limits"][0]["effect"] == "slow"
