"""One of a report's graphs, as shapes for the front end to draw.

Graphviz gives only positions. None of its markup reaches the page.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import graphviz

from fxwidgets.records.bisections import Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.report import Report
from fxwidgets.widgets.data.encoding import Json, finite
from fxwidgets.widgets.data.selection import is_node
from fxwidgets.widgets.data.source import line_data
from fxwidgets.widgets.graph import dot
from fxwidgets.widgets.graph.layout import lay_out
from fxwidgets.widgets.graph.outline import Box, Focus, Outline, opened_for, outline
from fxwidgets.widgets.graph.sources import EAGER, graph_at


@dataclass(frozen=True)
class Picture:
    """One graph, with the modules in ``opened`` open; ``None`` chooses them."""

    report: Report
    graph_id: int
    opened: Iterable[str] | None
    focus: Focus

    def to_graphviz(self) -> graphviz.Digraph:
        boxes = self._outline.boxes
        blamed = {i for i, box in enumerate(boxes) if self._has_culprit(box)}
        return dot.digraph(self._outline, self.report.modules, blamed)

    def data(self) -> Json:
        laid = lay_out(self.to_graphviz().source)
        objects = {entry["name"]: entry for entry in laid.get("objects", ())}
        tree = self.report.modules
        return {
            "opened": sorted(self._opened),
            "leftOut": self._outline.left_out,
            "bounds": _rectangle(laid.get("bb", "0,0,0,0")),
            "clusters": [
                {
                    "module": path,
                    "title": dot.cluster_title(path, tree),
                    "bounds": _rectangle(objects[f"cluster{number}"]["bb"]),
                }
                for number, path in enumerate(dot.clusters(self._outline))
            ],
            "boxes": [
                self._box(box) | {"bounds": _box_bounds(objects[f"n{index}"])}
                for index, box in enumerate(self._outline.boxes)
            ],
            "arrows": [_arrow(e["pos"]) for e in laid.get("edges", ()) if "pos" in e],
            "shapes": [
                [text, _point(objects[f"s{number}"]["pos"])]
                for (_, text), number in dot.arrow_shapes(self._outline).items()
            ],
            "index": [[n.name, n.target, n.module] for n in self._graph.nodes],
        }

    @cached_property
    def _graph(self) -> Snapshot:
        return graph_at(self.report, self.graph_id, keep=self.focus.node)

    @cached_property
    def _opened(self) -> set[str]:
        return opened_for(self._graph, self.opened, self.focus)

    @cached_property
    def _outline(self) -> Outline:
        return outline(self._graph, self._opened, self.focus)

    @cached_property
    def _changes(self) -> dict[str, str]:
        if self.graph_id == EAGER:
            return {}
        rows = self.report.passes[self.graph_id].diff.rows
        return {r.after.name: r.kind for r in rows if r.after and r.kind != "same"}

    @cached_property
    def _measured(self) -> dict[str, Item]:
        searches = (s for s in self.report.bisections if s.over == "nodes")
        return {item.name: item for search in searches for item in search.items}

    def _box(self, box: Box) -> Json:
        first = box.nodes[0]
        changes = {self._changes.get(node.name) for node in box.nodes}
        change = changes.pop() if len(changes) == 1 else "changed"
        return {
            "lines": dot.box_lines(box, self.report.modules),
            "module": box.module or first.module,
            "node": None if box.module else first.name,
            "line": None if box.module else line_data(first.location),
            "text": box.module or str(first),
            "terminal": first.opcode in ("placeholder", "output"),
            "hasCulprit": self._has_culprit(box),
            "change": change,
            "error": finite(self._error(box)),
        }

    def _has_culprit(self, box: Box) -> bool:
        culprits = self.report.culprits
        return any(_is_blamed(node, c) for c in culprits for node in box.nodes)

    def _error(self, box: Box) -> float | None:
        """A module's error against eager, else the worst of its nodes' errors."""
        tree = self.report.modules
        if box.module and box.module in tree and tree[box.module].error is not None:
            return tree[box.module].error
        errors = [
            item.inherited_error if item.own_error is None else item.own_error
            for node in box.nodes
            for name in (node.name, *node.origins)
            if (item := self._measured.get(name))
            and (is_node(item, node) or self._graph.dialect == "onnx")
        ]
        return max((error for error in errors if error is not None), default=None)


def _is_blamed(node: GraphNode, culprit: Culprit) -> bool:
    if node.name in culprit.onnx_nodes:
        return True
    if node.module != culprit.module:
        return False
    if node.name in (culprit.node, *culprit.nodes):
        return node.target.startswith(culprit.op or "")
    index = node.location and (node.location.file, node.location.line)
    return culprit.node is None and index == (culprit.file, culprit.line)


def _point(text: str) -> tuple[float, float]:
    """Graphviz's y axis points up, and SVG's down."""
    x, y = text.split(",")[-2:]
    return float(x), -float(y)


def _rectangle(text: str) -> list[float]:
    left, bottom, right, top = map(float, text.split(","))
    return [left, -top, right - left, top - bottom]


def _box_bounds(laid: Json) -> list[float]:
    x, y = _point(laid["pos"])
    width, height = float(laid["width"]) * 72, float(laid["height"]) * 72
    return [x - width / 2, y - height / 2, width, height]


def _arrow(spline: str) -> Json:
    words = spline.split(";")[0].split()
    return {
        "curve": [_point(word) for word in words if word[0] not in "es"],
        "tip": next((_point(word) for word in words if word[0] == "e"), None),
    }
