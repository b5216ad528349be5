"""The front end in ``to_html``'s file, on reports that the tests build from records."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from fxwidgets import load_report
from fxwidgets.records.bisections import Bisection, Item, Step
from fxwidgets.records.modules import Status, amended
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Report
from fxwidgets.reports.encoding import UnknownValue
from fxwidgets.widgets import parts
from tests.browser.accessibility import serious_findings
from tests.browser.hosts import REPOSITORY
from tests.widgets.reports import HOSTILE, SCRIPT, layered, limited, worded

TABS = ["Modules", "Passes", "Graph", "Bisection", "Diagnostics"]


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def paths(page, selector=""):
    rows = page.locator(f"[data-path]{selector}")
    return rows.evaluate_all("rows => rows.map(row => row.dataset.path)")


def searched(report):
    """With a search that narrows eight nodes down to ``addmm_2``."""
    nodes = report.passes[0].after.nodes[5:13]
    items = tuple(Item(n.name, n.target, n.module, 1e-7) for n in nodes)
    tried = [
        ((0, 8), "mismatch"),
        ((0, 4), "pass"),
        ((4, 6), "crash"),
        ((5, 6), "mismatch"),
    ]
    steps = tuple(
        Step((span,), result, 0.1, summary=f"tried {span}", code=f"slice_{number}()")
        for number, (span, result) in enumerate(tried)
    )
    search = Bisection("nodes", "binary", "Search", items, steps, finished=True)
    return replace(report, bisections=[search])


def with_every_status():
    """One layer for each status, the last of which is from a later release."""
    statuses = [*Status, UnknownValue("constructor")]
    report = layered(len(statuses))
    changes = {f"layers.{i}": {"status": each} for i, each in enumerate(statuses)}
    return replace(report, modules=amended(report.modules, changes))


def test_identical_layers_fold_into_one_row_and_unfold(opened):
    page = opened(layered(12))
    row = page.locator("[data-path='layers.0']")
    expect(row).to_contain_text("0–11×12")
    assert paths(page) == ["", "layers", "layers.0"]

    row.get_by_text("×12").click()
    expect(page.locator("[data-path='layers.11']")).to_be_visible()


def test_a_layer_with_another_status_is_never_folded_away(opened):
    report = layered(12)
    tree = amended(report.modules, {"layers.4": {"status": Status.CULPRIT}})
    page = opened(replace(report, modules=tree))
    expect(page.locator("[data-path='layers.4']")).to_contain_text("✕ culprit")
    assert paths(page) == ["", "layers", "layers.0", "layers.4", "layers.5"]


def test_the_filter_keeps_matches_under_their_ancestors(opened):
    page = opened(layered(12))
    page.get_by_label("Filter modules").fill("LAYERS.7")
    expect(page.locator("[data-path='layers.7']")).to_be_visible()
    assert paths(page) == ["", "layers", "layers.7"]

    page.get_by_label("Filter modules").fill("nothing of the kind")
    expect(page.get_by_text("No module matches")).to_be_visible()


def test_filtering_by_a_shown_status_finds_exactly_the_rows_that_show_it(opened):
    report = with_every_status()
    page = opened(report)
    page.get_by_role("button", name="Expand all").click()
    cells = page.locator("[data-path] .status")
    expect(cells).to_have_count(len(report.modules))
    shown = dict(zip(paths(page), cells.all_inner_texts(), strict=True))
    assert shown["layers.7"] == "? constructor"

    for text in sorted({*shown.values()}):
        words = text.lstrip("✓✕!↳? ")
        expected = [path for path in shown if shown[path] == text]
        assert {report.modules[path].status for path in expected} == {words}
        for typed in (text, words):
            page.get_by_label("Filter modules").fill(typed)
            # The ancestors of a match are listed too, but faintly.
            assert paths(page, ":not([data-faint])") == expected, typed


# 600 is about what JupyterLab, with its sidebar open, leaves of a 1,000 px window.
@pytest.mark.slow
@pytest.mark.parametrize("width", [1400, 1000, 600])
def test_no_status_or_shape_is_cut_off(opened, page, width):
    page.set_viewport_size({"width": width, "height": 900})
    table = opened(with_every_status()).get_by_role("treegrid", name="Modules")
    page.get_by_role("button", name="Expand all").click()
    expect(table).to_contain_text("exported inside its parent")
    assert table.evaluate("table => table.scrollWidth - table.clientWidth") == 0
    # A cell's scrollWidth misses text that overflows only into its padding.
    truncated = """cells => cells.filter(cell => {
        const text = new Range();
        text.selectNodeContents(cell);
        const padding = parseFloat(getComputedStyle(cell).paddingRight);
        const end = cell.getBoundingClientRect().right - padding;
        return text.getBoundingClientRect().right > end;
    }).map(cell => cell.innerText)"""
    cells = table.locator(".status, [role=gridcell]:has(.tensor)")
    assert cells.evaluate_all(truncated) == []


def test_the_keyboard_reaches_tabs_rows_and_boxes(opened):
    page = opened(layered(3, alike=False))
    page.get_by_role("treegrid", name="Modules").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("[data-path='layers']")).to_have_attribute(
        "aria-expanded", "false"
    )
    for key in ("ArrowRight", "End"):
        page.keyboard.press(key)
    expect(page.get_by_role("row", selected=True)).to_have_attribute(
        "data-path", "layers.2"
    )

    page.get_by_role("tab", name="Modules").focus()
    for _ in range(2):
        page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab", name="Graph")).to_be_focused()
    expect(page.get_by_role("option", name="layers.2", selected=True)).to_be_visible()
    page.get_by_role("listbox").focus()
    for key in ["ArrowUp"] * 20 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_label("Deselect the node x")).to_be_visible()


def test_the_same_change_in_twelve_layers_shows_once(opened):
    panel = open_tab(opened(layered(12)), "Passes")
    headings = panel.get_by_role("row").filter(has_text="linear → permute, addmm")
    expect(headings).to_have_count(1)
    expect(headings).to_contain_text("×12")
    expect(panel.locator("mark")).to_have_text(["linear_0", "addmm_0"])

    headings.click()
    expect(panel.get_by_text("in layers.1", exact=True)).to_be_visible()


def test_each_form_of_a_diff_shows_the_change(opened):
    panel = open_tab(opened(layered(12)), "Passes")
    panel.get_by_role("button", name="Side by side").click()
    sides = (
        panel.get_by_role("row").filter(has_text="aten.linear").get_by_role("gridcell")
    )
    expect(sides).to_contain_text(["−linear_0", "+permute_0"])

    panel.get_by_role("button", name="Table").click()
    cells = (
        panel.get_by_role("row").filter(has_text="aten.addmm").get_by_role("gridcell")
    )
    described = [
        "addmm_0",
        "aten.addmm.default",
        "permute_0",
        "f32[batch, 8]",
        "stack.py:7",
    ]
    expect(cells).to_have_text(["+call_function", *described])

    panel.get_by_role("button", name="Operators").click()
    counts = panel.get_by_role("row", name="aten.linear.default").get_by_role("cell")
    expect(counts).to_have_text(["aten.linear.default", "12", "0", "−12"])


def test_idle_passes_are_hidden_but_counted(opened):
    panel = open_tab(opened(layered(2)), "Passes")
    expect(panel.locator("[data-pass]")).to_have_count(1)
    panel.get_by_label("1 more").check()
    panel.get_by_text("tidy").click()
    expect(panel.get_by_text("This pass left the graph as it was")).to_be_visible()


def test_a_module_narrows_the_diff_and_a_node_shows_its_history(opened):
    page = opened(layered(4, alike=False))
    page.locator("[data-path='layers.2']").click()
    panel = open_tab(page, "Passes")
    expect(panel.get_by_text("1 change in layers.2")).to_be_visible()
    expect(panel.locator("[data-change='added']")).to_contain_text(
        ["permute_2", "addmm_2"]
    )
    expect(panel.locator("[data-change='added']")).to_have_count(2)

    panel.locator("[data-change='added']").last.click()
    entries = page.locator(".history li")
    expect(entries).to_contain_text(["x = self.f(x)", "aten.linear", "aten.addmm"])
    selected = open_tab(page, "Graph").get_by_role(
        "option", name="addmm_2", selected=True
    )
    expect(selected).to_be_in_viewport()


def test_the_graph_opens_modules_finds_nodes_and_zooms(opened):
    page = opened(layered(30, alike=False))
    panel = open_tab(page, "Graph")
    panel.get_by_role("option", name="layers.1, collapsed").click()
    expect(panel.get_by_role("option", name="layers.1, open")).to_be_visible()

    last = panel.get_by_role("option", name=re.compile("^tanh_29"))
    expect(last).not_to_be_in_viewport()
    panel.get_by_role("searchbox").fill("tanh_29")
    page.keyboard.press("Enter")
    expect(last).to_be_in_viewport()

    panel.get_by_role("button", name="Changes").click()
    expect(
        panel.get_by_role("option", name=re.compile(r"^addmm_29.*, added$"))
    ).to_be_visible()
    panel.get_by_role("button", name="Fit").click()
    expect(
        panel.get_by_role("option", name=re.compile("^permute_0"))
    ).to_be_in_viewport()


@pytest.mark.slow
def test_a_search_plays_to_its_end_and_the_other_tabs_follow(opened):
    page = opened(searched(layered(4, alike=False)))
    panel = open_tab(page, "Bisection")
    expect(panel.locator("[data-step]")).to_contain_text(["mismatch", "pass", "crash"])
    panel.get_by_role("slider").fill("1")
    expect(panel.get_by_text("slice_1()")).to_be_visible()
    expect(page.get_by_label("Deselect the module layers.1")).to_be_visible()

    panel.get_by_role("button", name="Play").click()
    expect(panel.get_by_text("slice_3()")).to_be_visible()
    expect(panel.get_by_role("button", name="Play")).to_be_visible()
    diff = open_tab(page, "Passes").get_by_role("grid", name="Diff")
    expect(diff.get_by_role("row", selected=True)).to_contain_text("+addmm_2")


@pytest.mark.slow
def test_a_huge_report_keeps_a_small_page_and_scrolls_to_its_end(opened):
    page = opened(layered(10_000, alike=False))
    page.get_by_role("button", name="Expand all").click()
    page.get_by_role("treegrid", name="Modules").press("End")
    expect(page.locator("[data-path='layers.9999']")).to_be_in_viewport()
    page.get_by_label("Deselect the module").click()

    diff = open_tab(page, "Passes").get_by_role("grid", name="Diff")
    diff.press("End")
    expect(diff.get_by_text("tanh_9999").first).to_be_in_viewport()
    assert int(diff.get_attribute("aria-rowcount")) > 50_000
    assert page.locator(".app *").count() < 1_500


def test_markup_in_a_report_stays_text_in_every_view(opened):
    page = opened(worded(HOSTILE))
    for handle in page.locator("button.handle").all():
        handle.click()
    expect(page.get_by_role("status").first).to_contain_text(HOSTILE)
    for tab in TABS:
        expect(open_tab(page, tab).locator("> div:visible")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_nothing_is_cut_off_at_700_pixels(opened, page):
    page.set_viewport_size({"width": 700, "height": 900})
    opened(worded("encoder.layers.11.attention.output"))
    overflow = "app => app.scrollWidth - app.clientWidth"
    for tab in TABS:
        expect(open_tab(page, tab).locator(".waiting:visible")).to_have_count(0)
        assert page.locator(".app").evaluate(overflow) == 0, tab


@pytest.mark.slow
def test_the_accessibility_scan_passes_and_would_notice_faint_text(opened):
    page = opened(worded("fault"))
    expect(page.locator(".module-detail .excerpt")).to_be_visible()
    assert serious_findings(page) == []
    page.locator(".app").evaluate("app => app.style.setProperty('--ink', '#999')")
    assert any("toned" in finding for finding in serious_findings(page))


def test_a_reproducer_downloads_as_it_is(opened):
    report = worded(HOSTILE)
    page = opened(report)
    page.get_by_role("button", name="Reproducer").click()
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    assert started.value.path().read_text("utf-8") == report.culprits[0].reproducer()


@pytest.mark.slow
def test_a_limit_turns_the_card_amber_and_its_module_and_line_select(opened):
    page = opened(limited())
    expect(page.locator(".verdict")).to_have_attribute("data-tone", "caution")
    expect(page.locator(".headline")).to_have_text(re.compile("^!.*but has 2 limits$"))
    padding, opset = page.locator(".limit").all()
    expect(padding).to_contain_text("wrong results seq must be a multiple of 4")
    expect(padding).to_contain_text("At seq = 9 the output differs by 0.5.")
    expect(padding.locator("[data-marked]")).to_contain_text("if x.shape[1] % 4:")
    expect(opset).to_have_text("unchecked Opset 13 was not reached")
    expect(page.get_by_role("button", name="run again")).to_have_count(0)

    padding.get_by_role("button", name="layers.1 (Layer1)").click()
    selected = page.get_by_role("row", selected=True)
    expect(selected).to_have_attribute("data-path", "layers.1")
    expect(page.locator(".module-detail [data-marked]")).to_contain_text("% 4")
    expect(page.get_by_label("Deselect the line")).to_have_count(0)
    padding.get_by_role("button", name="stack.py:6").click()
    expect(page.get_by_label("Deselect the line line 6")).to_be_visible()


@pytest.mark.slow
def test_a_module_that_causes_a_limit_is_marked_and_never_folded_away(opened):
    limit = replace(limited().limits[0], module="layers.4")
    page = opened(replace(layered(12), limits=[limit]))
    expect(page.locator("[data-limited]")).to_have_attribute("data-path", "layers.4")
    expect(page.locator("[data-limited] .badge")).to_have_text("limit")
    assert paths(page) == ["", "layers", "layers.0", "layers.4", "layers.5"]


@pytest.mark.slow
def test_a_healthy_card_is_green_and_has_its_sizes_and_its_script(opened):
    page = opened(replace(limited(), limits=[], setup="register(Cache)"))
    card = page.locator(".verdict")
    expect(card).to_have_attribute("data-tone", "good")
    expect(card).to_contain_text("Checked for batch 1 to 3, seq 4 to 512 (4 sizes).")
    expect(card.locator(".handle")).to_have_text(
        ["Export script", "Inputs", "Sizes checked"]
    )
    card.get_by_role("button", name="Sizes checked").click()
    expect(card.get_by_role("row", name="seq")).to_contain_text("4, 8, 16, 512")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    card.get_by_role("button", name="Export script").click()
    card.get_by_role("button", name="Copy").click()
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == SCRIPT


@pytest.mark.slow
def test_a_released_report_keeps_its_snippets(opened):
    page = opened(load_report(REPOSITORY / "tests/reports/saved_every_field.json"))
    page.get_by_role("button", name="Your own export needs this first").click()
    expect(page.locator(".particulars pre")).to_have_text("register(Cache)")
    page.get_by_role("button", name="dynamic_shapes").click()
    expect(page.locator(".particulars pre").first).to_contain_text("Dim.DYNAMIC")
    expect(page.get_by_role("button", name="Export script")).to_have_count(0)


@pytest.mark.slow
def test_limits_past_the_first_few_are_a_click_away(opened):
    report = limited()
    page = opened(replace(report, limits=report.limits * 3))
    expect(page.locator(".limit")).to_have_count(3)
    page.get_by_role("button", name="Show 3 more limits").click()
    expect(page.locator(".limit")).to_have_count(6)


def test_controls_that_need_a_kernel_are_absent(opened):
    page = opened(worded("fault"))
    expect(page.locator(".module-detail")).to_contain_text("def forward")
    expect(
        page.get_by_role("button", name=re.compile("^(Run|Export(?! script))"))
    ).to_have_count(0)
    expect(page.get_by_role("combobox", name="Exporter")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize("tab", TABS)
def test_an_empty_tab_says_why(opened, tab):
    expect(open_tab(opened(Report()), tab).locator(".empty:visible")).to_contain_text(
        "No "
    )


def test_a_bug_in_one_tab_is_reported_and_the_other_tabs_work(opened, monkeypatch):
    def broken(_: PassLog):
        raise ZeroDivisionError("planted")

    monkeypatch.setattr(parts, "passes_data", broken)
    page = opened(layered(2))
    alert = open_tab(page, "Passes").get_by_role("alert")
    expect(alert).to_contain_text("no fault of the model")
    expect(alert).to_contain_text("ZeroDivisionError: planted")
    expect(page.get_by_role("alert")).to_have_count(1)
    expect(open_tab(page, "Graph").get_by_role("listbox")).to_be_visible()
    expect(open_tab(page, "Modules").locator("[data-path='layers']")).to_be_visible()


def test_without_scripts_the_file_shows_the_snapshot(browser, tmp_path):
    layered(12).to_html(tmp_path / "report.html")
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        assert "0–11 ×12" in page.get_by_role("table").inner_text()


def test_a_search_with_fewer_and_taller_steps_can_follow_another(opened):
    report = searched(layered(3))
    (long,) = report.bisections
    wordy = replace(long.steps[0], summary="a long summary " * 12)
    page = opened(replace(report, bisections=[replace(long, steps=(wordy,)), long]))
    panel = open_tab(page, "Bisection")
    expect(panel.locator("[data-step]")).to_have_count(4)
    panel.get_by_label("Search").select_option("0")
    expect(panel.locator("[data-step]")).to_have_count(1)
