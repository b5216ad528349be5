"""Does a huge report paint nearly as fast as a tiny one?

The huge one has 10,000 modules and a diff of 50,000 nodes, and no two of its layers
fold. A paint is over when a frame has been drawn with the rows in it.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from benchmarks.measuring import seconds, show
from tests.browser.hosts import Notebook, chromium, jupyter
from tests.widgets.reports import layered

LAYERS = {"huge": 10_000, "tiny": 2}

_PAINTED = """selector => new Promise(function check(done) {
    const shown = [...document.querySelectorAll("#view, [data-lm-suppress-shortcuts]")]
        .some(host => host.shadowRoot?.querySelector(selector));
    requestAnimationFrame(() => shown ? setTimeout(done) : check(done));
})"""


def paint_diff(page: Page) -> None:
    page.locator("#tab-passes").dispatch_event("click")
    page.evaluate(_PAINTED, "[data-change]")


def open_file(page: Page, file: Path) -> None:
    page.goto(file.as_uri())
    page.evaluate(_PAINTED, "[data-path]")
    paint_diff(page)


def display_report(notebook: Notebook, name: str) -> tuple[float, float, float]:
    """Seconds to the table, from a click to the diff's first rows, and to all rows."""
    notebook.clear()
    start = time.perf_counter()
    cell = notebook.start(f"display({name})")
    notebook.page.evaluate(_PAINTED, "[data-path]")
    first_screen = time.perf_counter() - start
    notebook.wait(cell)
    start = time.perf_counter()
    paint_diff(notebook.page)
    first_rows = time.perf_counter() - start
    notebook.page.evaluate(_PAINTED, ".banner:empty")
    return first_screen, first_rows, time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        folder = Path(temporary)
        page = browser.new_page()
        files = [folder / f"{name}.html" for name in LAYERS]
        elements = []
        for file, layers in zip(files, LAYERS.values(), strict=True):
            layered(layers, alike=False).to_html(file)
            open_file(page, file)
            elements.append(page.locator(".app *").count())
        show("Elements in the page, huge / tiny", *elements, unit="elements")
        times = seconds(*(partial(open_file, page, file) for file in files))
        show(
            "HTML file, first screen and then the diff, huge / tiny", *times, at_most=3
        )

        with jupyter(folder) as server:
            notebook = server.create(page, "paint.ipynb")
            notebook.run("from tests.widgets.reports import layered")
            for name, layers in LAYERS.items():
                notebook.run(f"{name} = layered({layers}, alike=False)")
            rounds = [[display_report(notebook, n) for n in LAYERS] for _ in range(6)]
            screens, starts, diffs = np.median(rounds[1:], axis=0).T
            show("JupyterLab, first screen, huge / tiny", *screens, at_most=3)
            show("JupyterLab, a click on Passes, huge / tiny", *starts, at_most=3)
            show("The same, until all rows have come", *diffs)


if __name__ == "__main__":
    main()
