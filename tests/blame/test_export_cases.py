import pytest

from tests.exploring import explore, fingerprint, is_marked
from tests.export_cases import CASES

SLOW = {
    "fully_masked_attention",
    "healthy_lstm_weight_norm",
    "healthy_tied_transformer",
    "no_runtime_kernel",
    "scatter_mean",
}


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=pytest.mark.slow) if c.name in SLOW else c for c in CASES],
    ids=lambda case: case.name,
)
def test_the_outcome_modules_line_and_operator_are_the_known_ones(case):
    model, inputs = case.build()
    before = fingerprint(model)

    report = explore(model, inputs, exporter=case.exporter)

    assert report.outcome == case.outcome
    assert tuple(culprit.module for culprit in report.culprits) == case.culprits
    assert all(map(is_marked, report.culprits))
    aten = [c.op for c in report.culprits if c.op and c.op.startswith("aten.")]
    assert aten == ([case.op] if case.op else [])
    assert report.rest_exports is (True if case.culprits else None)
    assert all(c.advice and c.reproducer() for c in report.culprits)
    assert fingerprint(model) == before
