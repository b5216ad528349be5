import copy

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
import torch
from torch import fx, nn

from fxwidgets import diff_graphs
from fxwidgets.compat.fx_nodes import module_path
from fxwidgets.passes.snapshots import snapshot
from fxwidgets.targets.onnx.pipelines import ONNX
from tests.passes.graphs import Branching, Tower, exported, line_of, retarget
from tests.tiny_models import llama, token_sets

aten = torch.ops.aten
X = torch.ones(3, 4)


def targets(nodes):
    return [node.target for node in nodes]


def groups(diff):
    return [(targets(r.before), targets(r.after)) for r in diff.replacements]


@pytest.mark.parametrize(
    ("trace", "layer", "inserted"),
    [
        (lambda m: exported(m, X), nn.ReLU, nn.ReLU),
        (lambda m: exported(m, X), lambda: nn.Linear(4, 4), nn.Tanh),
        (fx.symbolic_trace, nn.ReLU, nn.Tanh),
    ],
)
def test_one_node_inserted_in_a_chain_of_100_and_traced_again(trace, layer, inserted):
    layers = [layer() for _ in range(100)]
    longer = [*layers[:40], inserted(), *layers[40:]]
    diff = diff_graphs(trace(nn.Sequential(*layers)), trace(nn.Sequential(*longer)))
    assert diff.summary() == "1 added, 1 changed"
    assert diff.changed[0].aspects == ("inputs",)


def test_a_layer_with_weights_inserted_among_its_like_adds_only_its_own_nodes():
    layers = [nn.Linear(4, 4) for _ in range(21)]
    before, after = (exported(nn.Sequential(*some), X) for some in (layers[1:], layers))
    assert diff_graphs(before, after).summary() == "3 added, 1 changed"


def test_renaming_fx_nodes_is_no_change():
    before = fx.symbolic_trace(Tower())
    after = copy.deepcopy(before)
    for index, node in enumerate(after.graph.nodes):
        node.name = f"renamed_{index}"
    assert not diff_graphs(before.graph, after.graph)


def test_renaming_a_dynamic_size_is_no_change():
    class Renamed(nn.Module):
        def forward(self, other):
            return other.relu()

    shapes = ({0: torch.export.Dim.DYNAMIC},)
    before, after = (
        exported(m, X, dynamic_shapes=shapes) for m in (nn.ReLU(), Renamed())
    )
    assert snapshot(before).nodes[0].shape != snapshot(after).nodes[0].shape
    assert not diff_graphs(before, after)
    assert diff_graphs(before, exported(nn.ReLU(), X)).summary() == "2 changed"


def test_decomposition_is_grouped_by_what_each_node_came_from():
    program = exported(Tower(), X)
    diff = diff_graphs(program, program.run_decompositions())
    became = ["aten.permute.default", "aten.addmm.default"]
    assert groups(diff) == [(["aten.linear.default"], became)] * 2
    assert diff.added[-1].module == "floors.1.linear"
    assert diff.added[-1].location.line == line_of("self.linear(x)")


def test_nodes_of_a_decomposed_llama_are_matched_within_their_modules():
    program = torch.export.export(llama(use_cache=False), (), token_sets()[0])
    diff = diff_graphs(program, program.run_decompositions())
    pairs = [(r.before, r.after) for r in diff.rows if r.before and r.after]
    assert sum(old.name != new.name for old, new in pairs) > 20  # Names were reused.
    main = [(a, b) for a, b in pairs if not a.scope and a.opcode == "call_function"]
    assert [(a, b) for a, b in main if a.module != b.module] == []
    assert sum(old == ["aten.linear.default"] for old, _ in groups(diff)) == 15


def test_another_batch_size_changes_shapes_and_nothing_else():
    diff = diff_graphs(exported(Tower(), X), exported(Tower(), torch.ones(5, 4)))
    assert {row.aspects for row in diff.changed} == {("shape",)}
    assert diff.summary() == "9 changed"


def test_a_change_inside_a_subgraph_is_seen():
    before, after = exported(Branching(), X), exported(Branching(), X)
    assert not diff_graphs(before, after)
    retarget(after.graph_module.false_graph_0, aten.exp.default, aten.log.default)
    (row,) = diff_graphs(before, after).changed
    assert (row.after.scope, row.after.target) == ("false_graph_0", "aten.log.default")


def test_swapping_a_submodule_is_a_change_of_operator():
    before = fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1)))
    after = copy.deepcopy(before)
    after.add_module("1", nn.LeakyReLU(0.2))
    assert [row.aspects for row in diff_graphs(before, after).changed] == [
        ("operator",)
    ]


def test_arguments_are_written_as_in_a_call():
    def function(x):
        return torch.cat([x[1:, ...], x], dim=0).to(torch.float16), {"text": "a\0b"}

    assert str(snapshot(fx.symbolic_trace(function))).splitlines() == [
        "x = input",
        "getitem = operator.getitem(x, (slice(1, None, None), Ellipsis))",
        "cat = torch.cat([getitem, x], dim=0)",
        "to = to(cat, torch.float16)",
        "return (to, {'text': 'a\\x00b'})",
    ]


def test_translation_to_onnx_is_grouped_too():
    model = nn.Sequential(nn.Linear(4, 4), nn.SiLU()).eval()
    program = torch.onnx.export(model, (X,), optimize=False, verbose=False)
    diff = diff_graphs(program.exported_program, program)
    assert (["aten.silu.default"], ["Sigmoid", "Mul"]) in groups(diff)
    assert (["aten.linear.default"], ["Gemm"]) in groups(diff)
    assert {n.module for n in diff.added if n.opcode == "call_function"} == {"0", "1"}
    assert not diff_graphs(program, program.model_proto)


def onnx_model(body, *, functions="", weight=1.0):
    header = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
    proto = onnx.parser.parse_model(
        f"{header} g (float[4] x) => (float[2] y) {{ {body} }} {functions}"
    )
    weights = np.full(2, weight, np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return proto


SPLIT = "a, b = Split <num_outputs = 2> (x)  y = Add({}, w)"


def test_renaming_onnx_values_is_no_change():
    model = ir.from_proto(onnx_model(SPLIT.format("b")))
    before = snapshot(model, formats=ONNX.formats)
    model.graph.initializers["w"].name = "v"
    for node in model.graph:
        for value in node.outputs:
            value.name = "same"
    assert not diff_graphs(before, model)


def test_reading_another_output_of_an_onnx_node_is_a_change():
    diff = diff_graphs(onnx_model(SPLIT.format("a")), onnx_model(SPLIT.format("b")))
    assert [row.after.args for row in diff.changed] == ["a[1], w"]


def test_other_onnx_weights_are_a_change_but_are_not_written_out():
    body = SPLIT.format("a")
    diff = diff_graphs(onnx_model(body), onnx_model(body, weight=0.625))
    assert [row.after.name for row in diff.changed] == ["w"]
    assert "0.625" not in diff.unified()


def test_a_change_inside_an_onnx_function_is_seen():
    function = '<domain: "local", opset_import: ["" : 18]> F (a) => (b) {{ b = {}(a) }}'
    before, after = (
        onnx_model("y = local.F(w)", functions=function.format(operator))
        for operator in ("Sin", "Cos")
    )
    (row,) = diff_graphs(before, after).changed
    assert (row.after.scope, row.after.target) == ("F", "Cos")


def test_what_is_not_a_graph_is_refused_with_the_way_to_one():
    with pytest.raises(TypeError, match=r"not Tower.*torch\.export\.export"):
        diff_graphs(Tower(), Tower())


@pytest.mark.parametrize(
    ("spelled", "path"),
    [
        ("blocks.0.mixer", "blocks.0.mixer"),
        ("L['self']", ""),
        ("L['self'].blocks[0].mixer", "blocks.0.mixer"),
        ("getattr(L['self'].blocks, '0')", "blocks.0"),
        ("L['self']._modules['heads']['a']", "heads.a"),
    ],
)
def test_dynamos_spellings_of_a_path_are_read(spelled, path):
    assert module_path(spelled) == path
