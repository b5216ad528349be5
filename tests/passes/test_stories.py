"""What a record says that its pass did, and to which nodes."""

import functools

import pytest
import torch
from torch import fx, nn

import fxwidgets
from fxwidgets.records.lineage import lineage_of
from tests import tiny_models
from tests.exploring import explore
from tests.passes import stories
from tests.passes.stories import aten, index_of


@pytest.mark.slow
def test_a_fusion_is_told_with_its_rule_and_keeps_both_sources(tmp_path):
    stories.folded().save(tmp_path / "report.json")
    report = fxwidgets.load_report(tmp_path / "report.json")

    record = report.passes[index := index_of(report, "Apply rewrite rules")]

    assert record.name == "RewritePass"
    assert record.effect == "folded 1 BatchNormalization into Conv"
    assert record.rules == {"FuseBatchNormIntoConv": 1}
    last = lineage_of(report.passes).sources(len(report.passes) - 1, "after")
    assert [[(module, at.text) for module, at in each] for each in last.values()] == [
        [("conv", "x = self.conv(x)"), ("norm", "x = self.norm(x)")]
    ]
    assert report.passes[index + 1].rules == {}


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["fx", "onnx"])
def test_each_step_that_changes_a_llama_has_a_title_and_a_purpose(exporter):
    inputs = tiny_models.token_sets()
    options = {"exporter": exporter, "decompose": True, "probe": False}
    log = explore(tiny_models.llama(1), inputs, **options).passes

    steps = [log[index] for index in log.leaves() if log[index].changed]

    assert 4 <= len(steps) <= 20
    assert [s.name for s in steps if s.plain_title == s.title or not s.purpose] == []


def test_a_user_s_pass_has_its_name_and_the_start_of_its_own_docstring():
    class RewritePass(fxwidgets.Transform):
        pass

    def tidy(graph_module, level):
        """Drop what is dead,
        at some level. Nothing else.
        """

    passes = [stories.FuseLinears, RewritePass, functools.partial(tidy, level=1)]
    log = fxwidgets.run_passes(fx.symbolic_trace(lambda x: x + 1), passes)

    assert [(record.plain_title, record.purpose) for record in log] == [
        ("FuseLinears", "Makes one layer of two."),
        ("RewritePass", None),
        ("tidy", "Drop what is dead, at some level."),
    ]
    assert {record.effect for record in log} == {"changed nothing"}


def test_a_user_s_fusion_belongs_to_both_layers():
    def fuse(graph_module):
        stories.FuseLinears()(graph_module)
        graph_module.graph.eliminate_dead_code()

    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh())
    log = fxwidgets.run_passes(torch.export.export(model, (torch.ones(2, 4),)), [fuse])

    (fused,) = (n for n in log[0].after.nodes if n.target == "aten.linear.default")
    sources = lineage_of(log).sources(0, "after")[fused.name]
    assert {source.module for source in sources} == {"0", "1"}


def bypass(graph_module):
    (node,) = graph_module.graph.find_nodes(
        op="call_function", target=aten.silu.default
    )
    node.replace_all_uses_with(node.args[0])


def bypass_and_erase(graph_module):
    bypass(graph_module)
    graph_module.graph.eliminate_dead_code()


def insert(graph_module):
    graph = graph_module.graph
    (node,) = graph.find_nodes(op="call_function", target=aten.mul.Tensor)
    with graph.inserting_before(node):
        node.update_arg(0, graph.call_function(aten.neg.default, node.args[:1]))


def swap(graph_module):
    (node,) = graph_module.graph.find_nodes(op="call_function", target=aten.mul.Tensor)
    node.args = node.args[1], node.args[1]


def return_early(graph_module):
    output = graph_module.graph.output_node()
    output.replace_input_with(output.prev, output.prev.args[0])


@pytest.mark.parametrize(
    ("pass_", "node", "line"),
    [
        (bypass, "mul", "return h * x"),
        (bypass_and_erase, "silu", "h = F.silu(self.fc(x))"),
        (insert, "neg_default", None),
        (swap, "mul", "return h * x"),
        (return_early, "output", "return h * x"),
    ],
)
def test_a_pass_s_culprit_is_a_node_that_it_touched(pass_, node, line):
    x = torch.randn(2, 4)
    log = fxwidgets.run_passes(torch.export.export(stories.Gated(), (x,)), [pass_], x)

    (culprit,) = log.culprits
    assert culprit.node == node
    if line:
        excerpt = culprit.excerpt
        assert excerpt.lines[culprit.line - excerpt.first_line].strip() == line


def test_a_pass_that_leaves_an_invalid_graph_has_its_diff_and_did_not_raise():
    def misplace(graph_module):
        output = graph_module.graph.output_node()
        output.prev.prev.prepend(output.prev)

    def raises(graph_module):
        raise ValueError("no")

    graph = fx.symbolic_trace(lambda x: x.sin().cos())
    (broken,), (raised,) = (
        fxwidgets.run_passes(graph, [p]) for p in (misplace, raises)
    )

    assert (broken.broke_graph, broken.diff.summary()) == (True, "1 moved")
    assert (raised.broke_graph, raised.changed) == (None, False)


def encoder(**options):
    return nn.TransformerEncoderLayer(4, **{"nhead": 2, "dim_feedforward": 4} | options)


@pytest.mark.parametrize(
    ("one", "other", "shown"),
    [
        (lambda: nn.Conv1d(2, 2, 3), lambda: nn.Conv1d(2, 2, 3, 2), "stride=(2,)"),
        (lambda: nn.LayerNorm(2), lambda: nn.LayerNorm(2, eps=0.1), "eps=0.1"),
        (nn.Dropout, lambda: nn.Dropout().eval(), "training=False"),
        (encoder, lambda: encoder(activation="gelu"), "gelu"),
        (encoder, lambda: encoder(nhead=1), "children="),
    ],
)
def test_a_setting_of_a_called_submodule_is_in_the_diff(one, other, shown):
    first, again, second = (
        fx.symbolic_trace(nn.Sequential(make())) for make in (one, one, other)
    )

    (row,) = fxwidgets.diff_graphs(first, second).changed

    assert shown in str(row.after)
    assert not fxwidgets.diff_graphs(first, again)
