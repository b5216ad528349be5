"""Results that are judged by their SQNR, in text, Markdown, frames and comparisons."""

import math
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from fxwidgets import compare_reports
from fxwidgets.records.differences import Difference
from fxwidgets.records.report import Outcome
from fxwidgets.reports.ranges import range_text
from fxwidgets.reports.verdict import remarks
from tests.widgets.deployments import CLIPPED, OUTLIER, judged, noisy
from tests.widgets.reports import HOSTILE


def compared(*differences):
    """A report with these results and no culprit."""
    passes = all(difference.close for difference in differences)
    outcome = Outcome.OK if passes else Outcome.MISMATCH
    report = noisy(3)
    group = replace(report.groups[0], outcome=outcome, differences=differences)
    group = replace(group, failure=None if passes else "It fails.")
    return replace(report, outcome=outcome, groups=[group], culprits=[])


def test_each_output_is_given_on_its_worst_input_set_and_the_worst_comes_first():
    report = compared(
        judged(31.0, name="hidden", cosine=0.9996),
        judged(25.0, top1=1.0),
        judged(33.0, name="hidden", input_set=1),
        judged(12.34, cosine=0.97, top1=0.9999, input_set=1),
    )
    assert remarks(report) == [
        "On its worst input set (1), `logits` has an SQNR of 12.3 dB, below the 20 dB "
        "required (cosine similarity 0.9700, top-1 agreement 99.9%).",
        "On its worst input set (0), `hidden` has an SQNR of 31.0 dB, which reaches "
        "the 20 dB required (cosine similarity 0.9996).",
    ]


def test_many_outputs_are_counted_and_an_exact_one_has_no_ratio():
    outputs = [judged(math.inf, name=f"keys[{i}]") for i in range(6)]
    assert remarks(compared(*outputs))[-2:] == [
        "`keys[3]` is exact.",
        "2 more outputs have no lower SQNR.",
    ]


def test_a_failure_that_is_not_noise_is_still_stated():
    shape = Difference("mask", False, math.inf, math.inf, problem="another shape")
    assert remarks(compared(judged(3.0), shape))[0] == "It fails."


@pytest.mark.parametrize("report", [noisy(3), compared(judged(30.0))])
def test_nothing_speaks_of_a_tolerance(report):
    for text in (str(report), report.to_markdown(), str(report.bisections[0])):
        assert "dB" in text
        assert not re.search(r"[Tt]olerance|atol|elements|largest error", text)


def test_a_range_says_how_few_levels_the_bulk_has_or_that_values_are_clipped():
    assert range_text(OUTLIER) == (
        "Its output ranges from 0 to 255, and without outliers from 0 to 2.5. The grid "
        "has 256 levels from 0 to 255, 1 apart, and only 3 of them lie in that bulk."
    )
    assert range_text(CLIPPED).endswith(
        "16 levels from -4 to 3.5, 0.5 apart. Values outside it are clipped."
    )
    overflowed = replace(OUTLIER, values=(0, math.inf))
    assert range_text(overflowed).endswith(
        "0 to inf, and without outliers from 0 to 2.5."
    )


def test_markdown_ranks_the_layers_and_keeps_a_tensors_name_as_text():
    report = noisy(30, tensor=replace(OUTLIER, name=HOSTILE))
    html = MarkdownIt().enable("table").render(report.to_markdown())
    assert "<img" not in html
    rows = re.findall(r"<tr>\n<td>(layers\.\d+)</td>\n.*\n<td>(.*) dB</td>", html)
    assert (len(rows), rows[0]) == (10, ("layers.2", "9.0"))
    assert rows == sorted(rows, key=lambda row: float(row[1]))


def test_the_frames_and_their_printouts_have_the_ratios():
    report = noisy(3)
    layer = report.modules.to_frame().loc["layers.2"]
    assert [*layer[["own_sqnr", "gain", "in_float"]]] == [9.0, 25.0, False]
    assert re.search(r"layers\.2 .* 9\.0 dB +5\.7 dB +\+25\.0 dB", str(report.modules))
    (search,) = report.bisections
    assert [*search.to_frame()["sqnr"]] == [4.0, 29.0]
    assert re.findall(r"\d +(\w+ ?\w+) +(\S+) dB", str(search)) == [
        ("too noisy", "4.0"),
        ("enough", "29.0"),
    ]


@pytest.mark.parametrize(
    ("sqnr", "min_sqnr", "is_fixed"),
    [(4.0, 3, False), (25.0, 3, True), (25.0, 20, True)],
)
def test_lowering_min_sqnr_fixes_nothing(sqnr, min_sqnr, is_fixed):
    before = noisy(3)
    comparison = compare_reports(before, compared(judged(sqnr, min_sqnr)))
    assert bool(comparison.fixed) == is_fixed
    assert ("with a lower `min_sqnr`" in str(comparison)) != is_fixed


def test_judging_by_sqnr_does_not_fix_what_a_tolerance_failed():
    wrong = Difference("logits", False, 0.5, 2.0, 1e-4, 1e-3, 4, 16)
    before = replace(compared(wrong), culprits=noisy(3).culprits)
    comparison = compare_reports(before, compared(judged(30.0)))
    (culprit,) = comparison.unchecked
    assert "by its SQNR" in comparison.why_unchecked(culprit)
