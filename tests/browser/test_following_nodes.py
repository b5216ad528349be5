"""The diff, History, Graph and Bisection point at the same node and the same pass."""

import re

import pytest
import torch
from playwright.sync_api import expect

from tests import tiny_models
from tests.browser.accessibility import serious_findings
from tests.exploring import explore
from tests.passes import stories

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folded():
    return stories.folded()


def open_tab(root, name):
    root.get_by_role("tab", name=name).click()
    return root.get_by_role("tabpanel")


def step(root, title):
    return root.locator("[data-pass]").filter(has_text=title).first


def row(root, change, text):
    return root.locator(f"[data-change='{change}']").filter(has_text=text).first


def marked(root):
    return root.locator(".canvas [aria-selected='true']")


def old_mul(root):
    return root.locator("[data-side='before']").filter(has_text="aten.mul")


def test_a_wrong_pass_opens_its_diff_at_the_node_that_it_changed(opened):
    page = opened(stories.wrongly_fused())

    page.get_by_role("button", name="Show in the diff").click()

    expect(page.locator(".diff .title")).to_contain_text("FuseLinears")
    expect(page.locator(".purpose")).to_have_text("Makes one layer of two.")
    selected = page.locator(".lines [aria-selected='true']")
    expect(selected).to_contain_text("+linear_default:")
    expect(page.locator(".chip").first).to_have_text("2×")
    expect(page.locator(".history")).to_contain_text("your passes: FuseLinears")


def test_graph_follows_a_node_whose_name_has_gone_to_another(notebook):
    cell = notebook.run("ReportView(stories.decomposed(), tab='passes')")
    step(cell, "Decompose operators").click()
    old_mul(cell).click()

    panel = open_tab(cell, "Graph")

    expect(marked(panel)).to_have_attribute("aria-label", re.compile(r"^mul_1: "))
    expect(panel.locator(".graph .banner")).to_have_text("mul is mul_1 here.")
    expect(panel.locator(".box > text").first).to_have_text("x")


def test_so_does_a_linked_graph(notebook):
    cell = notebook.run("""
        report = stories.decomposed()
        passes, graph = PassView(report), GraphView(report)
        for name in ("selected_pass", "selected_node", "selected_module"):
            ipywidgets.link((passes, name), (graph, name))
        display(passes, graph)
    """)

    old_mul(cell).click()

    expect(marked(cell)).to_have_attribute("aria-label", re.compile(r"^mul_1: "))


def test_a_removed_node_is_shown_in_the_graph_that_last_has_it(notebook):
    cell = notebook.run("ReportView(stories.wrongly_fused(), tab='passes')")
    step(cell, "drop_dead_code").click()
    cell.get_by_role("button", name="Show all changes").click()
    row(cell, "removed", "aten.linear").click()
    expect(cell.locator(".history li").last).to_contain_text(
        re.compile("drop_dead_code.*removed")
    )

    panel = open_tab(cell, "Graph")

    expect(marked(panel)).to_have_attribute("aria-label", re.compile(r"^linear: "))
    expect(panel.locator(".graph .banner")).to_have_text(
        "linear is removed by “your passes: drop_dead_code”. "
        "This is the graph after “your passes: FuseLinears”."
    )


def test_a_fused_node_belongs_to_both_its_modules_in_every_view(notebook):
    cell = notebook.run("view = ReportView(stories.folded(), tab='passes'); view")
    step(cell, "Apply rewrite rules").click()
    expect(cell.locator(".effect")).to_have_text(
        "Folded 1 BatchNormalization into Conv. Rules: FuseBatchNormIntoConv"
    )
    expect(cell.locator(".lines [data-heading]").first).to_have_text(
        "Conv, BatchNormalization → Conv (rule FuseBatchNormIntoConv) in conv"
    )

    row(cell, "added", "Conv(").click()

    notebook.wait_until("view.selected_module == 'conv' and view.selected_node")
    line = notebook.value("view.selected_line[1]")
    expect(cell.locator(".chip").nth(1)).to_have_text(f"line {line}×")
    expect(cell.locator(".history li").first).to_have_text(
        f"stories.py:{line} and stories.py:{line + 1}x = self.conv(x)x = self.norm(x)"
    )
    expect(cell.locator(".whole-node")).to_contain_text("strides=[1])")
    assert serious_findings(notebook.page) == []
    for module in ("conv", "norm"):
        notebook.run(f"view.selected_node, view.selected_module = None, {module!r}")
        expect(open_tab(cell, "Passes").locator(".lines .banner")).to_contain_text(
            re.compile(rf"\d changes? in (line \d+ of )?{module}")
        )
    panel = open_tab(cell, "Graph")
    expect(marked(panel)).to_contain_text(re.compile("Conv.*with norm fused in"))
    expect(panel.locator(".canvas")).not_to_contain_text("BatchNorm1d")


def test_a_translation_s_headings_and_rows_say_what_changed(opened, folded):
    panel = open_tab(opened(folded), "Passes")
    step(panel, "Translate to ONNX").click()

    headings = panel.locator(".lines [data-heading]")
    expect(headings.first).to_have_text("conv1d → Conv in conv")
    panel.locator(".lines .list").press("End")
    returned = panel.locator("[data-change]").filter(has_text="return")
    expect(returned).to_have_text(["~return (relu,)"])
    expect(returned.locator("mark")).to_have_text("relu")


def test_a_pass_that_breaks_the_graph_shows_what_it_did(opened):
    page = opened(stories.run(stories.Gated, passes=[stories.transposes]))

    panel = open_tab(page, "Passes")

    expect(panel.get_by_text("The graph that it left is broken.")).to_be_visible()
    expect(panel.get_by_text("It raised")).to_have_count(0)
    expect(panel.locator("[data-change='changed'] mark")).to_contain_text(
        ["aten.silu.default", "aten.t.default"]
    )


def test_each_step_over_the_user_s_passes_opens_its_own_pass(opened):
    report = stories.shifted_twice()
    page = opened(report)
    first = next(i for i, record in enumerate(report.passes) if record.name == "shift")

    for number in range(3):
        panel = open_tab(page, "Bisection")
        panel.get_by_label("Steps").locator(".rows .row").nth(number).click()
        selected = open_tab(page, "Passes").locator("[data-pass][aria-selected='true']")
        expect(selected).to_have_attribute("data-pass", str(first + number))
    steps = open_tab(page, "Bisection").get_by_label("Steps").locator(".rows .row")
    expect(steps.first.locator(".culprit-mark")).to_have_count(1)


def test_a_missing_translation_opens_the_translation(opened):
    page = opened(stories.run(stories.Peaks, exporter="onnx"))

    page.get_by_role("button", name="Show in the diff").click()

    expect(page.locator(".diff .title")).to_contain_text("Translate to ONNX")
    expect(page.locator(".lines [aria-selected='true']")).to_contain_text("aten.cummax")


def test_a_wrong_translation_is_marked_in_the_graph_that_it_gives(opened):
    def pooled():
        return torch.nn.Sequential(torch.nn.AvgPool2d(2, divisor_override=1))

    page = opened(stories.run(pooled, (1, 1, 4, 4), exporter="onnx"))

    box = marked(open_tab(page, "Graph"))
    expect(box).to_have_attribute("aria-label", re.compile("AveragePool.*culprit$"))


def test_an_idle_pass_shows_its_own_graph(notebook):
    cell = notebook.run("ReportView(stories.folded(), tab='passes')")
    cell.get_by_label(re.compile(r"\d+ more")).check()
    step(cell, "Fill in shapes").click()

    panel = open_tab(cell, "Graph")

    expect(panel.locator(".graph option:checked")).to_have_text(
        "torch.export: Fill in shapes"
    )
    expect(panel.locator(".canvas")).to_contain_text("BatchNorm1d")


def test_a_file_shows_the_nearest_graph_of_the_stage_and_says_so(opened, folded):
    page = opened(folded)
    step(open_tab(page, "Passes"), "Apply rewrite rules").click()
    expect(open_tab(page, "Graph").locator(".graph .banner")).to_have_text(
        "This file has no picture of the graph after “ONNX optimiser: Apply rewrite "
        "rules”. This is the graph after “all of ONNX optimiser”."
    )

    step(open_tab(page, "Passes"), "Trace to ATen").click()
    panel = open_tab(page, "Graph")
    expect(panel.locator(".graph option:checked")).to_have_text("all of torch.export")
    expect(panel.locator(".graph .banner")).to_be_empty()


def test_a_llama_s_export_opens_as_a_short_list_with_short_names(opened):
    inputs = tiny_models.token_sets()
    report = explore(tiny_models.llama(1), inputs, exporter="onnx", probe=False)
    panel = open_tab(opened(report), "Passes")

    assert int(panel.get_by_role("treegrid").get_attribute("aria-rowcount") or 0) < 25
    expect(panel.locator("[data-pass][aria-level='3']")).to_have_count(0)
    step(panel, "Trace to ATen").click()
    row(panel, "added", "…embed_tokens.weight").click()
    expect(panel.locator(".whole-node")).to_contain_text("From model.embed_tokens")
