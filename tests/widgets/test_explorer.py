"""The widgets as Python objects, with no browser."""

import pytest
import torch
import traitlets
from IPython.core.formatters import DisplayFormatter

from fxwidgets import BisectionView, ExportExplorer, GraphView, ModuleView, PassView
from fxwidgets.widgets import explorer as explorer_module
from tests.browser.scenes import case, padding
from tests.widgets.reports import layered, worded


class Counting(torch.nn.Module):
    calls = 0

    def forward(self, x):
        Counting.calls += 1
        return x.relu()


def test_the_model_first_runs_when_the_report_is_read_and_only_then():
    start = Counting.calls
    explorer = ExportExplorer(Counting(), torch.ones(2), decompose=False)
    assert "has not run yet" in str(explorer)
    assert Counting.calls == start
    report = explorer.report
    calls = Counting.calls
    assert str(explorer).startswith("✓ Counting exports")
    assert (report.outcome, calls > start) == ("ok", True)
    assert (explorer.report, Counting.calls) == (report, calls)


def test_changed_options_stay_changed():
    explorer = ExportExplorer(torch.nn.ReLU(), torch.ones(2), decompose=False)
    assert explorer.report.compared
    assert not explorer.run(check=False).compared
    assert not explorer.run().compared


def test_a_misspelt_option_raises_at_once():
    with pytest.raises(TypeError, match="exporter"):
        ExportExplorer(torch.nn.ReLU(), torch.ones(2), exportr="fx")


def test_observers_hear_of_the_culprit_and_a_module_exports_alone():
    explorer = ExportExplorer(*case("value_branch"))
    heard = []
    explorer.observe(lambda change: heard.append(change.new), "selected_module")
    assert explorer.export_module("blocks.0").status == "exported alone"
    assert explorer.report.modules["blocks.0"].status == "exported alone"
    assert heard == ["blocks.1.mixer"]
    assert "PeakLimiter" in explorer.to_graphviz().source


def cards_of(explorer, monkeypatch):
    """Each tone that the card has in a run, with the stage at which it appears."""
    monkeypatch.setattr(explorer_module, "Pacer", lambda update: update)
    shown = {}

    def record(change):
        shown.setdefault(change.new["value"]["tone"], explorer._progress["stage"])

    explorer.observe(record, "_verdict")
    explorer.run()
    return shown


def test_a_card_that_ends_amber_is_never_green(monkeypatch):
    explorer = ExportExplorer(*padding(torch.nn.Tanh()), decompose=False)
    assert [*cards_of(explorer, monkeypatch)] == ["neutral", "caution"]


def test_a_healthy_card_turns_green_after_the_probes_and_before_the_end(monkeypatch):
    explorer = ExportExplorer(torch.nn.Tanh(), [torch.ones(2), torch.ones(3)])
    stage = cards_of(explorer, monkeypatch)["good"]
    assert (stage is not None, bool(explorer.report.groups[0].checked)) == (True, True)


def test_a_click_on_a_limit_that_a_later_run_replaced_adds_nothing():
    explorer = ExportExplorer(*padding(torch.nn.Tanh()), decompose=False)
    (limit,) = explorer.report.limits
    explorer._execute("first", ["add inputs", 0, limit.text])
    assert (explorer.report.outcome, len(explorer.report.inputs)) == ("run_failed", 3)
    report = explorer.report
    explorer._execute("second", ["add inputs", 0, limit.text])
    assert explorer.report is report


def test_selecting_a_module_that_is_not_there_suggests_one():
    view = ModuleView(layered(3))
    with pytest.raises(traitlets.TraitError, match=r"did you mean 'layers\.2'"):
        view.selected_module = "layer.2"


@pytest.mark.parametrize("view", [ModuleView, PassView, BisectionView, GraphView])
def test_a_view_of_the_wrong_thing_says_what_it_takes(view):
    with pytest.raises(TypeError, match=r"shows a Report or .*; pass its \.report"):
        view(ModuleView(layered(1)))


@pytest.mark.parametrize(
    "part",
    [
        lambda report: report,
        lambda report: report.modules,
        lambda report: report.passes,
        lambda report: report.passes[0].diff,
        lambda report: report.bisections[0],
        ModuleView,
        PassView,
        BisectionView,
    ],
)
def test_outside_a_notebook_displaying_prints(part, capsys):
    DisplayFormatter().format(part(worded("needle")))
    assert "needle" in capsys.readouterr().out
