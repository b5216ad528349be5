"""One tour of every tab in Firefox, under JupyterLab and under Voila."""

import nbformat
import pytest
from marionette_driver import By
from marionette_driver.keys import Keys

from tests.browser.firefox import Widget, firefox, until
from tests.browser.hosts import jupyter

pytestmark = pytest.mark.slow

CELL = """
from fxwidgets import ExportExplorer
from tests.browser.scenes import case
ExportExplorer(*case("pool_divisor"), decompose=False)
"""


def in_jupyterlab(browser, server, name):
    browser.navigate(f"{server.url}lab/tree/{name}?token={server.token}")
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    is_idle = f"return {kernel}?.status === 'idle'"
    until(browser, lambda: browser.execute_script(is_idle, sandbox=None), "a kernel")
    run = "jupyterapp.commands.execute('notebook:run-all-cells')"
    browser.execute_script(run, sandbox=None)


def in_voila(browser, server, name):
    browser.navigate(f"{server.url}voila/render/{name}?token={server.token}")


@pytest.mark.parametrize("open_in_host", [in_jupyterlab, in_voila])
def test_a_fault_is_found_and_followed_through_every_tab(open_in_host, tmp_path):
    spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": spec})
    notebook.cells.append(nbformat.v4.new_code_cell(CELL))
    with jupyter(tmp_path) as server, firefox(tmp_path) as browser:
        nbformat.write(notebook, server.folder / "tour.ipynb")
        open_in_host(browser, server, "tour.ipynb")
        tour(Widget(browser))
        shown = browser.find_element(By.TAG_NAME, "body").text
    assert "This is a saved snapshot" not in shown
    assert "fxwidgets failed to" not in shown
    assert "would keep an earlier result" not in shown


def tour(widget):
    widget.find(".headline", "exports with torch.export and matches eager")
    widget.find(".verdict:not([data-busy])")
    widget.click("[data-path='head']", "f32[")
    widget.click("button", "Export alone")
    widget.find(".module-detail", "exported alone")

    widget.find(".verdict:not([data-busy])")
    widget.find("[aria-label='Exporter']").send_keys("onnx_dynamo")
    widget.find(".headline", "gives different results")
    widget.find(".verdict:not([data-busy]) .culprit", "aten.avg_pool2d")
    widget.find(".culprit [data-marked]", "avg_pool2d")
    widget.find(".history", "AveragePool")
    widget.find("[role=row][aria-selected=true]", "culprit")

    widget.click("[role=tab]", "Passes")
    widget.find("[data-change]", "avg_pool2d")
    widget.click("[role=tab]", "Graph")
    widget.find(".box[aria-selected=true]", "ool")
    widget.click("[role=tab]", "Bisection")
    widget.click("[data-step='0']")
    widget.find("[data-step='0'][aria-selected=true]")
    widget.find("[role=tab]", "Bisection").send_keys(Keys.ARROW_RIGHT)
    widget.find("[role=tab][aria-selected=true]", "Diagnostics")
    widget.find(".empty", "No diagnostics")
