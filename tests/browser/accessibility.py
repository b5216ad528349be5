"""Scanning a page with axe-core."""

from playwright.sync_api import Page

from tests.browser.hosts import REPOSITORY

_AXE = REPOSITORY / "node_modules" / "axe-core" / "axe.min.js"
_WIDGETS = "#view, .jp-OutputArea [data-lm-suppress-shortcuts]"


def serious_findings(page: Page) -> list[str]:
    """What axe rates serious or critical in the widgets, a line for each element."""
    assert _AXE.exists(), "The accessibility scan needs axe-core. Run `npm ci`."
    if page.evaluate("typeof axe") == "undefined":
        page.evaluate(_AXE.read_text(encoding="utf-8"))
    result = page.evaluate(
        "where => axe.run(where, {resultTypes: ['violations']})", _WIDGETS
    )
    assert result["passes"], "axe found nothing to scan"
    return [
        f"{rule['id']}: {node['html'][:120]} {node['failureSummary']}"
        for rule in result["violations"]
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"]
    ]
