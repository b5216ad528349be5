"""Noise and delegation in ``to_html``'s file, on reports built from records."""

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import serious_findings
from tests.widgets.deployments import CLIPPED, delegated, noisy
from tests.widgets.reports import HOSTILE


def test_sorting_by_gain_puts_the_culprit_first_and_then_last(opened):
    page = opened(noisy(6))
    rows = page.locator("[data-path]")
    heading = page.get_by_role("button", name="gain", exact=True)
    heading.click()
    expect(rows.first).to_have_attribute("data-path", "layers.2")
    expect(rows.first).to_contain_text("+25.0 dB")
    heading.click()
    expect(rows.last).to_have_attribute("data-path", "layers.2")


def test_the_plot_is_in_call_order_and_a_click_selects_a_layer(opened):
    page = opened(noisy(6))
    layers = page.locator(".noise-plot .layer")
    expect(layers).to_have_count(6)
    layers.nth(4).click()
    expect(page.locator(".module-detail")).to_contain_text("layers.4")


def test_a_culprit_shows_its_outliers_or_what_is_clipped(opened):
    legend = opened(noisy(3)).locator(".value-range .legend")
    expect(legend).to_contain_text("outliers")
    expect(legend).not_to_contain_text("clipped")
    opened(noisy(3, tensor=CLIPPED))
    expect(legend).to_contain_text("clipped")


def test_an_operator_left_behind_has_its_line_and_selects_its_module(opened):
    page = opened(delegated(op=HOSTILE))
    page.get_by_role("button", name="Operators left behind").click()
    table = page.locator(".verdict table")
    expect(table).to_contain_text(HOSTILE)
    expect(table).to_contain_text("stack.py:7")
    expect(page.locator(".verdict img")).to_have_count(0)
    table.get_by_role("button", name="layers.1").click()
    expect(page.locator(".module-detail")).to_contain_text("layers.1")


def test_the_column_and_the_overlay_count_what_was_delegated(opened):
    page = opened(delegated())
    expect(page.locator("[data-path='']")).to_contain_text("9 of 12")
    page.get_by_role("tab", name="Graph").click()
    graph = page.get_by_role("tabpanel")
    expect(graph.locator(".legend")).to_contain_text("delegated to XNNPACK")
    expect(graph.get_by_role("option", name="left behind")).to_have_count(3)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_pass_the_accessibility_scan(opened, page, scheme):
    page.emulate_media(color_scheme=scheme)
    for report in (noisy(6), delegated()):
        assert serious_findings(opened(report)) == []
