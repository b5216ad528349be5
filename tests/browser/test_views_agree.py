"""Errors, selections and labels are the same, and whole, in every view."""

import re
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from fxwidgets import explore, load_report, minimize
from fxwidgets.records.differences import Difference
from fxwidgets.records.modules import Call, TensorInfo, amended
from fxwidgets.records.report import Report
from tests.browser.hosts import PATIENCE_MS, REPOSITORY, jupyter
from tests.error_cases import Gain, NeighbourSum, Offset, loud
from tests.widgets.reports import layered

pytestmark = pytest.mark.slow

OWN, INHERITED = "own error", "own plus inherited error"
WITHIN, OUT = "within tolerance", "out of tolerance"
# A cell's scrollWidth misses text that overflows only into its padding.
CUT_CELLS = """cells => cells.filter(cell => {
    const text = new Range();
    text.selectNodeContents(cell);
    const padding = parseFloat(getComputedStyle(cell).paddingRight);
    const end = cell.getBoundingClientRect().right - padding;
    return text.getBoundingClientRect().right > end;
}).map(cell => cell.innerText)"""


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def tones(marks):
    return marks.evaluate_all("marks => marks.map(mark => mark.dataset.tone)")


def error_overlay(page):
    """The Graph tab's legend, and the tone of each box and open module."""
    panel = open_tab(page, "Graph")
    panel.get_by_role("button", name="Error", exact=True).click()
    legend = panel.locator(".graph .legend > span")
    expect(legend.first).to_be_visible()
    return legend, tones(panel.locator(".canvas [role='option'][data-tone]"))


def on_card(page, words):
    """The number that follows these words in the verdict."""
    return re.search(rf"{words} (\S+)\.", page.locator(".verdict").inner_text())[1]


def root_error(page):
    return page.locator("[data-path=''] .number")


def test_a_green_model_with_large_values_has_nothing_red(opened):
    report = loud()
    assert report.modules["0"].error > 0.01
    page = opened(report)
    expect(root_error(page)).to_have_text(on_card(page, "largest error is"))

    legend, boxes = error_overlay(page)
    assert boxes == ["good", "good"]
    expect(legend).to_have_text([f"{INHERITED}, {WITHIN}"])


def test_only_the_faulty_node_is_red_and_what_inherits_its_error_is_amber(opened):
    page = opened(loud(NeighbourSum()))
    expect(root_error(page)).to_have_text(on_card(page, "by up to"))

    plot = open_tab(page, "Bisection").locator(".plot")
    expect(plot.locator(".legend > span")).to_have_text(
        [f"{kind}, {verdict}" for kind in (OWN, INHERITED) for verdict in (OUT, WITHIN)]
    )
    assert tones(plot.locator("circle")) == ["good", "good", "good", "bad", "good"]
    assert tones(plot.locator("rect")) == ["good", "good", "good", "caution", "caution"]

    legend, boxes = error_overlay(page)
    expect(legend).to_contain_text([f"{OWN}, {OUT}", f"{INHERITED}, {OUT}", WITHIN])
    # The translation of the faulty node is three ONNX nodes.
    red = page.locator(".box[data-tone='bad']")
    expect(red.locator("> text")).to_have_text(["Unsqueeze", "AveragePool", "Squeeze"])
    expect(red.locator(".flag")).to_contain_text(["own"] * 3)
    assert boxes.count("caution") == 2  # Its module's output, and the next module's.


@pytest.mark.parametrize(("rtol", "tone"), [(1e-3, "good"), (1e-6, "bad")])
def test_the_plot_follows_rtol(opened, rtol, tone):
    def drifting(graph, _):
        return lambda *inputs: [1.0001 * value for value in graph(*inputs)]

    model, x = nn.Sequential(Gain(), Offset()), torch.ones(4)
    options = {"method": "sequential", "find_all": True, "atol": 1e-6, "rtol": rtol}
    search = minimize(model, x, drifting, **options)
    plot = open_tab(opened(Report(bisections=[search])), "Bisection").locator(".plot")
    expect(plot.locator("circle")).to_have_count(4)
    assert tones(plot.locator("circle")) == [tone] * 4


def test_an_error_saved_without_its_verdict_gets_no_colour(opened):
    page = opened(load_report(REPOSITORY / "tests/reports/saved_every_field.json"))
    page.get_by_role("tab", name="Bisection").click()
    page.get_by_label("Search", exact=True).evaluate(
        "menu => { menu.value = 0; menu.dispatchEvent(new Event('change')); }"
    )
    expect(page.locator(".plot .legend")).to_contain_text("saved without a verdict")
    assert set(tones(page.locator(".plot circle, .plot rect"))) == {"neutral"}


def test_the_table_writes_an_error_as_the_card_does(opened):
    errors = [0.0, 2.4e-7, 9.96e-5, 0.00123, 0.125, 6.18, 99.7, 1234.0, 3e38]
    changes = {f"layers.{i}": {"error": error} for i, error in enumerate(errors)}
    report = layered(len(errors), alike=False)
    page = opened(replace(report, modules=amended(report.modules, changes)))
    cards = [str(Difference("x", False, error, 0)).split()[-1] for error in errors]
    expect(page.locator("[data-path^='layers.'] .number")).to_have_text(cards)


def test_the_graphs_search_has_only_hits_in_the_graph_on_the_screen(opened):
    model = nn.Sequential(nn.SiLU(), nn.SiLU())
    panel = open_tab(opened(explore(model, torch.ones(2), progress=False)), "Graph")
    search, count = (
        panel.get_by_role("searchbox"),
        panel.locator(".toolbar [role=status]"),
    )
    search.fill("aten.silu")
    expect(count).to_have_text("2 matches")
    search.press("Enter")
    expect(count).to_have_text("1 of 2")

    menu = panel.get_by_label("Graph after")
    menu.select_option(index=menu.locator("option").count() - 1)
    expect(count).to_have_text("0 matches")
    search.press("Enter")
    expect(panel.page.get_by_label("Deselect the node")).to_have_count(0)
    search.fill("aten.sigmoid")
    search.press("Enter")
    expect(panel.page.get_by_label("Deselect the node")).to_contain_text("sigmoid")


def test_linked_views_and_python_hold_the_node_that_the_screen_shows(browser, tmp_path):
    size = {"width": 1400, "height": 1400}
    with jupyter(tmp_path) as server, browser.new_context(viewport=size) as context:
        context.set_default_timeout(PATIENCE_MS)
        notebook = server.create(context.new_page(), "linked.ipynb")
        cell = notebook.run("""
            import ipywidgets
            from fxwidgets import GraphView, PassView
            from tests.widgets.reports import layered

            report = layered(3, alike=False)
            diff, graph = PassView(report), GraphView(report)
            for name in ("module", "line", "pass", "node"):
                ipywidgets.link((diff, f"selected_{name}"), (graph, f"selected_{name}"))
            ipywidgets.VBox([diff, graph])
        """)
        expect(cell.locator(".app")).to_have_count(2)
        diff, graph = cell.locator(".app").all()
        chips = cell.get_by_label("Deselect the node")
        nodes = "[diff.selected_node, graph.selected_node]"

        diff.locator("[data-change='added']", has_text="addmm_1").first.click()
        expect(chips).to_contain_text(["addmm_1"] * 2)
        expect(graph.locator(".box[aria-selected=true]")).to_contain_text("addmm")
        assert notebook.value(nodes) == ["addmm_1"] * 2

        graph.get_by_role("searchbox").fill("tanh_2")
        graph.get_by_role("searchbox").press("Enter")
        expect(chips).to_contain_text(["tanh_2"] * 2)
        assert notebook.value(nodes) == ["tanh_2"] * 2

        notebook.value("setattr(graph, 'selected_module', 'layers.0')")
        expect(chips).to_have_count(0)
        assert notebook.value(nodes) == [None, None]
        notebook.shut_down()


LONG_PATH = "cross_attention_with_relative_position_bias"
LONG_TYPE = "RelativePositionMultiHeadedAttention"
LONG_DIMS = ("batch", "32", "past_length+sequence", "128")


def wordy():
    """A report with a long name, class and shape, and a cell of several tensors."""
    report = layered(2, alike=False)
    tensor = TensorInfo("x", (2, 32, 9, 128), LONG_DIMS, "float32", "cpu", proved=True)
    short = report.modules[""].calls[0].inputs
    fields = {"path": f"layers.{LONG_PATH}", "type": LONG_TYPE}
    calls = (Call(0, 0, short * 5, (tensor,)),)
    modules = amended(report.modules, {"layers.1": fields | {"calls": calls}})
    shape = f"f32[{', '.join(LONG_DIMS)}]"
    lowered = report.passes[0]
    nodes = tuple(
        replace(n, module=fields["path"], shape=shape) if n.module == "layers.1" else n
        for n in lowered.after.nodes
    )
    lowered = replace(lowered, after=replace(lowered.after, nodes=nodes))
    passes = replace(report.passes, records=(lowered,))
    return replace(report, modules=modules, passes=passes), shape


# 970 is what JupyterLab, with its sidebar open, leaves of a 1,400 px window.
@pytest.mark.parametrize("width", [1400, 970, 500])
def test_no_name_or_shape_is_cut_and_the_status_stays_in_sight(opened, page, width):
    report, shape = wordy()
    page.set_viewport_size({"width": width, "height": 900})
    table = opened(report).get_by_role("treegrid", name="Modules")
    row = table.locator(f"[data-path='layers.{LONG_PATH}']")
    expect(row).to_contain_text(shape)
    expect(row).to_contain_text(re.compile(r"f32\[batch, 8\] \+[234]"))
    assert table.get_by_role("gridcell").evaluate_all(CUT_CELLS) == []
    expect(row.locator(".status")).to_be_in_viewport(ratio=0.95)
    if width > 500:
        assert table.evaluate("table => table.scrollWidth - table.clientWidth") == 0


def test_the_graph_has_whole_shapes_and_module_labels(opened, page):
    report, shape = wordy()
    page.set_viewport_size({"width": 1400, "height": 900})
    opened(report).locator(f"[data-path='layers.{LONG_PATH}']").click()
    panel = open_tab(page, "Graph")
    box = panel.locator(".box[aria-selected=true]")
    expect(box.locator("> text")).to_have_text([f"▸ {LONG_PATH}", LONG_TYPE])
    box.click()
    expect(panel.locator(".arrows text").last).to_have_text(shape)
    title = panel.locator(".cluster > text", has_text=LONG_PATH)
    expect(title).to_have_text(f"▾ {LONG_PATH} ({LONG_TYPE})")
    expect(title).to_be_in_viewport(ratio=1)
    chip = page.get_by_label("Deselect the module").locator("span")
    assert chip.evaluate("chip => chip.scrollWidth - chip.clientWidth") == 0


def test_the_title_of_a_module_stays_in_sight_as_the_graph_is_panned(opened):
    panel = open_tab(opened(wordy()[0]), "Graph")
    canvas, title = panel.locator(".canvas"), panel.get_by_text("▾ layers (Layer)")
    frame = panel.get_by_role("option", name="layers, open").locator("rect").first
    edge = canvas.bounding_box()["x"]
    while frame.bounding_box()["x"] > edge - 20:
        canvas.press("Shift+ArrowRight")
    assert edge < title.bounding_box()["x"] < edge + 20
