"""The errors of modules and nodes are judged as the verdict's are."""

import pytest
import torch
from torch import nn

from fxwidgets import ExportExplorer, explore
from tests.error_cases import NeighbourSum, loud

pytestmark = pytest.mark.slow


def test_a_module_may_round_as_far_as_the_verdict_allows():
    report = loud()
    gain = report.modules["0"]
    assert (report.outcome, gain.error > 0.01, gain.close) == ("ok", True, True)


def test_a_given_tolerance_holds_for_modules_too():
    report = loud(atol=1e-4, rtol=1e-3)
    closeness = {path: module.close for path, module in report.modules.items()}
    assert (report.outcome, closeness) == ("ok", {"": True, "0": False, "1": True})


def test_only_the_faulty_node_has_its_own_error_and_only_later_ones_inherit_it():
    items = loud(NeighbourSum()).bisections[-1].items
    assert [(i.name, i.own_close, i.inherited_close) for i in items] == [
        ("tanh", True, True),
        ("sub", True, True),
        ("mul", True, True),
        ("avg_pool2d", False, False),
        ("add", True, False),
    ]
    assert items[2].inherited_error > 0.01


class EndsInTheRoot(nn.Module):
    """The root's last node is not its worst output."""

    def __init__(self):
        super().__init__()
        self.pool = NeighbourSum()

    def forward(self, x):
        return self.pool(x), x.neg()


def test_the_roots_error_is_the_verdicts_and_not_its_last_nodes():
    x = torch.ones(1, 3, 3)
    root = explore(EndsInTheRoot(), x, exporter="onnx", progress=False).modules[""]
    assert (root.error, root.close) == (pytest.approx(9 - 1), False)


def test_a_wrong_pass_gives_the_root_the_verdicts_error():
    def negate(graph_module):
        for node in graph_module.graph.find_nodes(
            op="call_function", target=torch.ops.aten.relu.default
        ):
            node.target = torch.ops.aten.neg.default

    report = explore(nn.ReLU(), torch.ones(2), passes=[negate], progress=False)
    assert (report.modules[""].error, report.modules[""].close) == (2.0, False)
    assert [item.own_close for item in report.bisections[0].items] == [False]


def test_exporting_a_module_alone_keeps_the_error_that_it_inherits():
    model = nn.Sequential(NeighbourSum(), nn.ReLU())
    explorer = ExportExplorer(model, torch.ones(1, 3, 3), exporter="onnx")
    relu = explorer.export_module("1")
    assert (relu.own_error, relu.own_close) == (0.0, True)
    assert (relu.error, relu.close) == (pytest.approx(9 - 1), False)
