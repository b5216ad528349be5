import math

import pytest
import torch

from fxwidgets.values.comparing import Tolerance, compare, worst

INF, NAN = math.inf, math.nan


def judged(expected, actual, name="output"):
    tensors = map(torch.as_tensor, (expected, actual))
    return compare(name, *tensors, Tolerance(min_sqnr=20))


@pytest.mark.parametrize(
    ("expected", "actual", "ratio"),
    [
        ([3.0, 4.0], [3.0, 4.05], 40),
        ([3.0, 4.0], [3.0, 4.0], INF),
        ([0.0, 0.0], [0.0, 0.1], -INF),
        ([3.0, 4.0], [3.0, NAN], -INF),
        ([3.0, INF], [3.0, 4.0], -INF),
        ([3.0, 4.0, -INF, NAN, -1e9], [3.0, 9.0, -INF, NAN, -1e9], 0),
        ([*range(100)], [7, *range(1, 100)], 40),
        ([True, False], [False, True], 0),
    ],
)
def test_the_ratio_of_signal_to_noise(expected, actual, ratio):
    found = judged(expected, actual)
    assert found.sqnr == pytest.approx(ratio, abs=1e-3)
    assert found.close == (ratio >= 20)


def test_floats_of_two_dtypes_are_compared_and_two_shapes_are_not():
    assert judged(torch.rand(9).fill_(0.1), torch.full((9,), 0.1).half()).close
    assert judged(torch.ones(2), torch.ones(3)).problem


@pytest.mark.parametrize(
    ("name", "share"), [("output", 0.5), ("logits", 0.5), ("pooler_output", None)]
)
def test_top_1_agreement_is_given_only_for_scores(name, share):
    assert judged([[1.0, 2], [2, 1]], [[1.0, 2], [1, 2]], name).top1 == share


def test_the_worst_result_is_the_noisiest_and_not_the_largest():
    large, noisy = judged([1000.0], [1001.0]), judged([1.0], [1.05])
    assert worst([large, noisy]) is noisy
