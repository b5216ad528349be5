"""On random models and passes, all views agree on each node's fate, module and line.

Each block has an operator that no other has, so where a node comes from is known.
"""

import json
import random
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxwidgets
from fxwidgets.widgets.answers import picture
from fxwidgets.widgets.data.diffs import ShownDiff, diff_data
from fxwidgets.widgets.data.lineage import lineage_data
from fxwidgets.widgets.data.passes import passes_data
from fxwidgets.widgets.graph.outline import Focus
from tests.exploring import explore

aten = torch.ops.aten


class Wave(nn.Module):
    def forward(self, x):
        return x.sin() * x


class Gate(nn.Module):
    def forward(self, x):
        gate = F.silu(x)
        return gate * x


class Squash(nn.Module):
    def forward(self, x):
        x.cos()  # Dead code.
        return F.dropout(x, training=False).tanh()


class Folds(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)

    def forward(self, x):
        x = self.conv(x)
        return self.norm(x)


class Mixes(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(6, 6)

    def forward(self, x):
        x = self.proj(x)
        return x.softmax(-1)


class Wired(nn.Module):
    """Each block reads the sum of two earlier results."""

    def __init__(self, rng):
        super().__init__()
        kinds = rng.choices([Wave, Gate, Squash, Folds, Mixes], k=5)
        self.blocks = nn.ModuleList(kind() for kind in kinds)
        self.skips = [rng.randrange(place + 1) for place in range(5)]

    def forward(self, x):
        results = [x]
        for block, skip in zip(self.blocks, self.skips, strict=True):
            results.append(block(results[-1] - results[skip] / 2))
        return results[-1]


# An operator in any dialect, and a word of the only line that can make it.
MADE_BY = {"sin": "sin", "sigmoid": "silu", "tanh": "tanh", "softmax": "softmax"}
MADE_BY |= {"conv": "self.conv", "convolution": "self.conv", "sub": "results[-1] -"}


class ExpandSilu(fxwidgets.Transform):
    def call_function(self, node):
        if node.target is not aten.silu.default:
            return None
        gate = node.graph.call_function(aten.sigmoid.default, node.args)
        return node.graph.call_function(aten.mul.Tensor, (node.args[0], gate))


def wrap_sines(graph_module):
    """The nodes that it adds have no metadata."""
    graph = graph_module.graph
    for node in graph.find_nodes(op="call_function", target=aten.sin.default):
        with graph.inserting_before(node):
            inner = graph.call_function(aten.neg.default, node.args)
            sine = graph.call_function(aten.sin.default, (inner,))
            node.replace_all_uses_with(graph.call_function(aten.neg.default, (sine,)))
        graph.erase_node(node)


def drop_dead_code(graph_module):
    graph_module.graph.eliminate_dead_code()


def rotate_names(graph_module):
    nodes = [node for node in graph_module.graph.nodes if node.op == "call_function"]
    names = [node.name for node in nodes]
    for node, name in zip(nodes, [*names[1:], names[0]], strict=True):
        node.name = name


def places(node, tables):
    """The (module, line) pairs of a node as it is sent."""
    pairs = [node[5:7], *(node[8].get("sources", []) if len(node) > 8 else [])]
    lines = tables["lines"]
    return [(tables["modules"][m], lines[at] and lines[at]["text"]) for m, at in pairs]


def successors(diff, name):
    replaced = (
        r.after for r in diff.replacements if name in [n.name for n in r.before]
    )
    paired = ([r.after] for r in diff.rows if r.before and r.before.name == name)
    return {node.name for node in next(replaced, None) or next(paired) if node}


def ask_front_end(report, starts):
    lineage = lineage_data(report.passes)
    asked = {"lineage": lineage, "passes": passes_data(report.passes)["rows"]}
    done = subprocess.run(
        ["node", Path(__file__).with_name("follow_nodes.mjs")],
        input=json.dumps(asked | {"starts": starts}),
        capture_output=True,
        check=True,
        text=True,
    )
    return lineage, json.loads(done.stdout)


def nodes_in_diffs(report):
    """Each call on each side of each step's diff: where it is, and its places there."""
    log = report.passes
    for index in (i for i in log.leaves() if log[i].changed):
        data = diff_data(ShownDiff.of(log, index, index), str)
        for kind, before, after, *_ in data["rows"]:
            before = before or (after if kind == "same" else None)
            for side, node in (("before", before), ("after", after)):
                if node and node[1] == "call_function":
                    start = {"pass": index, "node": node[0], "side": side}
                    yield start, kind, node, places(node, data)


def assert_true_places(report, node, found):
    operator = node[2].removeprefix("aten.").partition(".")[0].strip("_").lower()
    if operator in MADE_BY:
        assert MADE_BY[operator] in (found[0][1] or ""), (node, found)
    for module, text in found:
        if module is not None and text is not None:
            is_stock = hasattr(nn, report.modules[module].type)
            owner = report.modules[module.rpartition(".")[0] if is_stock else module]
            assert text in [line.strip() for line in owner.source.lines], (node, found)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_views_agree_on_every_node(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    passes = rng.sample(
        [ExpandSilu, wrap_sines, drop_dead_code, rotate_names], seed % 4
    )
    inputs = [torch.randn(batch, 4, 6) for batch in (2, 3)]
    options = {"exporter": "onnx"} if seed % 3 else {"decompose": True}
    report = explore(Wired(rng).eval(), inputs, passes=passes, probe=False, **options)
    assert report.outcome == "ok"
    log, listed = report.passes, passes_data(report.passes)
    nodes = [*nodes_in_diffs(report)]
    lineage, answers = ask_front_end(report, [start for start, *_ in nodes])
    pictures = {}

    def box(point, name):
        if point not in pictures:
            boxes = picture(report, point, "all", Focus("", "")).data()["boxes"]
            pictures[point] = {each["node"]: each for each in boxes}
        return pictures[point].get(name)

    for (start, kind, node, found), said in zip(nodes, answers, strict=True):
        index, name = start["pass"], start["node"]
        assert_true_places(report, node, found)
        assert places(said["node"], lineage) == found, start  # History
        if kind != "same":  # The passes that Modules' selection leaves lit.
            touched = [listed["modules"][m] for m in listed["rows"][index]["touched"]]
            assert all(module in touched for module, _ in found if module is not None)
        point, marked = said["graph"]["point"], said["graph"]["nodes"]
        if start["side"] == "after":
            assert (point, marked) == (index, [name])
            if drawn := box(index, name):  # Sizes and assertions are not drawn.
                lines = [drawn["line"], *drawn["otherLines"]]
                assert [at and at["text"] for at in lines] == [at for _, at in found]
                assert drawn["module"] == found[0][0]
        elif became := successors(log[index].diff, name):
            assert (point, {*marked}) == (index, became)
        else:
            assert (log[point].after, marked) == (log[index].before, [name])
            removals = [e["pass"] for e in said["history"] if e["kind"] == "removed"]
            assert index in removals
        if found[0][0] and "Sym" not in node[4]:
            for last in filter(None, (box(len(log) - 1, n) for n in said["final"])):
                assert found[0][0] in (last["module"], *last["fused"]), (start, last)
