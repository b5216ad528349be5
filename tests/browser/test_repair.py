"""Repairing from the card, in JupyterLab."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import serious_findings
from tests.browser.test_later_runs import SLOW, saved_snapshot
from tests.browser.test_offline_repair import downloaded

pytestmark = pytest.mark.slow

GATE = """\
import torch


class Gate(torch.nn.Module):
    def forward(self, x):
        if x.abs().max() > 1:
            return x / 2
        return x
"""


def button(cell, name):
    return cell.get_by_role("button", name=name, exact=True)


@pytest.fixture
def gate(notebook, tmp_path):
    """A file for which each repair waits after its first attempt."""
    file = tmp_path / "go"
    notebook.run(f"_ = (hold := held_repair({str(file)!r})).start()")
    yield file
    file.touch()
    notebook.run("hold.stop();")


def test_from_red_through_the_button_to_green_and_a_patch_that_applies(notebook, gate):
    source = notebook.path.with_name("gated.py")
    source.write_text(GATE)
    cell = notebook.run("""
        import gated, importlib
        (explorer := ExportExplorer(*chain(gated.Gate(), gated.Gate())))
    """)
    card, headline = cell.locator(".verdict"), cell.locator(".headline")
    expect(card).to_have_attribute("data-tone", "bad")
    assert serious_findings(notebook.page) == []

    button(cell, "Try to fix").click()
    expect(card.locator(".attempt").first).to_be_visible(**SLOW)
    expect(headline).to_contain_text("Trying to fix Sequential")
    expect(button(cell, "Run again")).to_be_disabled()
    gate.touch()
    verdict = "With 1 fix, Sequential exports with torch.export and matches eager"
    expect(headline).to_have_text(f"✓{verdict}", **SLOW)
    expect(card).to_have_attribute("data-tone", "good")
    expect(card).to_contain_text("Your model and its files are unchanged.")
    expect(card.locator(".fix")).to_contain_text("The same in 1.")
    expect(card.locator("[data-line=removed]").first).to_contain_text(
        "if x.abs().max()"
    )
    expect(card.locator(".attempt").first).to_be_hidden()
    for name in ("Try to fix", "Export each alone"):
        expect(button(cell, name)).to_have_count(0)
    expect(cell.get_by_text(f"✓ {verdict}", exact=True)).to_be_attached()
    assert saved_snapshot(notebook)[0].startswith(f"✓ {verdict}")
    assert serious_findings(notebook.page) == []
    cell.locator("[data-path='0']").click()
    expect(cell.locator(".module-detail")).to_contain_text(
        "gated.py, without the fixes"
    )
    expect(button(cell, "Export alone")).to_have_count(0)
    _, patch = downloaded(card.locator(".fix"), "Download")

    button(cell, "Without fixes").click()
    expect(headline).to_have_text("✕Sequential does not export with torch.export")
    expect(card).to_contain_text("This is your model as it is, without the 1 fix")
    button(cell, "With fixes").click()
    expect(headline).to_contain_text(verdict)

    assert source.read_text() == GATE
    subprocess.run(["git", "apply"], input=patch, cwd=source.parent, check=True)
    cell = notebook.run("ExportExplorer(*chain(importlib.reload(gated).Gate()))")
    expect(cell.locator(".headline")).to_contain_text("✓Sequential exports")
    expect(button(cell, "Try to fix")).to_have_count(0)


def test_a_class_in_a_cell_is_repaired_and_another_exporter_drops_the_fix(notebook):
    notebook.run(GATE)
    cell = notebook.run("ExportExplorer(*chain(Gate()), decompose=False)")
    button(cell, "Try to fix").click()
    expect(cell.locator(".headline")).to_contain_text("✓With 1 fix", **SLOW)
    expect(cell.locator(".source-diff .file")).to_contain_text("In [")
    expect(button(cell, "Copy the new lines")).to_be_visible()

    cell.get_by_label("Exporter").select_option("onnx_dynamo")
    expect(button(cell, "Try to fix")).to_be_enabled(**SLOW)
    expect(cell.locator(".headline")).to_contain_text("✕Sequential does not export")
    expect(cell.locator(".fix, .repair-bar:visible, .tried:visible")).to_have_count(0)


def test_an_interrupted_repair_can_be_tried_again_and_ends_partial(notebook, gate):
    cell = notebook.run("ExportExplorer(*chain(Limiter(), Logging()), decompose=False)")
    card = cell.locator(".verdict")
    button(cell, "Try to fix").click()
    expect(card.locator(".attempt").first).to_be_visible(**SLOW)
    notebook.command("notebook:interrupt-kernel")
    expect(card).to_contain_text("Interrupted. What was found so far is kept.")
    expect(card).to_have_attribute("data-tone", "bad")

    gate.touch()
    button(cell, "Try to fix").click()
    expect(card).to_contain_text("With 1 fix, Sequential still does not", **SLOW)
    expect(card.locator(".culprit")).to_contain_text("1 (Logging)")
    expect(card.get_by_text("– declined").first).to_be_visible()
    expect(button(cell, "Try to fix")).to_have_count(0)


def test_a_report_with_no_model_offers_no_repair(notebook):
    cell = notebook.run("fxwidgets.explore(*chain(Limiter()), progress=False)")
    expect(cell.locator(".verdict")).to_have_attribute("data-tone", "bad")
    expect(button(cell, "Try to fix")).to_have_count(0)
