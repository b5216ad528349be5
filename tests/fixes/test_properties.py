"""Whatever branches and loops a function has, its rewrite equals it or is declined."""

import pytest
import torch

from tests.fixes.generated import Generator
from tests.fixes.repairing import assert_agree, git_apply, imported, repair, scripted

SEEDS = range(14)


def check_seed(seed, folder):
    """Whether it was repaired. It raises if that was done wrongly."""
    file = folder / f"generated_{seed}.py"
    file.write_text(source := Generator(seed).source())
    torch.manual_seed(seed)
    model, sets = imported(file).Generated().eval(), [torch.randn(n, 4) for n in (2, 5)]

    report = repair(model, sets, probe=False)

    assert file.read_text() == source
    git_apply(report, folder)
    rewritten = imported(file).Generated().eval()
    rewritten.load_state_dict(model.state_dict())
    others = [
        torch.randn(2 + index % 5, 4) * scale + shift
        for index in range(10)
        for scale, shift in ((1, 0), (0.2, 0), (0.5, 1), (0.5, -1))
    ]
    for x in others:
        rewritten.calls, model.calls = [], []
        assert_agree(rewritten, model, x)
        assert rewritten.calls == model.calls
    if report.outcome != "ok":
        assert any(each.result != "kept" for each in report.attempts), report
        return False
    with scripted(report, model, sets[0]) as program:
        for x in others if not report.limits or report.fixes else sets:
            assert_agree(program, model, x)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("first", SEEDS[::7])
def test_a_rewrite_equals_the_original_or_is_declined(first, tmp_path):
    repaired = [check_seed(seed, tmp_path) for seed in range(first, first + 7)]

    assert sum(repaired) >= 4  # Declining everything would pass too.
