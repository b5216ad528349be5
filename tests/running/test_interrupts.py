import cProfile
import signal
import sys

import pytest
import torch
from torch import nn
from torch._library import simple_registry
from torch.utils.weak import WeakIdKeyDictionary

from fxwidgets import ExportExplorer
from fxwidgets.tracing.state import ModelState
from tests.exploring import explore, fingerprint
from tests.export_cases import Net, NoisyNorm, seeded
from tests.interrupting import (
    by_sigint,
    by_two_sigints,
    interrupted_runs,
    receiving_sigint,
)


def test_an_interrupt_at_any_moment_leaves_no_trace():
    runs = list(interrupted_runs(6))

    assert {way for way, landed, _ in runs if landed} == {by_sigint, by_two_sigints}
    assert [changed for _, _, changed in runs if changed] == []


@pytest.mark.parametrize("disguised", [False, True])
def test_an_interrupted_explorer_keeps_what_it_found_and_runs_again(disguised):
    armed = [True]

    class Stops(nn.Module):
        def forward(self, x):
            if torch.compiler.is_exporting() and armed:
                try:
                    raise KeyboardInterrupt
                finally:
                    assert not disguised
            return x

    explorer = ExportExplorer(*seeded(lambda: Net(Stops()))(), decompose=False)

    with pytest.raises(KeyboardInterrupt):
        explorer.run()

    assert explorer.report.outcome == "interrupted"
    assert explorer.report.culprits == []
    assert explorer.report.modules["head"].calls
    armed.clear()
    assert explorer.run().outcome == "ok"


def test_an_interrupt_lets_an_import_end(tmp_path, monkeypatch):
    source = "import signal\nsignal.raise_signal(signal.SIGINT)\nis_whole = bool(1)\n"
    (tmp_path / "slow_to_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    def imports(x):
        import slow_to_import  # noqa: F401

        return x + 1

    with receiving_sigint(), pytest.raises(KeyboardInterrupt):
        explore(imports, torch.ones(2))

    assert sys.modules.pop("slow_to_import").is_whole


def test_an_interrupt_is_not_lost_in_a_weak_containers_callback():
    reached = []

    def drops_a_key(x):
        key = x.clone()
        weak = WeakIdKeyDictionary({key: 1})
        signal.getsignal(signal.SIGINT)(signal.SIGINT, None)  # As if inside torch.
        del key
        reached.append(x.dim() + len(weak))
        return x

    with receiving_sigint(), pytest.raises(KeyboardInterrupt):
        explore(drops_a_key, torch.ones(2))

    assert reached == []


def test_a_second_interrupt_stays_out_of_code_that_would_abort(monkeypatch):
    """Autograd asks a fake weight for its device from a ``noexcept`` constructor."""
    find, sent = simple_registry.singleton.find, []

    def interrupted_find(name):
        frame = sys._getframe(1)
        asker = frame.f_back.f_back.f_code.co_name
        if not sent and asker == "native_batch_norm_decomposition":
            sent.append(name)
            by_two_sigints(None, frame)
        return find(name)

    monkeypatch.setattr(simple_registry.singleton, "find", interrupted_find)
    model, inputs = seeded(lambda: Net(NoisyNorm()), training=True)()
    before = fingerprint(model)

    with receiving_sigint(), pytest.raises(KeyboardInterrupt):
        explore(model, inputs)

    assert fingerprint(model) == before


def test_an_interrupt_lets_the_model_be_put_back(monkeypatch):
    model, inputs = seeded(lambda: Net(NoisyNorm()), training=True)()
    before = fingerprint(model)
    restore = ModelState.restore

    def interrupted_restore(state):
        signal.raise_signal(signal.SIGINT)
        restore(state)

    monkeypatch.setattr(ModelState, "restore", interrupted_restore)

    with receiving_sigint(), pytest.raises(KeyboardInterrupt):
        explore(model, inputs)

    assert fingerprint(model) == before


def test_an_interrupt_leaves_a_profiler_in_place():
    def stops(x):
        signal.raise_signal(signal.SIGINT)
        return x + 1

    with receiving_sigint(), cProfile.Profile():
        profiler = sys.getprofile()
        with pytest.raises(KeyboardInterrupt):
            explore(stops, torch.ones(2))
        assert sys.getprofile() is profiler
