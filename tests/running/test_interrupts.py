import pytest
import torch
from torch import nn

from fxwidgets import ExportExplorer
from tests.export_cases import Net, seeded
from tests.interrupting import by_raising, by_sigint, interrupted_runs


@pytest.mark.parametrize("interrupt", [by_sigint, by_raising])
def test_an_interrupt_at_any_moment_leaves_no_trace(interrupt):
    runs = list(interrupted_runs(10, interrupt))

    assert sum(was_interrupted for was_interrupted, _ in runs) >= 5
    assert [changed for _, changed in runs if changed] == []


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
