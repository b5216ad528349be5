from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fxwidgets.values.nested import TooComplexError, copied, flatten, rebuild

values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3).flatmap(
            lambda items: st.sampled_from([items, tuple(items), deque(items, 5)])
        )
        | st.dictionaries(st.text("ab", max_size=2), inner, max_size=3).flatmap(
            lambda d: st.sampled_from(
                [d, OrderedDict(d), defaultdict(list, d), SimpleNamespace(**d)]
            )
        )
    ),
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(values)
def test_a_flattened_value_is_rebuilt_the_same(value):
    assert repr(rebuild(*flatten(value))) == repr(value)


def test_a_copy_shares_no_tensor_and_keeps_its_cycles():
    tensor = torch.ones(2, requires_grad=True) * 2
    value = {"twice": [tensor, tensor]}
    value["self"] = value

    copy = copied(value)
    copy["twice"][0].zero_()

    assert copy["self"] is copy
    assert copy["twice"][1].tolist() == tensor.tolist() == [2, 2]


def test_a_value_that_is_too_deep_is_refused():
    value = []
    for _ in range(200):
        value = [value]
    with pytest.raises(TooComplexError, match="100 levels"):
        flatten(value)
