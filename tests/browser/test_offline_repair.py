"""A repair's card in ``to_html``'s file, on reports that are built from records."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import serious_findings
from tests.widgets import repairs
from tests.widgets.repairs import BRANCH, BRANCH_DIFF, LENGTH, LENGTH_DIFF, OPSET
from tests.widgets.reports import HOSTILE, SCRIPT

WINDOWS_DIFF = (
    "--- a/m.py\n+++ b/m.py\n@@ -1,2 +1,2 @@\n # 模型\r\n-n = len(x)\n"
    "\\ No newline at end of file\n+n = x.shape[0]\n\\ No newline at end of file\n"
)


def downloaded(within, name):
    button = within.get_by_role("button", name=name, exact=True)
    with button.page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_a_diff_has_both_numbers_a_sign_and_the_changed_words(opened):
    page = opened(repairs.repaired())
    expect(page.locator(".headline")).to_contain_text("With 3 fixes, Stack exports")
    expect(page.locator(".repair-bar")).to_contain_text("its files are unchanged")
    fix = page.locator(".fix").nth(1)
    expect(fix.locator(".file")).to_have_text("stack.py")
    removed, added = (
        fix.locator(f"[data-line={each}]") for each in ("removed", "added")
    )
    expect(removed.locator("> span")).to_have_text(
        ["5", "", "−", "return x[: len(x) // 2]"]
    )
    expect(added.locator("> span")).to_have_text(
        ["", "5", "+", "return x[: x.shape[0] // 2]"]
    )
    expect(added.locator("mark")).to_have_text(".shape[0]")
    expect(page.locator(".fix pre").last).to_have_text("opset_version = 23")


def test_a_file_is_named_once_above_its_hunks(opened):
    hunk = "@@ -{0} +{0} @@\n-a\n+b\n".format
    diff = (
        f"--- a/m.py\n+++ b/m.py\n{hunk(1)}{hunk(90)}--- a/n.py\n+++ b/n.py\n{hunk(5)}"
    )
    page = opened(repairs.repaired(replace(BRANCH, diff=diff)))
    expect(page.locator(".source-diff .file")).to_have_text(["m.py", "⋯", "n.py"])


def test_downloads_are_byte_exact(opened):
    page = opened(repairs.repaired(replace(BRANCH, diff=WINDOWS_DIFF), OPSET, LENGTH))
    fixes = page.locator(".fix")
    assert downloaded(fixes.first, "Download") == ("fix-1.patch", WINDOWS_DIFF.encode())
    assert downloaded(fixes.nth(1), "Download") == ("fix-2.py", b"opset_version = 23")
    both = (WINDOWS_DIFF + LENGTH_DIFF).encode()
    assert downloaded(page, "Download all diffs") == ("fixes.patch", both)
    script = "export_model.py", SCRIPT.encode()
    assert downloaded(page, "Download export script") == script


def test_copying_gives_the_diff_and_for_a_cell_also_the_new_lines(opened):
    in_cell = LENGTH_DIFF.replace("stack.py", "In [7]")
    page = opened(repairs.repaired(BRANCH, replace(LENGTH, diff=in_cell)))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    new_lines = (
        "        x = torch.where(peak > 1.0, x / peak, x)\n"
        "        return x[: x.shape[0] // 2]\n\n"
    )
    cases = [(0, "Copy", BRANCH_DIFF), (1, "Copy the new lines", new_lines)]
    for place, name, expected in cases:
        fix = page.locator(".fix").nth(place)
        fix.get_by_role("button", name=name).click()
        expect(fix).to_contain_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == expected


def test_with_no_clipboard_the_plain_diff_is_shown_to_be_copied(opened):
    page = opened(repairs.repaired(BRANCH))
    page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    plain = page.locator(".fix pre")
    expect(plain).to_be_hidden()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Press Ctrl+C")).to_be_visible()
    expect(plain).to_be_visible()
    assert plain.text_content() == BRANCH_DIFF


@pytest.mark.parametrize(
    ("report", "tone", "is_open"),
    [
        (repairs.repaired, "good", False),
        (repairs.incomplete, "caution", False),
        (repairs.partial, "bad", True),
        (repairs.fruitless, "bad", True),
    ],
)
def test_each_ending_has_its_tone_and_nothing_that_runs(opened, report, tone, is_open):
    page = opened(report())
    expect(page.locator(".verdict")).to_have_attribute("data-tone", tone)
    expect(page.get_by_text("A side returns its input.")).to_be_visible(visible=is_open)
    for name in ("Try to fix", "Without fixes"):
        expect(page.get_by_role("button", name=name)).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_repair_passes_the_accessibility_scan(opened, page, scheme):
    page.emulate_media(color_scheme=scheme)
    for report in (repairs.repaired, repairs.incomplete, repairs.partial):
        assert serious_findings(opened(report())) == []


def test_a_users_text_stays_text_and_a_malformed_diff_is_shown_as_it_is(opened):
    page = opened(repairs.worded_repair(HOSTILE))
    expect(page.locator("[data-line=removed] .text")).to_have_text(HOSTILE)
    expect(page.locator(".fix pre:visible")).to_have_text([HOSTILE, HOSTILE])
    expect(page.locator(".attempt")).to_contain_text(HOSTILE)
    expect(page.locator(".verdict img")).to_have_count(0)


def test_many_fixes_unfold(opened):
    page = opened(repairs.repaired(*[BRANCH] * 5))
    page.get_by_role("button", name="Show 2 more fixes").click()
    expect(page.locator(".fix")).to_have_count(5)
