import pytest

from tests.browser.hosts import PATIENCE_MS, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """An offline page. A request, a dialog or an error in it fails the test."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 900})
    context.set_default_timeout(PATIENCE_MS)
    opened = context.new_page()
    trouble = []
    opened.on("pageerror", lambda error: trouble.append(error.stack))
    opened.on("dialog", lambda dialog: (trouble.append("dialog"), dialog.dismiss()))
    opened.on("console", lambda m: m.type == "error" and trouble.append(m.text))
    opened.on("request", lambda r: r.url.startswith("http") and trouble.append(r.url))
    yield opened
    context.close()
    assert trouble == []


@pytest.fixture
def opened(page, tmp_path):
    """Opens a report's HTML file in ``page``."""

    def open_report(report):
        report.to_html(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        page.get_by_role("tab", name="Modules").wait_for()
        return page

    return open_report
