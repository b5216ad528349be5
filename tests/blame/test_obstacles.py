"""A search that stops says why in the verdict."""

import logging

import pytest
from torch import nn

import fxwidgets
from fxwidgets.blame import locating, module_search, rounds
from tests import export_cases as cases


def explore(*parts, **options):
    model, inputs = cases.seeded(lambda: nn.Sequential(*(part() for part in parts)))()
    # At this verbosity no warning is kept as a diagnostic.
    quiet = {"progress": False, "decompose": False, "verbosity": logging.CRITICAL}
    return fxwidgets.explore(model, inputs, **quiet, **options)


def broken(*args):
    raise ZeroDivisionError("planted")


def test_a_bug_in_the_search_is_stated_where_the_culprit_would_be(monkeypatch):
    monkeypatch.setattr(locating, "by_evidence", broken)

    report = explore(cases.PeakLimiter)

    assert (report.outcome, report.culprits) == ("export_failed", [])
    assert "No culprit was found. fxwidgets failed" in str(report)
    assert "planted" in report.notes[-1]


def test_a_bug_in_the_search_loses_no_culprit(monkeypatch):
    monkeypatch.setattr(rounds, "_further_findings", broken)

    report = explore(cases.PeakLimiter)

    assert report.culprits[0].reproducer()
    assert report.bisections[0].finished
    assert report.rest_exports is None
    assert report.notes[-1].startswith("The search is incomplete. fxwidgets failed")


def test_a_search_that_finds_nothing_says_so(monkeypatch):
    monkeypatch.setattr(rounds, "_locate", lambda *args: [])

    assert explore(cases.PeakLimiter).notes[-1].startswith("No culprit was found.")


@pytest.mark.parametrize("fault", [cases.PeakLimiter, cases.FadeIn])
def test_the_memory_budget_is_named(fault):
    report = explore(fault, nn.Tanh, memory_budget=100)

    assert any("memory_budget=100" in note for note in report.notes)


def test_the_limit_on_exports_is_named(monkeypatch):
    monkeypatch.setattr(module_search, "MAX_EXPORTS", 0)

    report = explore(cases.FadeIn, nn.Tanh)

    assert report.outcome == "mismatch"
    assert any("limit of 0 exports" in note for note in report.notes)


def test_a_complete_search_adds_no_note():
    assert explore(cases.PeakLimiter, nn.Tanh).notes == ()
