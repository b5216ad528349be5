"""Keeping a live view from slowing the run that it shows."""

import time
from collections.abc import Callable

SHARE = 0.05
"""The fraction of the run's time that may be spent on updating the view."""
BURST = 0.25
"""Seconds of updating that can be saved up."""
MIN_COST = 0.005
"""The minimum seconds charged for an update, since it costs the browser time too."""


class Pacer:
    """Runs an action as often as its share of the time allows.

    No timer can catch up later, since a run has no threads. A fixed interval would
    drop the last event of a burst, which is the one that stays on the screen during
    the long step that follows, so unused time is saved up for bursts.
    """

    def __init__(
        self, action: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._action = action
        self._clock = clock
        self._credit = BURST
        self._checked = clock()

    def __call__(self) -> None:
        now = self._clock()
        self._credit = min(BURST, self._credit + (now - self._checked) * SHARE)
        self._checked = now
        if self._credit > 0:
            self._action()
            # One slow update must not freeze the view for the rest of the run.
            cost = max(MIN_COST, self._clock() - now)
            self._credit = max(-BURST / 2, self._credit - cost)
