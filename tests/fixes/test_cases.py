"""The known faulty cases, repaired and then exported by their scripts alone."""

import pytest
import torch

from tests import export_cases, field_cases
from tests.fixes.repairing import assert_agree, repair, scripted

CASES = [c for c in (*export_cases.CASES, *field_cases.CASES) if c.outcome != "ok"]
# Each of these has no rewrite that keeps its meaning, or none that a rule knows.
LEFT = {
    *("numpy_escape", "python_counter", "idle_squeeze", "cond_ranks_differ"),
    *("dynamic_quantised", "scripted_child", "packed_lstm", "pack_without_unpack"),
    *("encoder_padding_mask", "sparse_buffer", "jagged_tensor"),
    "inductor_overlapping_shift",
}


def new_inputs(case):
    """Other values and sizes. One case takes only lengths that 4 divides."""
    torch.manual_seed(5)
    for size in (4, 8), (5, 12), (2, 16):
        for scale in 1, -3, 0.01:
            x = torch.randn(*size, 8) * scale
            yield x if case.name != "shared_module" or scale != 0.01 else x * 0


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_is_repaired_rightly_or_not_at_all(case):
    model, sets = case.build()

    report = repair(model, sets, exporter=case.exporter, **getattr(case, "options", {}))

    if case.name in LEFT:
        assert (report.outcome, report.fixes) == (case.outcome, [])
        assert report.attempts
        return
    assert report.outcome == "ok", report
    removed = {culprit.module for fix in report.fixes for culprit in fix.culprits}
    assert removed == {*case.culprits}
    assert all(fix.is_complete for fix in report.fixes), report
    with scripted(report, model, *sets[0][0]) as program:
        for x in new_inputs(case):
            assert_agree(program, case.build()[0], x)


def test_most_of_the_cases_are_repaired():
    assert {case.name for case in CASES} >= LEFT
    assert (len(CASES), len(CASES) - len(LEFT)) == (43, 31)
