"""An explorer that repairs, as a Python object with no browser."""

import logging
from dataclasses import replace

import pytest
import torch

from fxwidgets import ExportExplorer
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics
from fxwidgets.records.events import Found
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.report import Outcome
from fxwidgets.reports.repairs import is_worth_repairing
from fxwidgets.widgets import explorer as explorer_module
from tests.browser.scenes import Limiter, Logging, PadsToFour, chain
from tests.widgets import repairs
from tests.widgets.reports import layered


def explorer_of(*layers):
    return ExportExplorer(*chain(torch.nn.Tanhshrink(), *layers), decompose=False)


def card(explorer):
    return explorer._verdict["value"]


def click(explorer, *command):
    explorer._execute("id", [*command])
    return explorer._progress["error"]


@pytest.fixture
def scripted(monkeypatch):
    """Makes a repair end with a given report, and lists the reports it started from."""

    def script(result):
        starts = []

        def run_repair(job, listen, shown):
            starts.append((shown, len(job.input_sets)))
            return result

        monkeypatch.setattr(explorer_module, "run_repair", run_repair)
        return starts

    return script


def test_only_a_fault_of_the_export_is_worth_repairing():
    healthy = layered(1)
    worth = {o for o in Outcome if is_worth_repairing(replace(healthy, outcome=o))}
    assert worth == {"export_failed", "run_failed", "mismatch"}
    for effect in Effect:
        limited = replace(healthy, limits=[Limit(text="", effect=effect)])
        assert is_worth_repairing(limited) == (effect == "wrong")
    for rule in ("decomposition-failed", "training-mode"):
        found = Diagnostics((Diagnostic(rule, logging.WARNING, ""),))
        noted = replace(healthy, diagnostics=found)
        assert is_worth_repairing(noted) == (rule == "decomposition-failed")


def test_a_repair_streams_is_green_only_at_its_end_and_leaves_the_model(monkeypatch):
    monkeypatch.setattr(explorer_module, "Pacer", lambda update: update)
    explorer = explorer_of(Limiter())
    assert explorer.report.outcome == "export_failed"
    assert (explorer._progress["repairable"], explorer.selected_module) == (True, "1")
    cards = []
    explorer.observe(lambda change: cards.append(change.new["value"]), "_verdict")

    report = explorer.repair()
    assert (report.outcome, len(report.fixes)) == ("ok", 1)
    assert (explorer.report, explorer.selected_module) == (report, None)
    *during, last = cards
    assert ({each["tone"] for each in during}, last["tone"]) == ({"neutral"}, "good")
    assert any(c["repair"]["tried"] and not c["repair"]["fixes"] for c in during)
    assert str(explorer).startswith("✓ With 1 fix, Sequential exports")

    again = explorer.run()
    assert (again.outcome, again.fixes, again.attempts) == ("export_failed", [], ())
    assert (card(explorer)["repair"], explorer._progress["fixes"]) == (None, 0)


def test_a_repair_that_found_nothing_is_not_offered_until_the_next_run():
    explorer = explorer_of(Logging())
    assert explorer.repair().fixes == []
    assert card(explorer)["repair"]["notice"][0] == "No fix was found."
    assert not explorer._progress["repairable"]
    explorer.run()
    assert explorer._progress["repairable"]


def test_an_interrupted_repair_keeps_its_attempts_and_starts_afresh(monkeypatch):
    starts = []

    def interrupted(job, listen, shown):
        starts.append(shown)
        listen(Found({"attempts": (repairs.REJECTED,)}))
        assert "Trying to fix Sequential" in str(explorer)
        assert "saved before the run ended" in explorer._as_html("name")
        raise KeyboardInterrupt

    monkeypatch.setattr(explorer_module, "run_repair", interrupted)
    explorer = explorer_of(Limiter())
    unfixed = explorer.report
    for _ in range(2):
        assert click(explorer, "repair").startswith("Interrupted.")
        assert explorer.report.attempts == (repairs.REJECTED,)
        assert (card(explorer)["tone"], explorer._progress["repairable"]) == (
            "bad",
            True,
        )
    assert starts == [unfixed, unfixed]


def test_switching_between_the_two_verdicts_runs_nothing(scripted):
    starts = scripted(repairs.repaired())
    explorer = explorer_of(Limiter())
    unfixed, repaired = explorer.report, explorer.repair()
    for wanted, report in [(False, unfixed), (False, unfixed), (True, repaired)]:
        assert click(explorer, "show fixes", wanted) == ""
        assert explorer.report is report
        assert explorer.selected_module == (None if wanted else "1")
        assert (explorer._progress["fixes"], explorer._progress["repairable"]) == (
            3,
            False,
        )
    assert starts == [(unfixed, 2)]

    explorer.run()
    assert "A later run has replaced those fixes" in click(explorer, "show fixes", True)


def test_after_a_repair_alone_the_unfixed_verdict_is_found_on_demand(scripted):
    starts = scripted(repairs.repaired())
    explorer = explorer_of(Limiter())
    repaired = explorer.repair()
    click(explorer, "show fixes", False)
    assert (explorer.report.outcome, starts) == ("export_failed", [(None, 2)])
    click(explorer, "show fixes", True)
    assert explorer.report is repaired


def test_a_repair_with_other_options_does_not_start_from_the_old_verdict(scripted):
    starts = scripted(repairs.repaired())
    explorer = explorer_of(Limiter())
    explorer.run()
    explorer.repair(probe=False)
    assert starts == [(None, 2)]
    assert not explorer.run().settings.probe


def test_a_module_is_not_exported_alone_under_a_verdict_with_fixes(scripted):
    scripted(repairs.repaired())
    explorer = explorer_of(Limiter())
    explorer.repair()
    with pytest.raises(RuntimeError, match=r"without them\. Call run\(\) first"):
        explorer.export_module("layers.0")
    assert "without them" in click(explorer, "export", None)
    click(explorer, "show fixes", False)
    assert explorer.export_module("0").status == "exported alone"


def test_adding_the_inputs_of_a_repaired_models_limit_repairs_again(scripted):
    limit = Limit(
        text="`seq` must be even", effect=Effect.REFUSED, inputs=torch.ones(2, 9)
    )
    starts = scripted(replace(repairs.repaired(), limits=[limit]))
    explorer = explorer_of(Limiter(), PadsToFour())
    explorer.repair()
    assert click(explorer, "add inputs", 0, limit.text) == ""
    assert starts == [(None, 2), (None, 3)]
