"""Random graphs with side branches, views, in-place and multi-output operators."""

import operator
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import fx

from fxwidgets import minimize
from tests.bisection.planted import backend, found, sample

aten = torch.ops.aten

UNARY = [aten.sin.default, aten.neg.default, aten.relu.default, aten.t.default]
BINARY = [aten.add.Tensor, aten.sub.Tensor, aten.maximum.default]
IN_PLACE = [aten.neg_.default, aten.relu_.default, aten.cos_.default]

X = sample(3, 3, seed=1).double()
quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@dataclass
class Planted:
    graph: fx.GraphModule
    faults: list[str]

    @property
    def candidate(self):
        return backend(self.faults)

    def shows(self, faults):
        """Whether these faults change the whole graph's outputs."""
        actual = backend(faults)(self.graph, None)(X.clone())
        pairs = zip(self.graph(X.clone()), actual, strict=True)
        return not all(torch.allclose(a, b, atol=1e-6, rtol=1e-5) for b, a in pairs)


@st.composite
def planted_graphs(draw):
    graph = fx.Graph()
    values, operators = [graph.placeholder("x")], []
    for _ in range(draw(st.integers(1, 12))):
        a, b = draw(st.sampled_from(values)), draw(st.sampled_from(values))
        target = draw(
            st.sampled_from([*UNARY, *BINARY, *IN_PLACE, aten.aminmax.default])
        )
        if target is aten.aminmax.default:
            node = graph.call_function(target, (a,), {"dim": 0, "keepdim": True})
            for index in draw(st.sampled_from([[0], [1], [0, 1]])):
                picked = graph.call_function(operator.getitem, (node, index))
                operators.append(graph.call_function(aten.add.Tensor, (b, picked)))
                values.append(operators[-1])
        else:
            node = graph.call_function(target, (a, b) if target in BINARY else (a,))
            values.append(node)
        operators.append(node)
    graph.output((values[-1], *draw(st.lists(st.sampled_from(values), max_size=2))))
    faults = draw(st.lists(st.sampled_from(operators), max_size=3, unique=True))
    return Planted(fx.GraphModule({}, graph), [node.name for node in sorted(faults)])


@pytest.mark.slow
@quick
@given(planted_graphs(), st.sampled_from([0, 1 << 20]))
def test_sequential_search_returns_exactly_the_planted_faults(case, budget):
    search = minimize(
        case.graph,
        X,
        case.candidate,
        method="sequential",
        find_all=True,
        memory_budget=budget,
    )
    assert found(search) == case.faults


@pytest.mark.slow
@quick
@given(planted_graphs())
def test_a_growing_prefix_returns_the_first_planted_fault(case):
    search = minimize(case.graph, X, case.candidate, method="accumulate")
    assert found(search) == case.faults[:1]


@quick
@given(planted_graphs())
def test_binary_search_blames_only_faults_and_leaves_none_that_changes_outputs(case):
    search = minimize(case.graph, X, case.candidate, find_all=True)
    assert all(len(culprit.nodes) == 1 for culprit in search.culprits)
    assert set(found(search)) <= set(case.faults)
    assert not case.shows(set(case.faults) - set(found(search)))
    assert any("may remain" in note for note in search.notes)


@pytest.mark.slow
@quick
@given(planted_graphs(), st.sampled_from(["binary", "sequential", "accumulate"]))
def test_a_faithful_back_end_accumulates_no_error(case, method):
    search = minimize(case.graph, X, backend(), method=method, accumulate_error=True)
    assert {step.error for step in search.steps} == {0}
