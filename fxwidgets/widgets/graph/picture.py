"""One of a report's graphs, as shapes for the front end to draw.

Graphviz gives only positions. None of its markup reaches the page.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import graphviz

from fxwidgets.records.bisections import Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.delegation import Delegation
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.lineage import NodeSource, Sources, lineage_of
from fxwidgets.records.modules import is_within
from fxwidgets.records.report import Report
from fxwidgets.widgets.data.delegation import Operators, operators_in, placement
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.errors import (
    Errors,
    item_errors,
    module_errors,
    worst_error,
)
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
                    "errors": self._errors(path, ()),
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
            "index": [
                [n.name, n.target, n.module, *(s.module for s in self._others(n))]
                for n in self._graph.nodes
            ],
        }

    @cached_property
    def _graph(self) -> Snapshot:
        return graph_at(self.report, self.graph_id, keep=self.focus.node)

    @cached_property
    def _opened(self) -> set[str]:
        return opened_for(self._graph, self.opened, self.focus)

    @cached_property
    def _outline(self) -> Outline:
        drawn = outline(self._graph, self._opened, self.focus)
        for box in drawn.boxes:
            own = box.module or box.nodes[0].module or ""
            paths = (source.module for n in box.nodes for source in self._others(n))
            others = (p for p in paths if p and p != own)
            outside = (p for p in others if not (box.module and is_within(p, own)))
            box.fused = [*dict.fromkeys(outside)]
        return drawn

    def _others(self, node: GraphNode) -> tuple[NodeSource, ...]:
        """A fused node's sources, besides the one that it is drawn in."""
        return self._sources.get(node.name, ())[1:]

    @cached_property
    def _sources(self) -> Sources:
        if self.graph_id == EAGER:
            return {}
        return lineage_of(self.report.passes).sources(self.graph_id, "after")

    @cached_property
    def _changes(self) -> dict[str, str]:
        if self.graph_id == EAGER:
            return {}
        rows = self.report.passes[self.graph_id].diff.rows
        return {r.after.name: r.kind for r in rows if r.after and r.kind != "same"}

    @cached_property
    def _measured(self) -> dict[str, list[Item]]:
        """By name, which the graphs of two searches may give to different nodes."""
        found: dict[str, list[Item]] = {}
        for search in self.report.bisections:
            for item in search.items if search.over == "nodes" else ():
                found.setdefault(item.name, []).append(item)
        return found

    def _box(self, box: Box) -> Json:
        first = box.nodes[0]
        changes = {self._changes.get(node.name) for node in box.nodes}
        change = changes.pop() if len(changes) == 1 else "changed"
        return {
            "lines": dot.box_lines(box, self.report.modules),
            "module": box.module or first.module,
            "node": None if box.module else first.name,
            "line": None if box.module else line_data(first.location),
            "fused": box.fused,
            "otherLines": [
                line_data(s.location) for s in self._others(first) if not box.module
            ],
            "text": box.module or str(first),
            "terminal": first.opcode in ("placeholder", "output"),
            "hasCulprit": self._has_culprit(box),
            "change": change,
            "errors": self._errors(box.module, box.nodes),
            "placement": self._placement(box),
        }

    @cached_property
    def _delegation(self) -> tuple[Delegation, Operators] | None:
        log, groups = self.report.passes, self.report.groups
        if self.graph_id == EAGER or log[self.graph_id].group >= len(groups):
            return None
        found = groups[log[self.graph_id].group].delegation
        return (found, operators_in(found, log, self.graph_id)) if found else None

    def _placement(self, box: Box) -> Json | None:
        if self._delegation is None:
            return None
        delegation, operators = self._delegation
        held = (operators.get(node.name, ()) for node in box.nodes)
        return placement(delegation, {number for each in held for number in each})

    def _has_culprit(self, box: Box) -> bool:
        culprits, is_onnx = self.report.culprits, self._graph.dialect == "onnx"
        return any(_is_blamed(node, c, is_onnx) for c in culprits for node in box.nodes)

    def _errors(self, module: str | None, nodes: Iterable[GraphNode]) -> Errors:
        """The worst errors of these. A module's inherited error is its outputs'."""
        tree = self.report.modules
        whole = module_errors(tree[module]) if module and module in tree else Errors()
        each = [item_errors(item) for node in nodes for item in self._items(node)]
        return Errors(
            worst_error([whole.own, *(errors.own for errors in each)]),
            whole.inherited or worst_error(errors.inherited for errors in each),
        )

    def _items(self, node: GraphNode) -> list[Item]:
        """The searched items that are this node, or that it was translated from."""
        if self._graph.dialect != "onnx":
            return [i for i in self._measured.get(node.name, ()) if is_node(i, node)]
        # A constant that a translation made has none of that node's error.
        names = (node.name, *node.origins) if node.inputs else (node.name,)
        found = (self._measured.get(name, ()) for name in names)
        modules = {None, node.module, *(each.module for each in self._others(node))}
        own = ([i for i in items if i.module in modules] for items in found)
        return next(filter(None, own), [])


def _is_blamed(node: GraphNode, culprit: Culprit, is_onnx: bool) -> bool:
    if node.name in culprit.onnx_nodes:
        return True
    if node.module != culprit.module:
        return False
    if is_onnx and {*node.origins} & {culprit.node, *culprit.nodes}:
        return True  # It was translated from the FX node at fault.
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
