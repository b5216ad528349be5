import random

import pytest
import torch
from torch import fx, nn

from fxwidgets import minimize
from fxwidgets.records.events import Stepped
from tests.bisection.planted import (
    around,
    backend,
    chain,
    faithful,
    found,
    sample,
    wrong_together,
)
from tests.export_cases import CASES

METHODS = ("binary", "sequential", "accumulate")
X = sample(4, 8)


def recording(seen, inner=faithful):
    def candidate(graph_module, example_inputs):
        nodes = [n for n in graph_module.graph.nodes if n.op.startswith("call")]
        seen.append((nodes, example_inputs))
        return inner(graph_module, example_inputs)

    return candidate


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_faults_in_both_halves(method):
    search = minimize(
        chain(), X, backend(["sin", "tanh"]), method=method, find_all=True
    )
    assert found(search) == ["sin", "tanh"]
    assert search.finished


@pytest.mark.parametrize("method", METHODS)
def test_without_find_all_the_search_stops_at_the_first_fault(method):
    search = minimize(chain(), X, backend(["cos", "tanh"]), method=method)
    assert found(search) == ["cos"]
    assert any("find_all" in note for note in search.notes)


@pytest.mark.parametrize("method", METHODS)
def test_a_crash_and_a_mismatch_are_different_findings(method):
    candidate = backend(wrong=["sin"], crashing=["exp"])
    wrong, crash = minimize(
        chain(), X, candidate, method=method, find_all=True
    ).culprits
    assert (wrong.kind, wrong.exception) == ("wrong-operator", None)
    assert wrong.difference.absolute == pytest.approx(1)
    assert (crash.kind, crash.difference) == ("operator-crash", None)
    assert isinstance(crash.exception, NotImplementedError)


@pytest.mark.parametrize("method", METHODS)
def test_a_fault_of_several_nodes_is_reported_as_the_smallest_group(method):
    def branches(x):
        a, b, c = x.sin(), x.cos(), x.exp()
        return a.tanh().abs() + b * c

    graph = fx.symbolic_trace(branches)
    search = minimize(graph, X, wrong_together("sin", "tanh"), method=method)
    assert [culprit.nodes for culprit in search.culprits] == [("sin", "tanh")]


def test_binary_search_says_that_masked_faults_may_remain():
    graph = fx.symbolic_trace(lambda x: x.sin().argmax())
    search = minimize(graph, X, backend(["sin"]))
    assert not search.culprits
    assert any("may remain" in note for note in search.notes)
    assert found(minimize(graph, X, backend(["sin"]), method="sequential")) == ["sin"]


def test_start_end_and_skip_limit_what_the_candidate_gets():
    seen = []
    candidate = recording(seen, backend(["sin", "cos", "exp", "tanh"]))
    search = minimize(
        chain(), X, candidate, find_all=True, start="cos", end=3, skip=["exp"]
    )
    assert found(search) == ["cos", "tanh"]
    assert {node.name for nodes, _ in seen for node in nodes} == {"cos", "tanh"}


def test_skip_takes_an_operator():
    model = around(lambda x: x.sin().sin().cos())
    candidate = backend(["sin", "sin_1", "cos"])
    assert found(minimize(model, X, candidate, find_all=True, skip=["aten.sin"])) == [
        "cos"
    ]


@pytest.mark.parametrize("method", METHODS)
def test_a_group_is_never_split(method):
    seen = []
    candidate = recording(seen, backend(["cos"]))
    search = minimize(chain(), X, candidate, method=method, groups=[("cos", "exp")])
    assert search.culprits[0].nodes == ("cos", "exp")
    for nodes, _ in seen:
        assert len({"cos", "exp"} & {node.name for node in nodes}) in (0, 2)


def test_an_operator_with_several_results_keeps_its_getitems():
    seen = []
    graph = fx.symbolic_trace(lambda x: x.max(1).values.sin() + x.sort(1)[0].sum())
    search = minimize(graph, X, recording(seen, backend(["sort"])), method="sequential")
    assert found(search) == ["sort"]
    assert [node.name for node in seen[-1][0]] == ["sort", "getitem"]


def test_accumulate_error_finds_drift_that_no_node_shows_alone():
    candidate = backend(["sin", "cos", "exp"], by=0.04)
    options = {"method": "sequential", "atol": 0.1, "rtol": 0, "end": "exp"}
    alone = minimize(chain(), X, candidate, **options)
    assert [step.result for step in alone.steps[:3]] == ["pass"] * 3
    drifting = minimize(chain(), X, candidate, accumulate_error=True, **options)
    assert found(drifting) == ["exp"]
    assert "inherits" in drifting.culprits[0].reason
    assert drifting.items[2].inherited_error > 0.1


@pytest.mark.parametrize("accumulate_error", [False, True])
def test_a_range_runs_once_and_returns_its_values(accumulate_error):
    search = minimize(
        chain(),
        X,
        backend(["sin", "exp"]),
        method="range",
        start="cos",
        end="exp",
        return_intermediate=True,
        accumulate_error=accumulate_error,
    )
    assert [(step.ranges, step.result) for step in search.steps] == [
        (((1, 3),), "mismatch")
    ]
    (values,) = search.intermediates
    upstream = X.sin() + accumulate_error
    torch.testing.assert_close(values["cos"], (X.sin().cos(), upstream.cos()))
    torch.testing.assert_close(values["exp"][1], upstream.cos().exp() + 1)


def test_a_custom_reference_replaces_eager_mode():
    search = minimize(
        chain(), X, backend(["sin", "exp"]), reference=backend(["sin"]), find_all=True
    )
    assert found(search) == ["exp"]


@pytest.mark.parametrize(
    "compare",
    [
        torch.equal,
        torch.eq,
        lambda a, b: (0.0, a.equal(b)),
        lambda a, b: torch.testing.assert_close(a, b, atol=0, rtol=0),
    ],
)
def test_a_custom_comparison_can_be_stricter(compare):
    candidate = backend(["cos"], by=1e-5)
    assert found(minimize(chain(), X, candidate)) == []
    assert found(minimize(chain(), X, candidate, compare=compare)) == ["cos"]


def test_a_custom_comparison_can_be_more_lenient():
    assert not minimize(
        chain(), X, backend(["cos"]), compare=lambda a, b: True
    ).culprits


def jitter(x):
    return x + random.random()


fx.wrap("jitter")


@pytest.mark.parametrize(
    "noise", [torch.rand_like, torch.empty_like, lambda x: jitter(x)]
)
def test_randomness_is_named_and_the_rest_is_still_searched(noise):
    graph = fx.symbolic_trace(lambda x: noise(x.sin()).cos())
    search = minimize(graph, X, backend(["cos"]), find_all=True)
    assert found(search) == ["cos"]
    assert any("disagrees with itself" in note for note in search.notes)


def test_a_reference_that_disagrees_with_itself_blames_nobody():
    def nondeterministic(graph_module, example_inputs):
        return backend(["cos"], by=random.uniform(1, 1000))(
            graph_module, example_inputs
        )

    search = minimize(
        chain(), X, backend(["tanh"]), reference=nondeterministic, find_all=True
    )
    assert found(search) == ["tanh"]
    assert any("node cos: the reference disagrees" in note for note in search.notes)


def test_a_write_that_the_candidate_loses_is_found():
    def through_a_view(x):
        y = x * 2
        y[0].add_(1)
        return y.sin()

    def out_of_place(graph_module, example_inputs):
        for node in graph_module.graph.find_nodes(op="call_method", target="add_"):
            node.target = "add"
        graph_module.recompile()
        return graph_module

    graph = fx.symbolic_trace(through_a_view)
    (culprit,) = minimize(graph, X, out_of_place, method="sequential").culprits
    assert culprit.node == "add_"
    assert culprit.difference.name == "getitem (after the call)"


def test_a_write_that_the_candidate_adds_is_found_if_the_value_is_still_needed():
    def in_place(graph_module, example_inputs):
        for node in graph_module.graph.find_nodes(op="call_method", target="relu"):
            node.target = "relu_"
        graph_module.recompile()
        return graph_module

    needed = fx.symbolic_trace(lambda x: (y := x.sin()).relu() + y)
    spent = fx.symbolic_trace(lambda x: x.sin().relu())
    assert found(minimize(needed, X, in_place, method="sequential")) == ["relu"]
    assert found(minimize(spent, X, in_place, method="sequential")) == []


def test_a_fault_on_one_input_set_is_found_under_symbolic_sizes():
    def wrong_when_long(graph_module, example_inputs):
        is_long = any(len(x) > 4 for x in example_inputs)
        return backend(["cos"] if is_long else [])(graph_module, example_inputs)

    model = around(lambda x: x.reshape(x.shape[0] * 2, 4).cos().view(x.shape[0], -1))
    sets = [sample(2, 8), sample(1, 8), sample(5, 8)]
    (culprit,) = minimize(model, sets, wrong_when_long, method="sequential").culprits
    assert (culprit.op, culprit.module, culprit.file) == ("aten.cos", "1", __file__)


def test_slices_keep_names_and_metadata():
    seen = []
    program = torch.export.export(around(torch.sin), (X,))
    minimize(program, X, recording(seen), method="sequential")
    originals = {node.name: node for node in program.graph.nodes}
    assert [nodes[0].name for nodes, _ in seen[:2]] == ["linear", "sin"]
    assert all(node.meta == originals[node.name].meta for node in seen[-1][0])


def test_the_module_of_a_program_and_its_decomposition_can_be_searched():
    program = torch.export.export(around(torch.sin), (X,))
    for form in (program.module(), program.run_decompositions()):
        assert found(minimize(form, X, backend(["sin"]))) == ["sin"]


CALLS = []


def counted_sine(x):
    CALLS.append(None)
    return x.sin()


fx.wrap("counted_sine")


def test_upstream_values_are_not_computed_again_for_each_step():
    def long(x):
        x = counted_sine(x)
        for _ in range(30):
            x = x.cos()
        return x

    CALLS.clear()
    graph = fx.symbolic_trace(long)
    search = minimize(graph, X, backend(["cos_29"]), method="sequential", start="cos")
    assert len(search.steps) == 30
    assert len(CALLS) == 2  # Once for its value, and once to see that it repeats.


@pytest.mark.parametrize("method", METHODS)
def test_no_memory_budget_changes_no_finding(method):
    candidate = backend(["sin", "exp"])
    search = minimize(
        chain(), X, candidate, method=method, find_all=True, memory_budget=0
    )
    assert found(search) == ["sin", "exp"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [c for c in CASES if not c.culprits], ids=lambda c: c.name
)
def test_unusual_but_correct_models_pass_every_step(case):
    search = minimize(*case.build(), faithful, method="sequential", find_all=True)
    assert {step.result for step in search.steps} == {"pass"}
    assert not any("no verdict" in note for note in search.notes)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.act, self.drop = nn.ReLU(inplace=True), nn.Dropout()

    def forward(self, x):
        return self.drop(self.norm(self.linear(self.act(x)))) + self.linear.bias


@pytest.mark.parametrize("trace", [fx.symbolic_trace, lambda model: model])
def test_the_model_the_inputs_and_the_random_state_are_left_alone(trace):
    def zeroing(graph_module, example_inputs):
        for tensor in (*graph_module.parameters(), *example_inputs):
            tensor.data.zero_()
        return graph_module

    model, x = Stateful(), X.clone()
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    generator = torch.get_rng_state()
    search = minimize(trace(model), x, zeroing, find_all=True)
    assert "linear" in found(search)
    torch.testing.assert_close(dict(model.state_dict()), state, atol=0, rtol=0)
    assert torch.equal(x, X)
    assert torch.equal(torch.get_rng_state(), generator)


def test_an_interrupt_keeps_the_steps_so_far():
    heard = []

    def listen(event):
        heard.extend([event.step] if isinstance(event, Stepped) else [])

    def interrupting(graph_module, example_inputs):
        if len(heard) == 2:
            raise KeyboardInterrupt
        return graph_module

    search = minimize(chain(), X, interrupting, method="sequential", listen=listen)
    assert list(search.steps) == heard
    assert (len(heard), search.finished) == (2, False)


def test_the_frame_and_the_printed_form_give_the_same_steps():
    search = minimize(chain(), X, backend(["exp"]))
    assert search.to_frame()[["start", "end", "result"]].to_numpy().tolist() == [
        ["sin", "tanh", "mismatch"],
        ["sin", "cos", "pass"],
        ["exp", "tanh", "mismatch"],
        ["exp", "exp", "mismatch"],
    ]
    assert all(step.summary in str(search) for step in search.steps)
    assert "exp = torch.exp(cos)" in search.steps[-1].code
