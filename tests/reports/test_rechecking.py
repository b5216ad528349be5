"""A fault is fixed, and a limit gone, only if the later run could have found it."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

from fxwidgets import compare_reports, explore, load_report
from fxwidgets.records.limits import Effect
from fxwidgets.records.report import Outcome
from fxwidgets.running.job import prepare
from tests.reports.samples import INPUTS, Limiter, Wave, network, sine_to_cosine
from tests.widgets.reports import limited


class Counts(nn.Module):
    def forward(self, x):
        return x * len(x)


class Drifts(nn.Module):
    def forward(self, x):
        return x + 0.1 if torch.compiler.is_exporting() else x + 0


def run(middle, inputs=INPUTS, **options):
    return explore(network(middle), inputs, progress=False, decompose=False, **options)


@cache
def failing(cls):
    return run(cls())


@cache
def passing():
    return run(Wave())


def settings(**options):
    return prepare(Wave(), INPUTS, options).first_report().settings


def reasons(before, after):
    """For each culprit that is gone, why it is unchecked; ``None`` if it is fixed."""
    comparison = compare_reports(before, after)
    unchecked = [comparison.why_unchecked(culprit) for culprit in comparison.unchecked]
    assert all(reason in str(comparison) for reason in unchecked)
    return [None] * len(comparison.fixed) + unchecked


def test_another_exporter_fixes_nothing():
    later = replace(passing(), exporter="inductor", exporter_title="torch.compile")
    assert reasons(failing(Limiter), later) == [
        "the later run used torch.compile, not torch.export"
    ]


def test_other_exporter_options_fix_nothing():
    strict = replace(
        failing(Limiter), settings=settings(exporter_kwargs={"strict": True})
    )
    assert reasons(strict, passing()) == ["the later run did not have `strict=True`"]
    assert reasons(strict, replace(passing(), settings=strict.settings)) == [None]


def test_names_files_and_translations_are_not_other_options():
    table = {torch.ops.aten.sin.default: lambda x: x}
    neutral = {"f": "a.onnx", "input_names": ["x"], "custom_translation_table": table}
    given = settings(exporter="onnx", exporter_kwargs=neutral | {"opset_version": 20})
    assert given.exporter_kwargs == {"opset_version": "20"}


def test_options_read_the_same_in_every_process_and_hold_no_values():
    def exporter(module, args, **options): ...

    given = {"hook": exporter, "state": object(), "scale": torch.ones(2), "b": {2, 1}}
    assert settings(exporter=exporter, exporter_kwargs=given).exporter_kwargs == {
        "hook": "exporter",
        "state": "<object object>",
        "scale": "f32[2]",
        "b": "{1, 2}",
    }


def test_leaving_a_pass_out_does_not_fix_it_but_mending_it_does():
    def mended(graph_module): ...

    mended.__name__ = "sine_to_cosine"
    before = run(Wave(), passes=[sine_to_cosine])
    assert reasons(before, passing()) == [
        "the later run did not run the pass `sine_to_cosine`"
    ]
    assert reasons(before, run(Wave(), passes=[mended])) == [None]


def test_fewer_sizes_fix_nothing_but_more_in_another_order_do():
    assert reasons(failing(Counts), run(Counts(), INPUTS[:1])) == [
        "the later run had no input set like `(input: f32[3, 4])`"
    ]
    more = [torch.ones(5, 4), *reversed(INPUTS)]
    assert reasons(failing(Counts), run(Wave(), more)) == [None]


def test_an_axis_that_is_no_longer_declared_fixes_nothing():
    before = run(Counts(), INPUTS[:1], dynamic_shapes=({0: Dim("batch")},))
    assert reasons(before, run(Counts(), INPUTS[:1])) == [
        "the later run fixed an axis that was dynamic"
    ]


def test_a_narrower_declared_range_fixes_nothing():
    wide, narrow = (settings(dynamic_shapes=({0: Dim("n", max=m)},)) for m in (64, 8))
    before = replace(failing(Counts), settings=wide)
    assert reasons(before, replace(passing(), settings=narrow)) == [
        "the later run had other `dynamic_shapes`"
    ]
    assert reasons(before, replace(passing(), settings=wide)) == [None]


@pytest.mark.slow
def test_a_looser_tolerance_fixes_nothing_unless_the_error_is_gone():
    assert reasons(failing(Drifts), run(Drifts(), atol=10.0)) == [
        "the later run compared `output` with a looser tolerance"
    ]
    assert reasons(failing(Drifts), run(Wave(), atol=10.0)) == [None]


def test_a_search_that_stopped_at_another_fault_fixes_nothing():
    other = failing(Counts)
    assert reasons(failing(Limiter), other) == [None]
    assert reasons(failing(Limiter), replace(other, rest_exports=None)) == [
        "the later run stopped at another fault"
    ]


def test_a_report_that_records_no_options_is_compared_on_a_stated_assumption():
    assert load_report(Path(__file__).with_name("saved_report.json")).settings is None
    released = replace(failing(Limiter), settings=None)
    assert reasons(released, passing()) == [None]
    assert "Assumed:\n  Both runs had" in str(compare_reports(released, passing()))
    assert "Assumed" not in str(compare_reports(failing(Limiter), passing()))

    strict = replace(passing(), settings=settings(exporter_kwargs={"strict": True}))
    (reason,) = reasons(released, strict)
    assert "`strict`, which the older report does not record" in reason


def with_limits(*limits):
    return replace(passing(), limits=[*limits])


PADDING, OPSET = limited().limits


def test_limits_are_new_gone_or_remaining():
    comparison = compare_reports(with_limits(PADDING), with_limits(OPSET))
    assert (comparison.gone_limits, comparison.new_limits) == ([PADDING], [OPSET])
    assert comparison.findings() == [
        (
            "Limits gone",
            ["`seq` must be a multiple of 4 (wrong results, layers.1, stack.py:6)"],
        ),
        ("New limits", ["Opset 13 was not reached (unchecked)"]),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"line": 7},
        {"text": "`dim` must be a multiple of 4"},
        {"effect": Effect.REFUSED},
    ],
)
def test_a_limit_that_moved_or_is_worded_otherwise_remains(change):
    later = replace(PADDING, **change)
    comparison = compare_reports(with_limits(PADDING), with_limits(later))
    assert comparison.remaining_limits == [later]
    assert comparison.gone_limits == comparison.new_limits == []


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (lambda: failing(Limiter), "failed"),
        (lambda: replace(passing(), outcome=Outcome.INTERRUPTED), "did not finish"),
        (lambda: replace(passing(), exporter="onnx"), "used"),
        (lambda: replace(passing(), settings=None), "did not look for limits"),
        (lambda: run(Wave(), probe=False), "did not probe"),
        (lambda: run(Wave(), check=False), "did not compare"),
        (lambda: run(Wave(), INPUTS[:1]), "had no input set"),
    ],
)
def test_a_limit_is_not_gone_if_the_later_run_could_not_have_found_it(later, reason):
    comparison = compare_reports(with_limits(PADDING), later())
    assert (comparison.gone_limits, comparison.unchecked_limits) == ([], [PADDING])
    assert reason in comparison.why_unchecked(PADDING)


def test_a_limit_that_the_earlier_run_could_not_have_found_may_not_be_new():
    comparison = compare_reports(replace(passing(), settings=None), with_limits(OPSET))
    assert "may be older, since the earlier run is from a release" in str(comparison)
