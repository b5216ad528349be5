"""Small models and passes whose nodes are renamed, fused or broken on the way."""

import torch
import torch.nn.functional as F
from torch import nn

import fxwidgets
from tests.exploring import explore

aten = torch.ops.aten


class Gated(nn.Module):
    """Decomposing ``silu`` makes a ``mul``, which takes the other one's name."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        h = F.silu(self.fc(x))
        return h * x


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = (
            nn.Conv1d(3, 8, 3),
            nn.BatchNorm1d(8),
            nn.Dropout(),
        )

    def forward(self, x):
        x = self.conv(x)
        x = self.norm(x)
        return self.drop(x).relu()


class Peaks(Gated):
    def forward(self, x):
        return self.fc(x).cummax(1).values


class FuseLinears(fxwidgets.Transform):
    """Makes one layer of two. Its bias is wrong."""

    def call_function(self, node):
        first = node.args[0] if node.target is aten.linear.default else None
        if first is None or first.target is not aten.linear.default:
            return None
        (x, w1, b1), (_, w2, b2) = first.args, node.args
        weight = node.graph.call_function(aten.matmul.default, (w2, w1))
        bias = node.graph.call_function(aten.add.Tensor, (b1, b2))
        return node.graph.call_function(aten.linear.default, (x, weight, bias))


def drop_dead_code(graph_module):
    graph_module.graph.eliminate_dead_code()


def transposes(graph_module):
    for node in graph_module.graph.find_nodes(
        op="call_function", target=aten.silu.default
    ):
        node.target = aten.t.default


def shifting():
    """A pass that changes nothing the first time, and the results the second."""
    calls = []

    def shift(graph_module):
        calls.append(None)
        if len(calls) == 2:
            (node,) = graph_module.graph.find_nodes(
                op="call_function", target=aten.mul.Tensor
            )
            node.target = aten.add.Tensor

    return shift


def run(model, shape=(2, 4), **options):
    torch.manual_seed(0)
    return explore(model().eval(), torch.randn(shape), probe=False, **options)


def decomposed():
    return run(Gated, decompose=True)


def folded():
    return run(Stem, (2, 3, 8), exporter="onnx")


def wrongly_fused():
    def model():
        return nn.Sequential(
            nn.LayerNorm(4), nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh()
        )

    return run(model, passes=[drop_dead_code, FuseLinears, drop_dead_code])


def shifted_twice():
    return run(Gated, passes=[shift := shifting(), drop_dead_code, shift])


def index_of(report, title):
    """The first step with this title that changed the graph or failed."""
    log = report.passes
    named = (i for i in log.leaves() if log[i].plain_title == title)
    return next(i for i in named if log[i].changed or log[i].error)
