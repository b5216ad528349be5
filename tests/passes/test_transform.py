import logging

import pytest
import torch
import transformers
from torch import fx, nn
from torch.fx.passes.infra.pass_manager import PassManager

from fxwidgets import OperatorCounts, Transform, UntranslatableOperators, run_passes
from tests.passes.graphs import Branching, Tower, calls, exported, line_of
from tests.tiny_models import VOCABULARY, built, token_sets

aten = torch.ops.aten
X = torch.linspace(-1, 2, 12).reshape(3, 4)


@pytest.fixture(scope="module")
def program():
    return exported(Tower(), X)


class ExpandSilu(Transform):
    def call_function(self, node):
        if node.target is not aten.silu.default:
            return None
        gate = node.graph.call_function(aten.sigmoid.default, node.args)
        return node.graph.call_function(aten.mul.Tensor, (node.args[0], gate))


class NegateTwice(Transform):
    def call_function(self, node):
        if node.target is not aten.sin.default:
            return None
        once = node.graph.call_function(aten.neg.default, (node,))
        return node.graph.call_function(aten.neg.default, (once,))


def test_each_opcode_goes_to_its_own_method():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.act = nn.Parameter(torch.ones(1)), nn.ReLU()

        def forward(self, x):
            return self.act(x.sin() * self.scale)

    opcodes = ["placeholder", "call_method", "get_attr", "call_function", "call_module"]
    seen = []
    methods = {
        name: lambda _, node, name=name: seen.append((name, node.op))
        for name in [*opcodes, "output"]
    }
    run_passes(fx.symbolic_trace(Mixed()), [type("Spy", (Transform,), methods)])
    assert seen == [(name, name) for name in [*opcodes, "output"]]


def test_a_returned_node_replaces_the_visited_one_inside_subgraphs_too():
    log = run_passes(exported(Branching(), X), [ExpandSilu], X)
    (replacement,) = log[0].diff.replacements
    assert [(n.scope, n.target, n.shape) for n in replacement.after] == [
        ("true_graph_0", "aten.sigmoid.default", "f32[3, 4]"),
        ("true_graph_0", "aten.mul.Tensor", "f32[3, 4]"),
    ]
    assert log.culprits == []


def test_new_nodes_may_read_the_visited_one_and_inherit_its_source(program):
    log = run_passes(program, [NegateTwice], X)
    diff = log[0].diff
    assert (diff.removed, log.culprits) == ([], [])
    assert [node.module for node in diff.added] == ["floors.0"] * 2 + ["floors.1"] * 2
    assert {node.location.line for node in diff.added} == {line_of("sin()")}


def test_inputs_and_outputs_can_be_wrapped():
    class InDouble(Transform):
        def placeholder(self, node):
            return node.graph.call_method("double", (node,))

        def output(self, node):
            node.args = (node.graph.call_method("float", node.args),)

    log = run_passes(fx.symbolic_trace(lambda x, y: x * y), [InDouble], (X, X))
    assert [n.shape for n in log[0].after.nodes[2:-1]] == ["f64[3, 4]"] * 3 + [
        "f32[3, 4]"
    ]
    assert log.culprits == []


def test_a_visit_may_erase_later_nodes(program):
    visited = []

    class Fuse(Transform):
        def call_function(self, node):
            visited.append(node.target)
            if node.target is aten.relu.default:
                (sine,) = node.users
                fused = node.graph.call_function(lambda x: x.relu().sin(), node.args)
                sine.replace_all_uses_with(fused)
                node.graph.erase_node(sine)
                node.graph.erase_node(node)

    log = run_passes(program, [Fuse], X)
    assert aten.sin.default not in visited
    assert log.culprits == []
    assert [node.module for node in log[0].diff.added] == ["floors.0", "floors.1"]


def test_a_transform_works_in_torchs_manager_and_says_truly_if_it_changed(program):
    assert not PassManager([ExpandSilu()])(program.module()).modified
    result = PassManager([NegateTwice()])(program.module())
    assert result.modified
    assert len(calls(result.graph_module, aten.neg.default)) == 4


def test_it_finds_the_graphs_fake_mode_and_makes_arguments_fake(program):
    class Probe(Transform):
        def transform(self, graph_module):
            self.fakes = self.make_fake({"x": [X], "flag": True})

    probe = Probe()
    run_passes(program, [probe])
    (node,) = calls(program.graph_module, aten.sin.default)[:1]
    assert (
        probe.fakes["x"][0].fake_mode is node.meta["val"].fake_mode is probe.fake_mode
    )
    assert probe.fakes["flag"] is True
    probe(fx.symbolic_trace(Tower()))
    assert probe.fakes["x"][0].fake_mode is not node.meta["val"].fake_mode


def test_diagnostics_are_located_nested_lazy_and_logged(program, caplog):
    class Remark(Transform):
        def call_function(self, node):
            self.diagnose("lazy", lambda: pytest.fail("not kept"), level=logging.DEBUG)
            if node.target is aten.sin.default:
                details = {"Why": {"Range": "unbounded"}}
                self.diagnose("sine", "Found.", level=logging.WARNING, sections=details)

    (found,) = run_passes(program, [Remark]).diagnostics
    assert (found.rule, found.count, found.location.line) == (
        "sine",
        2,
        line_of("sin()"),
    )
    assert found.sections[0].sections[0].text == "unbounded"
    assert caplog.messages == ["[sine] Found."]


def test_at_debug_level_each_rewritten_node_has_a_section(program):
    (found,) = run_passes(program, [NegateTwice], verbosity=logging.DEBUG).diagnostics
    assert [section.title.split()[0] for section in found.sections] == ["sin", "sin_1"]
    assert "aten.neg" in found.sections[0].text


def test_a_visit_that_fails_is_blamed_at_its_node(program):
    class Careless(Transform):
        def call_function(self, node):
            return node.target is aten.sin.default or None

    (culprit,) = run_passes(program, [Careless]).culprits
    assert (culprit.node, culprit.module) == ("sin", "floors.0")
    assert "returned a bool" in culprit.reason


def test_operators_are_counted_in_subgraphs_and_by_module_class():
    counts = OperatorCounts()(exported(Branching(), X).module())
    assert dict(counts.rows).items() >= {"aten.silu": 1, "higher_order.cond": 1}.items()
    assert "GuardsFn" not in str(counts)
    traced = OperatorCounts()(fx.symbolic_trace(Tower())).to_frame()
    assert traced.set_index("operator")["count"]["Linear"] == 2
    with pytest.raises(TypeError, match="not Tower"):
        OperatorCounts()(Tower())


class Peaks(nn.Module):
    def forward(self, x):
        return x.cummax(0).values + x.cummax(1).values


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.peaks, self.norm = Peaks(), nn.BatchNorm1d(4)

    def forward(self, x, *, scale):
        # hardshrink has no translation of its own either, but it decomposes.
        y = nn.functional.hardshrink(self.norm(self.peaks(x)))
        return y.cummin(0).values * scale


@pytest.mark.parametrize("unlifted", [False, True])
def test_every_untranslatable_operator_is_found_at_once(unlifted):
    shapes = {"x": {0: torch.export.Dim("batch")}, "scale": None}
    program = torch.export.export(
        Awkward().eval(), (X,), {"scale": 2}, dynamic_shapes=shapes
    )
    found = UntranslatableOperators()(program.module() if unlifted else program)
    assert [(row[0], row[1], row[3]) for row in found.rows] == [
        ("aten.cummax", 2, "peaks"),
        ("aten.cummin", 1, ""),
    ]
    assert found.rows[0][4].startswith("test_transform.py:")


@pytest.mark.slow
def test_a_view_that_decomposition_would_break_does_not_stop_the_analysis():
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=16, d_ff=16, d_kv=4, num_layers=1, num_heads=2
    )
    model = built(transformers.T5EncoderModel, config)
    program = torch.export.export(model, (), token_sets()[0])
    assert UntranslatableOperators()(program).rows == ()


@pytest.mark.slow
def test_an_operator_with_a_custom_translation_is_translatable():
    table = {aten.cummax.default: lambda x, dim: (x, x)}
    analysis = UntranslatableOperators(custom_translation_table=table)
    log = run_passes(fx.symbolic_trace(Peaks()), [analysis], X)
    assert str(log[0].result) == "Operators that ONNX cannot translate: none."
    with pytest.raises(ValueError, match="no shapes"):
        analysis(fx.symbolic_trace(Peaks()))
