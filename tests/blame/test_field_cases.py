import pytest

from tests import field_cases, reported_cases
from tests.exploring import explore, is_marked

CASES = [*field_cases.CASES, *reported_cases.CASES]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_outcome_modules_and_lines_are_the_known_ones(case):
    report = explore(*case.build(), exporter=case.exporter, **case.options)

    assert report.outcome == case.outcome
    assert {culprit.module for culprit in report.culprits} == {*case.culprits}
    assert all(map(is_marked, report.culprits))
    assert "other" not in [culprit.kind for culprit in report.culprits]
