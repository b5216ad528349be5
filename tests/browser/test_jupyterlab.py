"""Real models in real JupyterLab. The tests share a kernel, but no cells."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests import export_cases
from tests.browser.accessibility import serious_findings
from tests.browser.hosts import RUN_PATIENCE_MS
from tests.widgets.reports import HOSTILE

pytestmark = pytest.mark.slow

TABS = ["Modules", "Passes", "Graph", "Bisection", "Diagnostics"]
SLOW = {"timeout": RUN_PATIENCE_MS}


def headline(cell):
    return cell.locator(".headline")


def open_tab(cell, name):
    cell.get_by_role("tab", name=name).click()
    return cell.get_by_role("tabpanel")


def line_of(text):
    lines = Path(export_cases.__file__).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_a_line_in_a_cell_is_named_as_its_prompt_is(notebook):
    defined = notebook.run("""
        class Gate(torch.nn.Module):
            def forward(self, x):
                return x if x.sum() > 0 else -x
    """)
    cell = notebook.run("display(ExportExplorer(Gate().eval(), torch.ones(2)))")

    prompt = defined.locator(".jp-InputPrompt").inner_text().rstrip(":")
    expect(cell.locator(".culprit .where")).to_have_text(f"In {prompt}, line 3")


def test_a_pretrained_model_shows_its_verdict_shapes_and_diffs(notebook):
    cell = notebook.run("""
        from transformers import AutoModelForCausalLM, AutoTokenizer
        tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        inputs = [tokenizer(t, return_tensors="pt") for t in ("a b c", "a b c d e")]
        display(ExportExplorer(model, inputs))
    """)
    expect(headline(cell)).to_contain_text(
        "exports with torch.export and matches eager"
    )
    logits = cell.locator("[data-path='lm_head']")
    expect(logits).to_contain_text("f32[1, seq, 50257]")
    cell.get_by_label("Input set").select_option("Input set 1")
    expect(logits).to_contain_text("f32[1, 5, 50257]")
    cell.get_by_role("button", name="Export script").click()
    expect(cell.locator(".drawer")).to_contain_text("seq = Dim('seq')")
    expect(cell.locator(".drawer")).to_contain_text("register_cache_pytrees_for_model")

    panel = open_tab(cell, "Passes")
    expect(panel.get_by_role("treegrid")).to_contain_text("torch.export")
    panel.get_by_role("button", name="Operators").click()
    norms = panel.get_by_role("row", name="aten.layer_norm.default").get_by_role("cell")
    # Two in each of six layers, and a last one.
    expect(norms).to_have_text(["aten.layer_norm.default", "13", "0", "−13"])
    expect(
        open_tab(cell, "Graph").get_by_role("option", name="lm_head")
    ).to_be_visible()


def test_a_failing_model_opens_on_its_culprit_in_every_tab(notebook):
    cell = notebook.run("explorer = ExportExplorer(*case('value_branch')); explorer")
    expect(headline(cell)).to_contain_text("Net does not export with torch.export")
    culprit = cell.locator(".culprit")
    expect(culprit).to_contain_text("blocks.1.mixer (PeakLimiter)")
    expect(culprit).to_contain_text(f"export_cases.py:{line_of('if peak > 1.0')}")
    expect(culprit.locator("[data-marked]")).to_contain_text("if peak > 1.0")
    selected = cell.get_by_role("row", selected=True)
    expect(selected).to_have_attribute("data-path", "blocks.1.mixer")
    expect(cell.locator("[data-path='blocks.1']")).to_contain_text("contains a culprit")
    expect(cell.get_by_text("This is a saved snapshot")).to_be_hidden()
    assert notebook.outputs(cell, "stream") == []

    culprit.get_by_role("button", name="Original exception").click()
    expect(culprit.locator("pre")).to_contain_text("GuardOnDataDependentSymNode")
    drawn = open_tab(cell, "Graph").get_by_role("option", name="blocks.1.mixer, open")
    expect(drawn).to_be_in_viewport()
    assert notebook.value("[explorer.tab, explorer.selected_module]") == [
        "graph",
        "blocks.1.mixer",
    ]

    cell.get_by_role("button", name="Fit").click()
    cell.get_by_role("option", name="blocks.2, collapsed").click()
    expect(cell.get_by_role("option", name="blocks.2.mlp, collapsed")).to_be_attached()
    notebook.wait_until("'▾ 2 (Block)' in explorer.to_graphviz().source")


def test_buttons_export_one_module_and_switch_the_exporter(notebook):
    cell = notebook.run("explorer = ExportExplorer(*case('pool_divisor')); explorer")
    expect(headline(cell)).to_contain_text("matches eager")
    cell.locator("[data-path='head']").click()
    cell.get_by_role("button", name="Export alone").click()
    expect(cell.locator(".module-detail")).to_contain_text("exported alone", **SLOW)

    cell.get_by_label("Exporter").select_option("onnx_dynamo")
    expect(cell.locator(".culprit")).to_contain_text("aten.avg_pool2d", **SLOW)
    assert notebook.value("explorer.report.outcome") == "mismatch"


def test_a_limit_is_never_green_and_a_click_makes_it_a_fault(notebook, tmp_path):
    gate = tmp_path / "go"
    cell = notebook.start(f"""
        model, inputs = padding(HoldsProbes({str(gate)!r}))
        (explorer := ExportExplorer(model, inputs, decompose=False))
    """)
    card = cell.locator(".verdict")
    try:
        expect(cell.locator(".activity")).to_contain_text("Probing", **SLOW)
        expect(headline(cell)).to_contain_text("matches eager so far")
        expect(card).to_have_attribute("data-tone", "neutral")
    finally:
        gate.touch()
        notebook.wait(cell)
    # Time at the gate counts against the probes' budget.
    notebook.rerun(cell)
    expect(card).to_have_attribute("data-tone", "caution")
    limit = card.locator(".limit")
    expect(limit).to_contain_text("refused seq must be a multiple of 4")
    expect(limit.locator("[data-marked]")).to_contain_text("if x.shape[1] % 4:")
    limit.get_by_role("button", name="scenes.py").click()
    notebook.wait_until("explorer.selected_module == '1' and explorer.selected_line")
    assert serious_findings(notebook.page) == []

    limit.get_by_role("button", name="Add its inputs and run again").click()
    expect(card.locator(".culprit")).to_contain_text("1 (PadsToFour)", **SLOW)
    expect(card).to_contain_text("3 input sets")
    expect(limit).to_have_count(0)
    assert notebook.value("[explorer.run().outcome, len(inputs)]") == ["run_failed", 2]


def test_a_wrong_operator_is_followed_from_its_line_to_onnx_accessibly(notebook):
    cell = notebook.run("ExportExplorer(*case('pool_divisor'), exporter='onnx')")
    history = cell.locator(".history")
    expect(history).to_contain_text(
        re.compile("export_cases.py.*avg_pool2d.*AveragePool")
    )
    cell.get_by_role("button", name="Worst elements").click()
    ready = [".module-detail table", "[data-change]", ".box", ".strip", ".finding"]
    findings = []
    for theme in ("Dark", "Light"):
        notebook.use_theme(theme)
        for tab, content in zip(TABS, ready, strict=True):
            expect(open_tab(cell, tab).locator(content).first).to_be_visible()
            findings += serious_findings(notebook.page)
    assert findings == []

    history.get_by_role("button", name="AveragePool").last.click()
    box = (
        open_tab(cell, "Graph")
        .get_by_role("listbox")
        .get_by_role("option", selected=True)
    )
    expect(box).to_contain_text("AveragePool")


def test_a_search_shows_its_steps_while_the_cell_runs(notebook, tmp_path):
    gate = tmp_path / "go"
    cell = notebook.start(f"""
        exporter = silent_exporter({str(gate)!r}, free_exports=3)
        ExportExplorer(*haystack(), exporter=exporter)
    """)
    try:
        expect(cell.get_by_text("testing…").first).to_be_visible(**SLOW)
        panel = open_tab(cell, "Bisection")
        expect(panel.locator("[data-step='0']")).to_be_visible(**SLOW)
        expect(panel).to_contain_text("running")
        expect(cell.locator(".jp-InputPrompt")).to_have_text("[*]:")
        expect(cell.locator(".culprit")).to_have_count(0)
    finally:
        gate.touch()
        notebook.wait(cell)
    expect(cell.locator(".culprit")).to_contain_text("5 (Faulty)")
    expect(panel.get_by_role("button", name="Play")).to_be_visible()


def test_an_interrupt_keeps_the_shapes_and_the_run_can_be_repeated(notebook, tmp_path):
    gate = tmp_path / "go"
    cell = notebook.start(f"""
        ExportExplorer(*haystack(), exporter=held_exporter({str(gate)!r}))
    """)
    try:
        expect(cell.locator(".activity")).to_contain_text("Exporting", **SLOW)
        notebook.command("notebook:interrupt-kernel")
    finally:
        gate.touch()
        notebook.wait(cell)
    assert [e["ename"] for e in notebook.outputs(cell, "error")] == [
        "KeyboardInterrupt"
    ]
    expect(headline(cell)).to_contain_text("was interrupted")
    expect(cell.locator("[data-path='5']")).to_contain_text("f32[2, 3]")

    cell.get_by_role("button", name="Run again").click()
    expect(headline(cell)).to_contain_text("matches eager", **SLOW)


def test_explorers_in_a_box_run_by_themselves_and_link_only_when_asked(notebook):
    cell = notebook.run("""
        one, other = (ExportExplorer(*haystack(), decompose=False) for _ in range(2))
        ipywidgets.VBox([one, other])
    """)
    expect(headline(cell)).to_contain_text(["matches eager"] * 2, **SLOW)
    first, second = cell.locator(".app").all()
    first.locator("[data-path='5']").click()
    notebook.wait_until("one.selected_module == '5'")
    assert notebook.value("other.selected_module") is None

    notebook.run(
        "ipywidgets.link((one, 'selected_module'), (other, 'selected_module'))"
    )
    expect(second.get_by_role("row", selected=True)).to_have_attribute("data-path", "5")
    second.locator("[data-path='']").click()
    expect(first.get_by_role("row", selected=True)).to_have_attribute("data-path", "")
    notebook.run("one.tab = 'passes'")
    expect(first.get_by_role("tab", selected=True)).to_contain_text("Passes")
    expect(second.get_by_role("tab", selected=True)).to_contain_text("Modules")


def test_keys_in_the_widget_are_not_notebook_shortcuts(notebook):
    cell = notebook.run("fxwidgets.trace_modules(*haystack())")
    cells = notebook.page.locator(".jp-Cell").count()
    cell.locator("[data-path='']").click()
    for key in ("d", "d", "ArrowDown", "ArrowDown"):
        notebook.page.keyboard.press(key)
    expect(cell.get_by_role("row", selected=True)).to_have_attribute("data-path", "5")
    cell.get_by_label("Filter modules").press_sequentially("tanh")
    expect(cell.locator("[data-path='5']")).to_have_count(0)
    assert notebook.page.locator(".jp-Cell").count() == cells


def test_any_two_points_of_a_pipeline_can_be_compared(notebook):
    cell = notebook.run("""
        def rewriting(old, new):
            def rewrite(graph_module):
                for node in graph_module.graph.nodes:
                    if node.target is old:
                        node.target = new
            return rewrite

        steps = [rewriting(torch.sin, torch.cos), rewriting(torch.cos, torch.tan)]
        fxwidgets.run_passes(torch.fx.symbolic_trace(lambda x: torch.sin(x)), steps)
    """)
    cell.locator("[data-pass='1']").click()
    changed = cell.locator("[data-change='changed']")
    expect(changed.locator("b")).to_contain_text(["cos", "tan"])
    cell.locator("[data-pass='0']").click(modifiers=["Shift"])
    expect(changed.locator("b")).to_contain_text(["sin", "tan"])


def test_a_large_diff_shows_its_start_while_the_kernel_is_busy(notebook, tmp_path):
    flag = tmp_path / "go-on"
    cell = notebook.start(f"""
        import os, time
        from tests.widgets.reports import layered
        display(layered(1500))
        while not os.path.exists({str(flag)!r}):
            time.sleep(0.05)
    """)
    try:
        panel = open_tab(cell, "Passes")
        expect(panel).to_contain_text("addmm_0")
        expect(panel).to_contain_text("Loading the rest")
    finally:
        flag.touch()
        notebook.wait(cell)
    expect(panel).to_contain_text("×1500")
    expect(panel).not_to_contain_text("Loading the rest")


def test_results_of_every_other_kind_display_themselves(notebook):
    notebook.run("""
        def wide(width):
            return torch.nn.Linear(4, width), torch.ones(3, 4)

        before = fxwidgets.explore(*wide(2), progress=False)
        after = fxwidgets.explore(*wide(5), progress=False)
    """)
    cell = notebook.run("fxwidgets.compare_reports(before, after)")
    expect(cell.get_by_role("row", name="(root)")).to_contain_text("f32[3, 2]f32[3, 5]")
    expect(cell.get_by_role("grid", name="Diff")).to_contain_text("+addmm: f32[3, 5]")

    cell = notebook.run("""
        from tests.widgets.reports import HOSTILE, worded
        report = worded(HOSTILE)
        display(report.culprits[0], report.diagnostics, report.bisections[0], report)
    """)
    outputs = cell.locator(".jp-OutputArea-child:visible")
    expect(outputs).to_contain_text([HOSTILE] * 4)
    expect(outputs.locator("img")).to_have_count(0)

    cell = notebook.run("""
        def deep(layers):
            tanhs = (torch.nn.Tanh() for _ in range(layers))
            return torch.nn.Sequential(*tanhs), torch.ones(2)

        fxwidgets.profile_scaling(deep, [2, 4, 8])
    """)
    plot = cell.get_by_role("img", name="Time against nodes")
    expect(plot).to_have_js_property("naturalWidth", 760)


def test_running_a_cell_again_frees_its_last_widget_and_model(notebook):
    notebook.run("import gc, weakref; models = []")
    cell = notebook.run("""
        model, x = haystack()
        models.append(weakref.ref(model))
        display(ExportExplorer(model, x, decompose=False))
    """)
    count = "len(ipywidgets.widgets.widget._instances)"
    widgets = notebook.value(count)
    for _ in range(2):
        notebook.rerun(cell)
    expect(headline(cell)).to_contain_text("matches eager")
    assert notebook.value(count) == widgets
    alive = notebook.value("[gc.collect(), *(ref() is not None for ref in models)]")
    assert alive[1:] == [False, False, True]


def test_a_saved_notebook_shows_the_results_with_no_kernel(notebook, server, browser):
    notebook.run("ExportExplorer(*case('two_faults'))")
    notebook.run("(fine := ExportExplorer(torch.nn.Linear(4, 2), torch.ones(3, 4)))")
    notebook.run("fxwidgets.GraphView(fine.report)")
    notebook.command("docmanager:save")
    copy = server.folder / "copy.ipynb"
    copy.write_bytes(notebook.path.read_bytes())
    convert = [sys.executable, "-m", "nbconvert", "--to", "html", copy]
    subprocess.run(convert, check=True, capture_output=True)

    def assert_shows_the_results(shown):
        for text in ("Net does not export", "blocks.2.mixer (PairSwap)", "f32[3, 2]"):
            expect(shown.get_by_text(text).first).to_be_visible()
        expect(shown.get_by_role("img", name="The graph")).to_be_visible()
        shown.locator("summary", has_text="Passes").last.click()
        shown.locator("summary", has_text="decomposition").last.click()
        expect(shown.get_by_text("aten.addmm.default").last).to_be_visible()

    with notebook.page.context.new_page() as reopened:
        server.open(reopened, copy.name)
        assert_shows_the_results(reopened)
        expect(reopened.get_by_text("model not found").first).to_be_attached()
        expect(reopened.get_by_text("model not found").first).to_be_hidden()
    with browser.new_context(offline=True) as context:
        converted = context.new_page()
        converted.goto(copy.with_suffix(".html").as_uri())
        assert_shows_the_results(converted)


def test_the_explorer_runs_in_notebook_7(browser, server):
    with browser.new_context() as context:
        notebook = server.create(context.new_page(), "seven.ipynb", app="notebooks")
        cell = notebook.run("""
            from fxwidgets import ExportExplorer
            from tests.browser.scenes import case
            ExportExplorer(*case("value_branch"))
        """)
        expect(cell.locator(".culprit")).to_contain_text("blocks.1.mixer")
        expect(open_tab(cell, "Graph").locator(".box").first).to_be_visible()
        notebook.shut_down()
