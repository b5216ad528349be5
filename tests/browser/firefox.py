"""A stock Firefox. Playwright drives only its own build, so this uses Marionette."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from marionette_driver import By, Wait, errors
from marionette_driver.marionette import Marionette, WebElement

from tests.browser.hosts import RUN_PATIENCE_MS

_WIDGET = "[data-lm-suppress-shortcuts][class^='live-fxwidgets']"
_REDRAWN = (errors.NoSuchElementException, errors.StaleElementException)


@contextmanager
def firefox(home: Path) -> Iterator[Marionette]:
    """The Firefox on PATH, with its profile and its log under ``home``."""
    found = shutil.which("firefox-esr") or shutil.which("firefox")
    if found is None:
        raise RuntimeError("Install Firefox and put it on PATH.")
    log = str(home / "firefox.log")
    browser = Marionette(
        bin=found, port=0, headless=True, workspace=str(home), gecko_log=log
    )
    try:
        browser.start_session()
        browser.set_window_rect(width=1400, height=1400)
        yield browser
    finally:
        browser.cleanup()


def until(browser: Marionette, condition: Callable[[], object], what: str):
    """Wait for ``condition`` to give something true, and return that."""
    wait = Wait(browser, RUN_PATIENCE_MS / 1000, ignored_exceptions=_REDRAWN)
    return wait.until(lambda _: condition(), message=what)


@dataclass(frozen=True)
class Widget:
    """The first widget on the page."""

    browser: Marionette

    def find(self, selector: str, text: str = "") -> WebElement:
        """Wait for a visible element that has ``text`` in it."""

        def first() -> WebElement | None:
            root = self.browser.find_element(By.CSS_SELECTOR, _WIDGET).shadow_root
            for each in root.find_elements(By.CSS_SELECTOR, selector):
                if text in each.get_property("textContent") and each.rect["width"]:
                    return each
            return None

        return until(self.browser, first, f"{selector} with {text!r}")

    def click(self, selector: str, text: str = "") -> None:
        self.find(selector, text).click()
