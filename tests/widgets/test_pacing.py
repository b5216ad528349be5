from fxwidgets.widgets.pacing import BURST, SHARE, Pacer


class Stopwatch:
    """A clock that only the run and its updates move."""

    def __init__(self, cost):
        self.now, self.updates, self.cost = 0.0, 0, cost
        self.pacer = Pacer(self.update, lambda: self.now)

    def update(self):
        self.updates += 1
        self.now += self.cost

    def event_after(self, seconds):
        self.now += seconds
        self.pacer()


def test_a_flood_of_events_costs_only_its_share_of_the_run():
    watch = Stopwatch(cost=0.02)
    for _ in range(100_000):
        watch.event_after(0.001)
    assert 0 < watch.updates * watch.cost <= SHARE * watch.now + BURST + watch.cost


def test_every_event_of_a_short_burst_is_shown():
    watch = Stopwatch(cost=0.01)
    for _ in range(10):
        watch.event_after(0)
    assert watch.updates == 10


def test_one_slow_update_does_not_freeze_the_view():
    watch = Stopwatch(cost=60)
    watch.event_after(0)
    watch.event_after(0)
    assert watch.updates == 2
