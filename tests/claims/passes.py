from fxwidgets import diff_graphs
from fxwidgets.widgets.data.nodes import ShownGraph
from tests.claims.checking import claim, colour


def targets(graph):
    return [node.target for node in graph.nodes]


@claim("so at most a copy is left. SiLU is `x * sigmoid(x)`")
def dropout_and_silu_are_decomposed(nb):
    replaced = {
        each.before[0].target: [node.target for node in each.after]
        for each in diff_graphs(nb.program, nb.lowered).replacements
    }
    assert replaced["aten.silu.default"] == ["aten.sigmoid.default", "aten.mul.Tensor"]
    assert "= aten.dropout.default(silu" in nb.printed
    (product,) = (node for node in nb.lowered.graph.nodes if node.name == "mul")
    assert [user.name for user in product.users] in (["clone"], ["view"])


@claim("the pipeline gets as far as the translation and stops")
def cummax_has_no_translation(nb):
    (culprit,) = nb.shown.culprits
    assert (culprit.kind, culprit.op) == ("no-translation", "aten.cummax")
    last = nb.shown.passes[-1]
    assert (last.stage, last.error is not None) == ("ONNX translation", True)


@claim("Most passes had nothing to do")
def most_passes_are_idle(nb):
    log = nb.report.passes
    assert 2 * sum(log[index].changed for index in log.leaves()) < len(log.leaves())


@claim("for its history, from its line of Python to its ONNX nodes")
def the_final_nodes_keep_their_lines(nb):
    log = nb.report.passes
    graph = ShownGraph(log, len(log) - 1, "after")
    lines = {
        node.target: graph.sources(node)[0].location.text
        for node in log[-1].after.nodes
        if node.target in ("Conv", "ReduceMax")
    }
    assert "self.conv(image)" in lines["Conv"]
    assert lines["ReduceMax"] == "return x.flatten(2).amax(-1)"


@claim("The batch norm has gone from the final graph, and the results still agree")
def the_batch_norm_is_gone(nb):
    assert colour(nb.report) == "green"
    drawn = nb.view.to_graphviz().source
    assert ("Conv2d" in drawn, "BatchNorm" in drawn) == (True, False)


@claim("**Apply rewrite rules** (`RewritePass`) folds those into the convolution's")
def the_rewrite_changes_the_convolutions_weights(nb):
    def weights(graph):
        (conv,) = (node for node in graph.nodes if node.target == "Conv")
        return [node.target for node in graph.nodes if node.name in conv.inputs[1:]]

    log = nb.report.passes
    steps = (log[index] for index in log.leaves())
    record = next(step for step in steps if step.name == "RewritePass")
    assert record.plain_title == "Apply rewrite rules"
    assert "folded 1 BatchNormalization into Conv" in record.effect
    assert "BatchNormalization" in targets(record.before)
    assert "BatchNormalization" not in targets(record.after)
    old, new = weights(record.before), weights(record.after)
    assert (len(old), len(new), set(old) & set(new)) == (2, 2, set())
