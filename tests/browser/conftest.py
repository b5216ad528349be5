import pytest
from playwright.sync_api import expect

from tests.browser.hosts import PATIENCE_MS, chromium, jupyter
from tests.browser.scenes import IMPORTS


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


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with jupyter(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


@pytest.fixture(scope="module")
def shared_notebook(browser, server):
    with browser.new_context(viewport={"width": 1400, "height": 1400}) as context:
        context.set_default_timeout(PATIENCE_MS)
        notebook = server.create(context.new_page(), "shared.ipynb")
        notebook.run(IMPORTS)
        yield notebook


@pytest.fixture
def notebook(shared_notebook):
    """A notebook with no cells, whose kernel the tests of one file share."""
    shared_notebook.clear()
    yield shared_notebook
    expect(shared_notebook.page.get_by_text("fxwidgets failed to")).to_have_count(0)
