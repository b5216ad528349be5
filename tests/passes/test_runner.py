import functools
import logging
import operator

import onnx_ir.passes.common
import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes import pass_manager
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.infra.pass_manager import (
    PassManager,
    this_before_that_pass_constraint,
)

from fxwidgets import Analysis, OperatorCounts, Transform, diff_graphs, run_passes
from fxwidgets.passes.snapshots import snapshot
from fxwidgets.records.culprits import Kind
from tests.passes.graphs import Tower, calls, exported, line_of, retarget

aten = torch.ops.aten
X = torch.linspace(-2, 2, 12).reshape(3, 4)


def relu_to_clamp(module):
    for node in calls(module, aten.relu.default):
        node.target, node.args = aten.clamp_min.default, (node.args[0], 0)


def sin_to_cos(module):
    retarget(module, aten.sin.default, aten.cos.default)


def idle(module):
    return PassResult(module, False)


class ReluToClamp(PassBase):
    def call(self, graph_module):
        relu_to_clamp(graph_module)
        return PassResult(graph_module, False)  # Untrue, as torch's often are.


@pytest.fixture(scope="module")
def program():
    return exported(Tower(), X)


def rebuilt(module):
    relu_to_clamp(module)
    return fx.GraphModule(module, module.graph)


def returns_its_graph(module):
    relu_to_clamp(module)
    return module.graph


@pytest.mark.parametrize(
    "given",
    [
        relu_to_clamp,
        rebuilt,
        returns_its_graph,
        functools.partial(relu_to_clamp),
        ReluToClamp,
        ReluToClamp(),
        PassManager([ReluToClamp()]),
        pass_manager.PassManager([rebuilt]),
    ],
)
def test_every_kind_of_pass_runs_on_a_copy(program, given):
    module = program.module()
    original = snapshot(module)
    log = run_passes(module, [given], X)
    assert [row.after.target for row in log[0].diff.changed] == [
        "aten.clamp_min.default"
    ] * 2
    assert log[0].difference.close
    assert log.culprits == []
    assert snapshot(module) == original
    torch.testing.assert_close(log.graph_module(X), module(X))


def test_a_wrong_pass_among_good_ones_is_named_with_its_node(program):
    log = run_passes(program, [idle, sin_to_cos, relu_to_clamp], X)
    (culprit,) = log.culprits
    assert (culprit.kind, culprit.pass_name) == (Kind.WRONG_PASS, "sin_to_cos")
    assert log[culprit.pass_index].name == "sin_to_cos"
    assert (culprit.node, culprit.op, culprit.module) == ("sin", "aten.cos", "floors.0")
    assert culprit.line == line_of("sin()")
    assert [record.difference.close for record in log] == [True, False, True]


def test_the_blamed_node_is_the_wrong_rewrite_among_right_ones(program):
    def one_wrong(module):
        for node, floor in zip(calls(module, aten.relu.default), (0, 0.5), strict=True):
            with module.graph.inserting_after(node):
                new = module.graph.call_function(
                    aten.clamp_min.default, (node.args[0], floor)
                )
            node.replace_all_uses_with(new)
            module.graph.erase_node(node)

    (culprit,) = run_passes(program, [one_wrong], X).culprits
    assert (culprit.op, culprit.module) == ("aten.clamp_min", "floors.1")
    assert culprit.line == line_of("relu()")


def test_a_node_that_should_not_have_been_removed_is_blamed(program):
    def drop_last_sine(module):
        node = calls(module, aten.sin.default)[-1]
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)

    (culprit,) = run_passes(program, [drop_last_sine], X).culprits
    assert (culprit.op, culprit.module) == ("aten.sin", "floors.1")


def test_a_pass_that_is_wrong_on_one_input_set_is_caught(program):
    def drop_relus(module):
        retarget(module, aten.relu.default, aten.alias.default)

    module = exported(nn.Sequential(nn.PReLU(), nn.ReLU()), X)
    (culprit,) = run_passes(module, [drop_relus], [X.abs(), X]).culprits
    assert (culprit.difference.input_set, culprit.node) == (1, "relu")


def test_a_managers_entries_are_checked_one_by_one_in_constraint_order(program):
    def wrong(module):
        sin_to_cos(module)
        return PassResult(module, True)

    entries = [wrong, idle]
    manager = PassManager(entries, [this_before_that_pass_constraint(idle, wrong)])
    log = run_passes(program, [PassManager([manager, ReluToClamp()])], X)
    assert [(record.name, record.depth) for record in log] == [
        ("PassManager", 0),
        ("PassManager", 1),
        ("idle", 2),
        ("wrong", 2),
        ("ReluToClamp", 1),
    ]
    assert [(c.pass_name, c.pass_index) for c in log.culprits] == [("wrong", 3)]
    assert manager.passes == [idle, wrong]


def scale_in_place(module):
    with torch.no_grad():
        module.get_parameter("floors.1.linear.weight").mul_(2)


def scale_data(module):
    module.get_parameter("floors.1.linear.weight").data *= 2


def scale_in_numpy(module):
    module.get_parameter("floors.1.linear.weight").detach().numpy()[:] *= 2


def assign_data(module):
    weight = module.get_parameter("floors.1.linear.weight")
    weight.data = weight.data * 2
    weight.requires_grad_(False)


@pytest.mark.parametrize(
    "scale", [scale_in_place, scale_data, scale_in_numpy, assign_data]
)
def test_a_pass_writes_to_weights_of_its_own(scale):
    model = Tower()
    weight = model.floors[1].linear.weight
    old = weight.detach().clone()
    log = run_passes(exported(model, X), [scale], X)
    assert torch.equal(weight, old)
    assert weight.requires_grad
    result = log.graph_module
    assert torch.equal(result.get_parameter("floors.1.linear.weight"), old * 2)
    untouched = result.get_parameter("floors.0.linear.weight")
    assert untouched.data_ptr() == model.floors[0].linear.weight.data_ptr()
    assert log.culprits[0].module == "floors.1.linear"
    assert "though not the nodes" in log.culprits[0].reason


def test_torchs_own_batch_norm_folding_passes_and_leaves_the_model_alone():
    model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU()).eval()
    model[1].running_mean.fill_(0.5)
    fold = functools.partial(fuse, inplace=True, no_trace=True)
    log = run_passes(fx.symbolic_trace(model), [fold], torch.randn(2, 2, 4, 4))
    assert [node.target for node in log[0].diff.removed] == ["BatchNorm2d[1]"]
    assert log.culprits == []
    assert isinstance(model[1], nn.BatchNorm2d)


def test_a_lost_buffer_update_is_a_change_of_results():
    model = nn.BatchNorm1d(4)

    def drop_counting(module):
        (node,) = calls(module, aten.add_.Tensor)
        module.graph.erase_node(node)

    (culprit,) = run_passes(exported(model, X), [idle, drop_counting], X).culprits
    assert culprit.difference.name.startswith("num_batches_tracked")
    assert model.num_batches_tracked == 0
    assert not model.running_mean.any()


def test_random_graphs_are_compared_from_one_seed():
    state = torch.get_rng_state()
    log = run_passes(fx.symbolic_trace(nn.Sequential(nn.Dropout())), [idle], X)
    assert log[0].difference.close
    assert torch.equal(torch.get_rng_state(), state)


def test_a_pass_that_raises_ends_the_run_at_the_graph_before_it(program):
    def halfway(module):
        sin_to_cos(module)
        raise KeyError("no such pattern")

    log = run_passes(program, [relu_to_clamp, halfway, idle], X)
    (culprit,) = log.culprits
    assert (culprit.kind, culprit.pass_name) == (Kind.FAILED_PASS, "halfway")
    assert isinstance(culprit.exception, KeyError)
    assert (culprit.file, culprit.line) == (
        __file__,
        halfway.__code__.co_firstlineno + 2,
    )
    assert [record.error for record in log] == [None, "KeyError: 'no such pattern'"]
    assert not diff_graphs(log[0].after, log.graph_module)
    assert "did not run: idle" in str(log.diagnostics)


def test_a_failing_entry_is_blamed_and_not_its_manager(program):
    def broken(module):
        raise ValueError("broken")

    log = run_passes(program, [PassManager([ReluToClamp(), broken])])
    assert [culprit.pass_name for culprit in log.culprits] == ["broken"]
    assert len(calls(log.graph_module, aten.clamp_min.default)) == 2


def test_a_graph_out_of_order_fails_the_lint(program):
    def disorder(module):
        node = calls(module, aten.sin.default)[0]
        node.args[0].prepend(node)

    (culprit,) = run_passes(program, [disorder]).culprits
    assert culprit.reason.startswith("leaves an invalid graph")


def test_a_graph_that_no_longer_runs_is_blamed_at_the_node_that_fails(program):
    def misshape(module):
        node = calls(module, aten.sin.default)[1]
        node.target, node.args = aten.view.default, (node.args[0], [5])

    log = run_passes(program, [misshape], X)
    (culprit,) = log.culprits
    assert (culprit.kind, culprit.node) == (Kind.FAILED_PASS, "sin_1")
    assert "unknown-shape" in [diagnostic.rule for diagnostic in log.diagnostics]


def test_shapes_are_refreshed_downstream_and_stay_symbolic():
    batch = torch.export.Dim("batch")
    program = exported(
        nn.Sequential(nn.ReLU(), nn.Tanh()), X, dynamic_shapes=({0: batch},)
    )
    original = snapshot(program)

    def narrow(module):
        (node,) = calls(module, aten.relu.default)
        node.target, node.args = aten.sum.dim_IntList, (node.args[0], [1])

    tanh = run_passes(program, [narrow])[0].diff.changed[-1]
    assert tanh.aspects == ("shape",)
    assert tanh.after.shape == tanh.before.shape.replace(", 4", "")
    assert tanh.after.shape.startswith("f32[s")
    assert snapshot(program) == original


def test_a_symbolically_traced_graph_gets_shapes_from_the_inputs():
    def widen(module):
        module.add_module("0", nn.Linear(4, 7))

    graph = fx.symbolic_trace(nn.Sequential(nn.Linear(4, 2), nn.ReLU()))
    log = run_passes(graph, [widen], X)
    shapes = [(row.before.shape, row.after.shape) for row in log[0].diff.changed]
    assert shapes == [("f32[3, 2]", "f32[3, 7]")] * 2
    assert "where f32[3, 2] was expected" in log.culprits[0].reason
    assert all("val" not in node.meta for node in graph.graph.nodes)


@pytest.mark.parametrize(
    "retrace", [lambda m: fx.Transformer(m).transform(), lambda m: make_fx(m)(X)]
)
def test_a_graph_that_a_pass_builds_afresh_has_shapes(program, retrace):
    log = run_passes(program, [retrace], X)
    assert (log.culprits, len(log.diagnostics)) == ([], 0)
    sines = [n for n in log[0].after.nodes if n.target == "aten.sin.default"]
    assert [node.shape for node in sines] == ["f32[3, 4]"] * 2


def test_a_size_that_depends_on_data_keeps_its_symbol():
    class Positives(nn.Module):
        def forward(self, x):
            return x.relu().nonzero() + 1

    def replace_relu(module):
        (node,) = calls(module, aten.nonzero.default)
        with module.graph.inserting_before(node):
            node.args = (module.graph.call_function(aten.abs.default, node.args),)

    log = run_passes(exported(Positives(), X), [replace_relu], X)
    assert [row.aspects for row in log[0].diff.changed] == [("inputs",)]
    assert log.culprits == []


def test_dtypes_inside_an_autocast_block_follow_it():
    class Mixed(nn.Module):
        def forward(self, x):
            with torch.autocast("cpu", dtype=torch.bfloat16):
                return x @ x.T

    def to_mm(module):
        for inner in module.children():
            if isinstance(inner, fx.GraphModule):
                retarget(inner, aten.matmul.default, aten.mm.default)

    (row,) = run_passes(exported(Mixed(), X), [to_mm], X)[0].diff.changed
    assert (row.aspects, row.after.shape) == (("operator",), "bf16[3, 3]")


def test_inputs_that_the_graph_rejects_are_reported_and_blame_no_pass(program):
    log = run_passes(program, [sin_to_cos], torch.ones(9, 9))
    assert (log.culprits, log[0].difference) == ([], None)
    assert [diagnostic.rule for diagnostic in log.diagnostics] == [
        "passes-not-compared"
    ]


def test_the_tolerance_can_be_widened_for_a_pass_that_approximates():
    def approximate(module):
        (node,) = calls(module, aten.gelu.default)
        node.kwargs = {"approximate": "tanh"}

    program = exported(nn.GELU(), X)
    assert run_passes(program, [approximate], X, atol=1e-7, rtol=0).culprits
    assert not run_passes(program, [approximate], X, atol=1e-2).culprits


def test_an_analysis_leaves_its_result_on_its_record(program):
    log = run_passes(program, [OperatorCounts, relu_to_clamp, OperatorCounts()])
    assert dict(log[0].result.rows)["aten.relu"] == 2
    assert "aten.relu" not in dict(log[2].result.rows)
    assert "aten.clamp_min" in log.diagnostics[1].sections[0].text
    quiet = run_passes(program, [OperatorCounts], verbosity=logging.WARNING)
    assert len(quiet.diagnostics) == 0


class NeedsArguments(Transform):
    def __init__(self, factor):
        self.factor = factor


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("fuse", "must be a list"),
        (None, "must be a list"),
        ([idle, 3], r"passes\[1\] is a int"),
        ([nn.ReLU()], "is a ReLU"),
        ([operator.add], "functools.partial"),
        ([NeedsArguments], r"Pass an instance: NeedsArguments\(...\)"),
        ([Analysis], "must override analyze"),
        ([fx.Transformer], r"Transformer\(gm\).transform\(\)"),
        ([onnx_ir.passes.common.InlinePass()], "ONNX pass"),
    ],
)
def test_what_is_not_a_pass_is_refused_at_once(program, passes, message):
    with pytest.raises(TypeError, match=message):
        run_passes(program, passes)


def test_a_plain_module_is_refused_with_the_way_to_a_graph():
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        run_passes(Tower(), [idle])
