"""The card and the saved notebook after stops, reruns, reloads and restarts."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.hosts import RUN_PATIENCE_MS
from tests.browser.scenes import IMPORTS

pytestmark = pytest.mark.slow

SLOW = {"timeout": RUN_PATIENCE_MS}
NO_KERNEL = "The kernel has restarted or stopped, and no longer has this widget."


def saved_snapshot(notebook):
    """Save, and read the text and the HTML that the file has of the last widget."""
    notebook.command("docmanager:save")
    cell = nbformat.read(notebook.path, 4).cells[-1]
    (data,) = (o.data for o in cell.outputs if "text/html" in o.get("data", {}))
    return data["text/plain"], data["text/html"]


def reloaded(notebook, server):
    """Load the page anew, with the same kernel, and give its last cell."""
    server.open(notebook.page, notebook.path.name)
    cell = notebook.page.locator(".jp-Cell").last
    expect(cell.locator(".headline")).to_be_visible()
    return cell


def test_a_run_after_a_page_reload_is_saved(notebook, server):
    notebook.run("""
        options = dict(exporter=shifted, exporter_kwargs={"shift": 1}, decompose=False)
        ExportExplorer(torch.nn.Tanh(), torch.ones(2), **options)
    """)
    assert saved_snapshot(notebook)[0].startswith("✕ Tanh exports with shifted, but")

    cell = reloaded(notebook, server)
    cell.get_by_label("Exporter").select_option("fx")
    verdict = "Tanh exports with torch.export and matches eager"
    expect(cell.locator(".headline")).to_have_text(f"✓{verdict}", **SLOW)
    expect(cell.get_by_text("This is a saved snapshot")).to_be_attached()
    expect(cell.get_by_text(f"✓ {verdict}", exact=True)).to_be_attached()
    expect(cell.locator(".unsaved")).to_be_hidden()
    assert saved_snapshot(notebook)[0].startswith(f"✓ {verdict}")

    copy = server.folder / "copy.ipynb"
    copy.write_bytes(notebook.path.read_bytes())
    with notebook.page.context.new_page() as page:
        reopened = server.open(page, copy.name)
        expect(page.get_by_text(f"✓ {verdict}", exact=True)).to_be_visible()
        expect(page.get_by_text("different results")).to_have_count(0)
        reopened.shut_down()


def test_a_save_during_a_run_claims_no_interrupt_and_the_next_has_the_end(
    notebook, server, tmp_path
):
    gate = tmp_path / "go"
    cell = notebook.start(
        f"ExportExplorer(*haystack(), exporter=held_exporter({str(gate)!r}))"
    )
    try:
        expect(cell.locator(".activity")).to_contain_text("Exporting", **SLOW)
        for saved in saved_snapshot(notebook):
            assert "Exploring Sequential with held" in saved
            assert "saved before the run ended" in saved
            assert "interrupted" not in saved
        notebook.page.goto("about:blank")
    finally:
        gate.touch()
        cell = reloaded(notebook, server)
    expect(cell.get_by_text("This is a saved snapshot")).to_be_attached()
    assert saved_snapshot(notebook)[0].startswith("✓ Sequential exports with held")


def test_the_card_warns_while_the_notebook_holds_an_earlier_result(notebook):
    cell = notebook.run("(explorer := ExportExplorer(*haystack(), decompose=False))")
    earlier = notebook.outputs(cell, "display_data")[1]
    notebook.value("explorer.run(check=False).outcome")
    expect(cell.get_by_text("results were not compared")).to_have_count(2)
    expect(cell.locator(".unsaved")).to_be_hidden()

    # What a host is left with if it drops the update.
    notebook.page.evaluate(
        """output => jupyterapp.shell.currentWidget.content.widgets.at(-1)
            .model.outputs.set(1, output)""",
        earlier,
    )
    expect(cell.get_by_text("would keep an earlier result")).to_be_visible()
    notebook.run("explorer")
    expect(cell.locator(".unsaved")).to_be_hidden()


def test_a_stop_during_the_decomposition_leaves_the_verdict(notebook, tmp_path):
    gate = tmp_path / "go"
    cell = notebook.start(f"""
        with held_decomposition({str(gate)!r}):
            display(explorer := ExportExplorer(*haystack()))
    """)
    card = cell.locator(".verdict")
    try:
        expect(card).to_contain_text("Decomposing to Core ATen…", **SLOW)
        assert "and matches eager" in saved_snapshot(notebook)[1]
        notebook.command("notebook:interrupt-kernel")
    finally:
        gate.touch()
        notebook.wait(cell)
    expect(card).to_contain_text("stopped after the verdict, at: Decomposing")
    expect(card).to_have_attribute("data-tone", "good")
    assert notebook.value("explorer.report.outcome") == "ok"


def test_switching_away_and_back_restores_an_exporter_and_its_options(notebook):
    cell = notebook.run("""
        options = dict(exporter=shifted, exporter_kwargs={"shift": 1}, decompose=False)
        (explorer := ExportExplorer(torch.nn.Tanh(), torch.ones(2), **options))
    """)
    menu, headline = cell.get_by_label("Exporter"), cell.locator(".headline")
    menu.select_option("fx")
    expect(headline).to_contain_text("with torch.export and matches eager", **SLOW)
    menu.select_option("shifted")
    expect(headline).to_contain_text("with shifted, but gives different", **SLOW)
    expect(menu).to_have_value("shifted")
    assert notebook.value("explorer.report.settings.exporter_kwargs") == {"shift": "1"}


def test_word_of_an_interrupt_goes_with_the_next_run(notebook, tmp_path):
    gate = tmp_path / "go"
    gate.touch()
    cell = notebook.run(f"""
        exporter = held_exporter({str(gate)!r})
        (explorer := ExportExplorer(*haystack(), exporter=exporter))
    """)
    card = cell.locator(".verdict")
    gate.unlink()
    try:
        cell.get_by_role("button", name="Run again").click()
        expect(card).to_contain_text("Exporting with held…", **SLOW)
        notebook.command("notebook:interrupt-kernel")
        expect(card).to_contain_text("Interrupted. What was found so far is kept.")
    finally:
        gate.touch()
    notebook.run("explorer.run();")
    expect(card).to_contain_text("matches eager")
    expect(card).not_to_contain_text(re.compile("interrupted|stopped", re.IGNORECASE))


def test_running_again_says_that_it_has_the_class_from_before(notebook):
    definition = """
        class Gate(torch.nn.Module):
            def forward(self, x):
                return {}
    """
    notebook.run(definition.format("x if x.sum() > 0 else -x"))
    cell = notebook.run("ExportExplorer(torch.nn.Sequential(Gate()), torch.ones(2))")
    card = cell.locator(".verdict")
    expect(card).to_contain_text("does not export")
    expect(card).not_to_contain_text("redefined")

    notebook.run(definition.format("x.abs()"))
    cell.get_by_role("button", name="Run again").click()
    expect(card).to_contain_text("used the old Gate, from before it was redefined")
    expect(card).to_contain_text("does not export", **SLOW)


def test_a_filter_that_hides_every_diagnostic_says_so(notebook):
    cell = notebook.run("""
        from tests.widgets.reports import worded
        worded("needle")
    """)
    cell.get_by_role("tab", name="Diagnostics").click()
    cell.get_by_label("Filter diagnostics").fill("thread")
    expect(cell.locator(".diagnostics .empty")).to_have_text(
        "No diagnostic matchesClear the filter to see 1 diagnostic."
    )


def test_a_widget_says_that_its_kernel_has_restarted_or_died(browser, server):
    with browser.new_context(viewport={"width": 1400, "height": 1400}) as context:
        notebook = server.create(context.new_page(), "restarted.ipynb")
        notebook.run(IMPORTS)
        cell = notebook.run("ExportExplorer(*haystack(), decompose=False)")
        expect(cell.locator(".headline")).to_contain_text("matches eager")
        notebook.restart()
        expect(cell.locator(".verdict")).to_contain_text(NO_KERNEL)
        expect(cell.get_by_role("button", name="Run again")).to_be_disabled()
        cell.locator("[data-path='5']").click()
        expect(cell.locator(".module-detail")).to_contain_text(NO_KERNEL)

        notebook.clear()
        notebook.run(IMPORTS)
        cell = notebook.start("""
            import os
            ExportExplorer(*haystack(), exporter=lambda *_, **__: os._exit(1))
        """)
        card = cell.locator(".verdict")
        expect(card).to_contain_text(NO_KERNEL, **SLOW)
        expect(card).not_to_have_attribute("data-busy", "")
        notebook.shut_down()
