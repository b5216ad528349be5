"""A selection stays whole as it passes between Python and linked views."""

from itertools import permutations

import ipywidgets
import pytest
import torch
from torch import nn

from fxwidgets import GraphView, ModuleView, PassView, explore
from tests.widgets.reports import layered, limited

PICKED = {
    "selected_node": "addmm_2",
    "selected_module": "layers.2",
    "selected_pass": 0,
}
EARLIER = {"selected_module": "layers.0", "selected_node": "relu_0"}


def selection(view):
    return {name: getattr(view, name) for name in PICKED}


@pytest.mark.parametrize(
    ("module", "node"),
    [("layers.1", None), (None, None), ("layers", "relu_0"), ("", "relu_0")],
)
def test_a_new_module_clears_a_node_only_if_that_is_outside_it(module, node):
    view = PassView(layered(3), **EARLIER)
    view.selected_module = module
    assert view.selected_node == node


def test_a_new_module_clears_a_line_only_if_it_does_not_run_it():
    view = ModuleView(limited(), selected_module="layers.1")
    view.selected_line = ("stack.py", 7)
    view.selected_module = "layers.2"
    assert view.selected_line == ("stack.py", 7)

    view.selected_module = "layers.1"
    view.selected_line = ("stack.py", 6)
    view.selected_module = "layers.2"
    assert view.selected_line is None


@pytest.mark.parametrize("order", [*permutations(PICKED)])
def test_links_carry_a_node_in_any_order(order):
    report = layered(3)
    one, other = PassView(report, **PICKED), GraphView(report)
    for name in order:
        ipywidgets.link((one, name), (other, name))
    assert selection(other) == PICKED

    for name in order:
        setattr(other, name, EARLIER.get(name, 0))
    assert selection(one) == selection(other) == PICKED | EARLIER

    one.set_state({name: PICKED[name] for name in order})  # As a click does.
    assert selection(one) == selection(other) == PICKED


@pytest.mark.slow
def test_a_fused_node_stays_selected_in_each_of_its_modules():
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Tanh()).eval()
    report = explore(model, torch.ones(1, 2, 4), exporter="onnx", progress=False)
    (conv,) = (n for n in report.passes[-1].after.nodes if n.target == "Conv")
    view, kept = GraphView(report, selected_node=conv.name), []
    for module in "012":
        view.selected_module = module
        kept.append(view.selected_node)
    assert kept == [conv.name, conv.name, None]
