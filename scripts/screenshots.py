"""Take the pictures in docs/images from real runs in JupyterLab.

Run it as ``python -m scripts.screenshots``.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Locator, expect

from tests.browser.hosts import REPOSITORY, RUN_PATIENCE_MS, Notebook, chromium, jupyter

IMAGES = REPOSITORY / "docs" / "images"
WIDTH, HEIGHT = 1240, 1400


def save(element: Locator, name: str) -> None:
    element.page.mouse.move(0, 0)
    element.screenshot(path=IMAGES / f"{name}.png", animations="disabled")


def save_tab(cell: Locator, tab: str, content: str) -> None:
    """The widget from its tabs down, once ``content`` has been drawn."""
    cell.get_by_role("tab", name=tab).click()
    expect(cell.locator(content).first).to_be_visible()
    whole, verdict = (
        cell.locator(part).bounding_box() for part in (".app", ".verdict")
    )
    below = {
        "y": whole["y"] + verdict["height"],
        "height": whole["height"] - verdict["height"],
    }
    cell.page.mouse.move(0, 0)
    cell.page.screenshot(path=IMAGES / f"{tab.lower()}.png", clip=whole | below)


def failing_model(notebook: Notebook) -> None:
    notebook.run(
        "model, inputs = speech_net(None, PeakLimiter(), *[None] * 4), clips()"
    )
    notebook.clear()
    cell = notebook.run("display(ExportExplorer(model, inputs))")
    expect(cell.locator(".module-detail .excerpt")).to_be_visible()
    save(cell, "explorer")


def repaired_model(notebook: Notebook) -> None:
    notebook.clear()
    cell = notebook.run("""
        model = speech_net(None, PeakLimiter(), *[None] * 4)
        ExportExplorer(model, clips())
    """)
    cell.get_by_role("button", name="Try to fix").click()
    expect(cell.locator(".repair-bar")).to_be_visible(timeout=RUN_PATIENCE_MS)
    expect(cell.get_by_role("button", name="Run again")).to_be_enabled()
    expect(cell.locator(".verdict")).to_have_attribute("data-tone", "good")
    # Wide enough for the headline to take one line.
    notebook.page.set_viewport_size({"width": WIDTH + 100, "height": HEIGHT})
    save(cell.locator(".verdict"), "repair")
    notebook.page.set_viewport_size({"width": WIDTH, "height": HEIGHT})


def limited_model(notebook: Notebook) -> None:
    notebook.clear()
    cell = notebook.run("""
        model, lengths = speech_net(None, PadsToFour()), clips((2, 12), (3, 40))
        ExportExplorer(model, lengths, exporter="onnx")
    """)
    expect(cell.locator(".limit")).to_be_visible()
    save(cell.locator(".verdict"), "limits")


def wrong_operator(notebook: Notebook) -> None:
    notebook.clear()
    cell = notebook.run("""
        model = speech_net(None, NeighbourSum(), None)
        ExportExplorer(model, inputs, exporter="onnx")
    """)
    expect(cell.locator(".history")).to_be_visible()
    save_tab(cell, "Graph", ".box")
    cell.get_by_label("Deselect the module").click()
    save_tab(cell, "Bisection", ".plot")


def quantized_model(notebook: Notebook) -> None:
    notebook.clear()
    notebook.page.set_viewport_size({"width": WIDTH + 100, "height": HEIGHT + 200})
    cell = notebook.run("""
        model = speech_net(None, LoudChannel(), None, None)
        ExportExplorer(model, clips(), quantizer="int8", decompose=False)
    """)
    expect(cell.locator(".value-range").first).to_be_visible()
    save(cell, "int8")
    notebook.page.set_viewport_size({"width": WIDTH, "height": HEIGHT})


def delegated_model(notebook: Notebook) -> None:
    notebook.clear()
    cell = notebook.run("""
        ExportExplorer(speech_net(None, None), clips(), exporter="executorch")
    """)
    cell.get_by_role("button", name="Operators left behind").click()
    save(cell, "executorch")


def failed_decomposition(notebook: Notebook) -> None:
    notebook.clear()
    cell = notebook.run("ExportExplorer(gpt2(1), token_sets())")
    cell.get_by_role("tab", name="Diagnostics").click()
    # The traceback would show local paths.
    cell.get_by_role("tabpanel").get_by_text("Traceback", exact=True).click()
    save_tab(cell, "Diagnostics", "[role=tabpanel] :text('decomposition-failed')")


def healthy_model(notebook: Notebook) -> None:
    notebook.clear()
    cell = notebook.run("ExportExplorer(llama(6), token_sets(), flops=True)")
    cell.locator("[data-path='model.layers.0.mlp']").click()
    save_tab(cell, "Modules", ".module-detail .excerpt")
    notebook.use_theme("Dark")
    cell.get_by_role("tab", name="Passes").click()
    cell.locator("[data-change='added']").filter(has_text="aten.mm").first.click()
    expect(cell.locator(".history")).to_be_visible()
    save_tab(cell, "Passes", "[data-change]")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        chromium() as browser,
        jupyter(Path(home)) as server,
    ):
        shutil.copy(Path(__file__).with_name("mixers.py"), server.folder)
        size = {"width": WIDTH, "height": HEIGHT}
        page = browser.new_page(viewport=size, device_scale_factor=1.5)
        notebook = server.create(page, "pictures.ipynb")
        notebook.command("application:toggle-left-area")
        notebook.run("""
            from fxwidgets import ExportExplorer
            from fxwidgets.demos.speech import clips, speech_net
            from mixers import LoudChannel, NeighbourSum, PadsToFour, PeakLimiter
            from tests.tiny_models import gpt2, llama, token_sets
        """)
        scenes = (
            failing_model,
            repaired_model,
            limited_model,
            wrong_operator,
            quantized_model,
            delegated_model,
            failed_decomposition,
            healthy_model,
        )
        for scene in scenes:
            if scene.__name__ in sys.argv or len(sys.argv) == 1:
                scene(notebook)


if __name__ == "__main__":
    main()
