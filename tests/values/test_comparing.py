import math

import pytest
import torch

from fxwidgets.values.comparing import Tolerance, compare

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("expected", "actual", "close"),
    [
        ([NAN, INF, -INF], [NAN, INF, -INF], True),
        ([1.0], [NAN], False),
        ([INF], [-INF], False),
        ([1000.0], [1000.9], True),
        ([1000.0], [1001.2], False),
        ([2**60], [2**60 + 1], False),
        ([True], [False], False),
        ([1 + 1j], [1 + 1.1j], False),
        ([], [], True),
        ([1.0], [[1.0]], False),
        ([1.0], [1], False),
    ],
)
def test_closeness(expected, actual, close):
    a, b = torch.tensor(expected), torch.tensor(actual)
    assert compare("x", a, b, Tolerance()).close is close


def test_a_difference_has_its_size_and_its_worst_elements():
    a, b = (
        torch.tensor([[1.0, 2.0], [4.0, 8.0]]),
        torch.tensor([[1.0, 3.0], [4.0, 10.0]]),
    )

    difference = compare("x", a, b, Tolerance())

    assert (difference.absolute, difference.relative, difference.wrong) == (2, 0.5, 2)
    assert [element.index for element in difference.worst] == [(1, 1), (0, 1)]
