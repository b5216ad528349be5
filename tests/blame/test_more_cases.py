import pytest

from tests.exploring import explore, fingerprint, is_marked
from tests.more_cases import CASES


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_culprit_is_found_with_its_kind_and_line(case):
    model, inputs = case.build()
    before = fingerprint(model)

    report = explore(model, inputs, **case.options)

    assert report.outcome == case.outcome
    assert {
        culprit.module: culprit.kind for culprit in report.culprits
    } == case.culprits
    assert all(map(is_marked, report.culprits))
    assert fingerprint(model) == before
