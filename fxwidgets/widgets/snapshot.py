"""The static output below a widget, which is what a saved notebook keeps of it."""

import logging
import uuid
from collections.abc import Callable

from IPython.display import display, update_display

from fxwidgets.widgets import assets
from fxwidgets.widgets.data.encoding import Json, packed

_logger = logging.getLogger("fxwidgets")


class SnapshotOutput:
    """An output that can be replaced after its cell has ended.

    A reopened notebook ignores other MIME types in the output of a widget, so this is
    a separate one.

    Attributes:
        name: A class that the HTML of every revision has.
        is_displayed: A widget in a container has no output of its own.
    """

    def __init__(self) -> None:
        self.name = f"fxwidgets-{uuid.uuid4().hex}"
        self.is_displayed = False
        self._revisions = 0
        self._bundle: dict[str, str] = {}

    @property
    def _revision(self) -> str:
        return f"{self.name}-{self._revisions}"

    def revise(self, text: str, html: Callable[[str], str]) -> None:
        """Replace the content. ``html`` takes the classes of its outermost element."""
        self._revisions += 1
        self._bundle = {"text/plain": text}
        try:
            body = html(f"{self.name} {self._revision}")
            self._bundle["text/html"] = body + assets.style("reopened.css")
        except Exception:
            _logger.exception("The static HTML could not be built")
        if self.is_displayed:
            update_display(self._bundle, raw=True, display_id=self.name)

    def display(self) -> None:
        display(self._bundle, raw=True, display_id=self.name)
        self.is_displayed = True

    def for_browser(self) -> Json:
        """What ``snapshot.js`` needs: a reloaded page ignores ``update_display``."""
        return {"revision": self._revision, "bundle": packed(self._bundle)}
