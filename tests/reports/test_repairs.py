"""A repair as text, Markdown and static HTML, saved, and compared with other runs."""

import json
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

from fxwidgets import compare_reports, load_report, repair
from fxwidgets.records.report import Outcome
from fxwidgets.records.settings import Settings
from fxwidgets.widgets.data.verdict import tone
from fxwidgets.widgets.parts import PARTS
from fxwidgets.widgets.static_html.records import record_html
from fxwidgets.widgets.static_html.report import report_html
from tests.reports import samples
from tests.reports.test_markdown import contents, tokens
from tests.widgets import repairs
from tests.widgets.repairs import BRANCH, BRANCH_DIFF, STATEFUL
from tests.widgets.reports import HOSTILE, layered, limited
from tests.widgets.test_static_html import KEPT_TAGS

UNCHANGED = "Your model and its files are unchanged."


def static_page(report):
    return BeautifulSoup(report_html(report, PARTS, "name"), "html.parser")


def as_text(report):
    return str(report).replace("`", "")


def as_markdown(report):
    return "".join(token.content for token in tokens(report))


def as_html(report):
    return static_page(report).text


every_form = pytest.mark.parametrize("shown", [as_text, as_markdown, as_html])


@every_form
def test_a_pass_with_fixes_says_so_and_has_each_fix(shown):
    text = shown(repairs.repaired())
    assert text.startswith(
        "✓ With 3 fixes, Stack exports with torch.export and matches eager"
    )
    for expected in (
        f"{UNCHANGED} This verdict is for the model with the fixes below.",
        "Fix 1 of 3: Replace the branch with torch.where.",
        "layers.0 (Layer) branches on a tensor's value (stack.py:4). The same in "
        "layers.1, layers.2, layers.3, layers.4 and 2 others.",
        "x = torch.where(peak > 1.0, x / peak, x)",
        "and on both sides of the branch.",
        "opset_version = 23",
    ):
        assert expected in text


@every_form
def test_a_partial_repair_says_what_remains_and_what_was_tried(shown):
    text = shown(repairs.partial())
    assert text.startswith("✕ With 1 fix, Stack still does not export")
    assert "The fix below is not enough." in text
    order = "What remains", "Stack itself counts its calls", "What was fixed", "Fix: "
    assert sorted(order, key=text.index) == [*order]
    assert "– declined: Rewrite the counter." in text
    assert "It is Python state." in text


@every_form
def test_a_repair_that_found_nothing_keeps_the_verdict_and_says_why(shown):
    text = shown(repairs.fruitless())
    assert text.startswith("✕ Stack does not export with torch.export")
    assert "No fix was found." in text
    assert "✕ rejected: Use torch.cond." in text
    assert UNCHANGED not in text


def test_a_repair_stopped_after_a_kept_attempt_does_not_deny_it():
    text = str(replace(repairs.unfixed(), attempts=(repairs.KEPT,)))
    assert "No fix was confirmed. The repair ended before it had checked one" in text


@every_form
def test_a_plain_run_says_nothing_of_repairs(shown):
    text = shown(repairs.unfixed())
    assert [word for word in ("fix", "Fix", "was tried") if word in text] == []


@every_form
def test_an_incomplete_fix_is_amber_even_with_no_limit(shown):
    report = replace(repairs.incomplete(), limits=[])
    assert tone(report) == "caution"
    headline = "matches eager on these inputs, but 1 fix is not fully checked"
    assert shown(report).startswith("! With 1 fix, Stack exports")
    assert headline in shown(report)
    assert "not fully checked" in shown(repairs.incomplete())


@pytest.mark.parametrize("outcome", Outcome)
def test_every_headline_of_a_report_with_fixes_begins_with_them(outcome):
    assert str(replace(repairs.partial(), outcome=outcome))[2:].startswith(
        "With 1 fix, "
    )


def test_the_attempts_are_open_only_if_something_remains():
    reports = repairs.repaired(), repairs.partial(), repairs.fruitless()
    folds = [
        static_page(report).select_one("details:-soup-contains('What was tried')")
        for report in reports
    ]
    assert [fold.has_attr("open") for fold in folds] == [False, True, True]
    assert ["<details open>" in r.to_markdown() for r in reports] == [False, True, True]


def test_markdown_keeps_a_diff_whole_down_to_its_blank_last_line():
    assert BRANCH_DIFF in contents(repairs.repaired(), "fence")


@pytest.mark.parametrize(
    "text",
    [HOSTILE, "```\n# a\n````\n- b </details> *c* [d](e) @f"],
    ids=["html", "md"],
)
def test_a_users_text_adds_no_markup_to_the_markdown(text):
    def structure(report):
        kinds = (token.type for token in tokens(report))
        return [kind for kind in kinds if kind not in ("text", "code_inline")]

    report = repairs.worded_repair(text)
    assert structure(report) == structure(repairs.worded_repair("plain"))
    assert report.fixes[0].diff in contents(report, "fence")


def test_a_users_text_stays_text_in_tags_that_a_sanitiser_keeps():
    report = repairs.worded_repair(HOSTILE)
    for html in (report_html(report, PARTS, "name"), *map(record_html, report.fixes)):
        page = BeautifulSoup(html, "html.parser")
        assert HOSTILE in page.pre.text
        assert {tag.name for tag in page.find_all()} <= KEPT_TAGS - {"img"}


def test_a_lone_fix_shows_its_diff_with_numbers_and_signs():
    page = BeautifulSoup(record_html(BRANCH), "html.parser")
    assert page.pre.text.splitlines()[2:6] == [
        " 3  3           peak = x.abs().max()",
        " 4    −         if peak > 1.0:",
        " 5    −             x = x / peak",
        "    4 +         x = torch.where(peak > 1.0, x / peak, x)",
    ]


def test_the_snapshot_of_a_huge_repair_is_bounded():
    diff = "--- a/m.py\n+++ b/m.py\n@@ -0,0 +1,5000 @@\n" + "+x = 1\n" * 5_000
    report = replace(
        repairs.repaired(*[replace(BRANCH, diff=diff)] * 30),
        attempts=(repairs.REJECTED,) * 1_000,
    )
    assert len(report_html(report, PARTS, "name")) < 120_000
    for rest in ("4,920 more lines of the diff", "20 more fixes", "960 later attempts"):
        assert f"Left out: {rest}." in as_html(report)


def test_fixes_and_attempts_survive_saving(tmp_path):
    windows = replace(
        BRANCH, diff=BRANCH_DIFF.replace("x\n", "x\r\n"), is_complete=False
    )
    report = replace(repairs.partial(), fixes=[windows, repairs.OPSET])
    report.save(tmp_path / "report.json")
    loaded = load_report(tmp_path / "report.json")
    assert (loaded.fixes, loaded.attempts) == (report.fixes, report.attempts)


def saved_with(attempt, path):
    repairs.partial().save(path)
    document = json.loads(path.read_text())
    document["report"]["attempts"][0] |= attempt
    document["report"]["fixes"][0]["culprits"][0]["kind"] = "new-fault"
    path.write_text(json.dumps(document))
    return path


@every_form
def test_a_later_releases_result_is_shown_and_saved_again(shown, tmp_path):
    report = load_report(saved_with({"result": "timed-out"}, tmp_path / "later.json"))
    assert "? timed-out: Use torch.cond." in shown(report)
    assert "does not know: kind new-fault, result timed-out." in shown(report)
    report.save(tmp_path / "copy.json")
    assert load_report(tmp_path / "copy.json").attempts[0].result == "timed-out"


@pytest.mark.parametrize("attempt", [{"result": 3}, {"seconds": "NaN"}])
def test_a_damaged_attempt_is_refused(attempt, tmp_path):
    with pytest.raises(ValueError, match="is damaged"):
        load_report(saved_with(attempt, tmp_path / "damaged.json"))


def test_a_culprit_that_only_a_fix_removes_is_not_called_fixed():
    comparison = compare_reports(repairs.unfixed(), repairs.repaired())
    assert (comparison.fixed, comparison.unchecked) == ([], [])
    assert comparison.repaired == BRANCH.culprits
    for text in (str(comparison), record_html(comparison)):
        assert "The later run has 3 fixes applied." in text
        assert "Gone only with the fixes" in text
        assert "Fixed" not in text


def test_whatever_else_a_run_with_fixes_lacks_is_unchecked():
    before = replace(repairs.unfixed(), culprits=[STATEFUL], limits=limited().limits)
    comparison = compare_reports(
        before, replace(repairs.repaired(), settings=Settings())
    )
    assert (comparison.fixed, comparison.gone_limits) == ([], [])
    for found in (STATEFUL, *before.limits):
        assert comparison.why_unchecked(found) == "the later run had 3 fixes applied"


@pytest.mark.parametrize("after", [repairs.repaired(BRANCH), layered(7)])
def test_an_edit_that_mends_what_a_repair_left_is_a_fix_of_the_model(after):
    assert compare_reports(repairs.partial(), after).fixed == [STATEFUL]


def test_a_culprit_that_the_earlier_run_had_a_fix_for_is_said_to_be_older():
    text = str(compare_reports(repairs.repaired(), repairs.unfixed()))
    assert "The earlier run has 3 fixes applied." in text
    assert "(stack.py:4): it is older, but the earlier run had a fix for it" in text


def test_a_real_repair_is_saved_and_is_not_taken_for_a_mended_model(tmp_path):
    model = samples.network(samples.Limiter())
    report = repair(model, samples.INPUTS, progress=False)
    report.save(tmp_path / "report.json")
    loaded = load_report(tmp_path / "report.json")
    assert (str(loaded), loaded.export_script()) == (
        str(report),
        report.export_script(),
    )
    assert loaded.fixes[0].diff in contents(loaded, "fence")
    comparison = compare_reports(samples.branching(), loaded)
    assert (comparison.fixed, [c.module for c in comparison.repaired]) == ([], ["1"])
