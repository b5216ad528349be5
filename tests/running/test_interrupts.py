import cProfile
import gc
import signal
import sys
from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._library import simple_registry
from torch.fx.experimental import proxy_tensor
from torch.utils.weak import WeakIdKeyDictionary

from fxwidgets import ExportExplorer
from fxwidgets.eager.state import ModelState
from tests.exploring import explore, fingerprint
from tests.export_cases import Net, NoisyNorm, seeded
from tests.interrupting import (
    by_sigint,
    by_two_sigints,
    interrupted_runs,
    receiving_sigint,
)


@pytest.mark.slow
def test_an_interrupt_at_any_moment_leaves_no_trace():
    runs = list(interrupted_runs(6))

    assert {way for way, landed, _ in runs if landed} == {by_sigint, by_two_sigints}
    assert [changed for _, _, changed in runs if changed] == []


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_interrupted_explorer_keeps_what_it_found_and_runs_again(wrapped):
    armed = [True]

    class Stops(nn.Module):
        def forward(self, x):
            if torch.compiler.is_exporting() and armed:
                try:
                    raise KeyboardInterrupt
                finally:
                    assert not wrapped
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


@pytest.mark.slow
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


@pytest.fixture
def dispatch_keys():
    """Reads both key sets bit for bit, which their ``str`` does not show."""

    def read():
        gc.collect()
        with enable_python_dispatcher():  # As the next export does.
            pass
        return (
            torch._C._dispatch_tls_local_include_set().raw_repr(),
            torch._C._dispatch_tls_local_exclude_set().raw_repr(),
        )

    with torch._C._PreserveDispatchKeyGuard(), no_python_dispatcher():
        yield read  # A failure stays out of other tests.


@pytest.mark.slow
def test_an_interrupt_that_skips_make_fxs_exit_leaves_the_dispatch_keys(
    dispatch_keys, monkeypatch
):
    """Its guard then outlives the enclosing one, and puts back that one's state."""

    class InterruptedStack(ExitStack):
        def __exit__(self, *details):
            if sys._getframe(1).f_code.co_name == "_trace_inner":
                by_two_sigints(None, sys._getframe())
            return super().__exit__(*details)

    monkeypatch.setattr(proxy_tensor, "ExitStack", InterruptedStack)
    before = dispatch_keys()

    with receiving_sigint(), pytest.raises(KeyboardInterrupt):
        explore(*seeded(lambda: Net(None))())

    assert dispatch_keys() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "holder", ["frame", "f_locals", "context", "swallowed", "torch's global"]
)
def test_a_guard_that_an_interrupt_abandons_leaves_the_dispatch_keys(
    holder, dispatch_keys, monkeypatch
):
    monkeypatch.setattr(proxy_tensor, "_held", None, raising=False)
    kept = []

    def abandons_a_guard():
        guard = torch._C._PreserveDispatchKeyGuard()
        with torch._C._AutoDispatchBelowAutograd(), enable_python_dispatcher():
            torch._C._set_meta_in_tls_dispatch_include(True)
            guard.__enter__()  # Whenever it is freed, it puts these keys back.
        if holder == "f_locals":
            assert "guard" in sys._getframe().f_locals
        elif holder == "torch's global":
            proxy_tensor._held = cycle = [guard]
            cycle.append(cycle)
        if holder == "swallowed":
            by_two_sigints(None, sys._getframe())
        raise KeyboardInterrupt

    def model(x):
        try:
            abandons_a_guard()
        except KeyboardInterrupt as error:
            kept.append(error)
            if holder == "context":
                raise KeyboardInterrupt from ValueError()
            if holder != "swallowed":
                raise
        return x

    before = dispatch_keys()

    with receiving_sigint(), pytest.raises(KeyboardInterrupt):
        explore(model, torch.ones(2))

    assert dispatch_keys() == before
    kept.clear()  # A notebook keeps an exception until the next one.
    assert dispatch_keys() == before


@pytest.mark.slow
def test_an_interrupt_leaves_the_callers_own_dispatch_keys(dispatch_keys):
    def stops(x):
        raise KeyboardInterrupt

    with torch.autocast("cpu"), enable_python_dispatcher():
        before = dispatch_keys()
        with pytest.raises(KeyboardInterrupt):
            explore(stops, torch.ones(2))
        assert dispatch_keys() == before
