"""Which boxes are drawn, and laying them out with real Graphviz."""

from dataclasses import replace
from xml.etree import ElementTree

import pygraphviz
import pytest
import torch

from fxwidgets import GraphView, explore, record_passes
from fxwidgets.records.report import Report
from fxwidgets.widgets.answers import picture
from fxwidgets.widgets.data.diffs import ShownDiff, diff_data
from fxwidgets.widgets.graph import layout
from fxwidgets.widgets.graph.outline import MAX_BOXES, Focus
from fxwidgets.widgets.graph.sources import graph_ids, initial_graph_id, shape_formatter
from tests.widgets.reports import HOSTILE, layered, worded


def boxes(data):
    return [box["node"] or box["module"] for box in data["boxes"]]


def test_modules_are_collapsed_except_on_the_way_to_the_focus():
    data = picture(layered(3), 0, (), Focus("layers.1", "addmm_1")).data()
    inside = ["permute_1", "addmm_1", "relu_1", "tanh_1"]
    assert boxes(data) == ["x", "layers.0", *inside, "layers.2", "output"]
    assert [cluster["module"] for cluster in data["clusters"]] == ["layers", "layers.1"]
    assert {text for text, _ in data["shapes"]} == {"f32[batch, 8]"}
    tops = [box["bounds"][1] for box in data["boxes"]]
    assert tops == sorted(tops)


def test_a_graph_too_large_to_draw_is_drawn_around_the_focus():
    data = picture(layered(1_000), 0, "all", Focus(node="relu_700")).data()
    assert {"relu_690", "relu_700", "relu_710"} <= set(boxes(data))
    assert (len(data["boxes"]), data["leftOut"]) == (MAX_BOXES, 4_002 - MAX_BOXES)


def test_weights_are_left_out_of_every_graph_in_a_real_export():
    with record_passes() as log:
        torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    report = Report(passes=log)
    assert len(graph_ids(report)) > 1
    for graph_id in graph_ids(report):
        assert len(picture(report, graph_id, None, Focus()).data()["boxes"]) == 3


def test_arrows_and_diffs_name_dimensions_as_the_module_table_does():
    inputs = [torch.ones(2, 4), torch.ones(3, 4)]
    report = explore(torch.nn.Linear(4, 5), inputs, decompose=False, progress=False)
    data = picture(report, initial_graph_id(report), None, Focus()).data()
    assert [text for text, _ in data["shapes"]] == ["f32[batch, 4]", "f32[batch, 5]"]
    diff = diff_data(ShownDiff.of(report.passes, 0, 0), shape_formatter(report, 0))
    assert "f32[batch, 5]" in str(diff)


def test_names_stay_text_in_dot():
    name = HOSTILE[-24:]
    drawn = GraphView(worded(name), selected_node=name).to_graphviz()
    laid = layout.lay_out(drawn.source)
    assert len(laid["objects"]) == 6  # A cluster, three boxes and two shapes.
    svg = pygraphviz.AGraph(string=drawn.source).draw(format="svg", prog="dot")
    texts = [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]
    assert name in texts


def test_the_pygraphviz_wheel_replaces_dot(monkeypatch):
    monkeypatch.setenv("PATH", "")
    data = picture(layered(2), 0, ("layers",), Focus()).data()
    assert boxes(data) == ["x", "layers.0", "layers.1", "output"]
    assert sum(arrow["tip"] is not None for arrow in data["arrows"]) == 3


def test_without_graphviz_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(layout, "find_spec", lambda name: None)
    with pytest.raises(layout.LayoutError, match="pip install pygraphviz"):
        layout.lay_out("digraph { a -> b }")


def test_a_layout_is_stopped_at_its_time_limit():
    edges = "".join(f"{a} -> {b};" for a in range(150) for b in range(a))
    with pytest.raises(layout.LayoutError, match=r"in 0\.2 s"):
        layout.lay_out(f"digraph {{{edges}}}", time_limit=0.2)


def test_a_report_with_no_graph_says_so():
    with pytest.raises(ValueError, match="no graph to draw"):
        GraphView(replace(layered(1), passes=Report().passes)).to_graphviz()
