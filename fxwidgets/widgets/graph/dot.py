"""An outline in Graphviz's language."""

from collections.abc import Collection

import graphviz

from fxwidgets.records.diffing.links import short_operator
from fxwidgets.records.modules import ModuleTree, ancestors
from fxwidgets.records.notation import counted
from fxwidgets.widgets.data.encoding import Table
from fxwidgets.widgets.graph.outline import Box, Outline

# Far above any real shape or name. It keeps a hostile one from stalling the layout.
MAX_LABEL = 200

# Every monospaced font is 0.6 em wide, so a browser's text fits Graphviz's boxes.
_FONT = {"fontname": "Courier", "fontsize": "12"}
_SHAPE = {"shape": "plain", "style": "", "fontsize": "10", "fontcolor": "#4b5563"}
_BLAMED = {"color": "#b3261e", "fillcolor": "#fbe4e2", "penwidth": "2"}


def digraph(
    outline: Outline, tree: ModuleTree, blamed: Collection[int] = ()
) -> graphviz.Digraph:
    """Box ``i`` is the node ``n{i}``, and cluster ``i`` the subgraph ``cluster{i}``.

    The shapes on arrows are nodes too, ``s{i}``: dot keeps no room for an edge's label
    in a nested cluster, and bends the edge out of the cluster to reach it.
    """
    shapes = arrow_shapes(outline)
    leaving: dict[int, list[tuple[int, str]]] = {}
    for (tail, text), number in shapes.items():
        leaving.setdefault(tail, []).append((number, text))
    inside: dict[str, list[int]] = {}
    for index, box in enumerate(outline.boxes):
        inside.setdefault(box.cluster, []).append(index)
    below: dict[str, list[tuple[int, str]]] = {}
    for number, path in enumerate(clusters(outline)):
        below.setdefault(path.rpartition(".")[0], []).append((number, path))

    def fill(graph: graphviz.Digraph, path: str) -> None:
        for index in inside.get(path, ()):
            box = outline.boxes[index]
            style = {"fillcolor": "#e8eef7"} if box.module else {}
            style |= _BLAMED if index in blamed else {}
            graph.node(f"n{index}", _label(*box_lines(box, tree)), **style)
            for number, text in leaving.get(index, ()):
                graph.node(f"s{number}", _label(text), **_SHAPE)
                graph.edge(f"n{index}", f"s{number}", arrowhead="none", weight="8")
        for number, inner in below.get(path, ()):
            with graph.subgraph(name=f"cluster{number}") as cluster:
                cluster.attr(label=_label(cluster_title(inner, tree)))
                fill(cluster, inner)

    graph = graphviz.Digraph(
        graph_attr=_FONT
        | {"labeljust": "l", "style": "rounded", "color": "#8a8f98"}
        | {"ranksep": "0.14", "nodesep": "0.3", "nslimit": "8", "mclimit": "0.5"},
        node_attr=_FONT
        | {"shape": "box", "style": "rounded,filled", "fillcolor": "white"}
        | {"height": "0.3", "margin": "0.14,0.06"},
        edge_attr={"arrowsize": "0.6", "color": "#6b7280"},
    )
    fill(graph, "")
    for (tail, head), carried in outline.arrows.items():
        if text := _shape_text(carried):
            graph.edge(f"s{shapes[tail, text]}", f"n{head}")
        else:
            graph.edge(f"n{tail}", f"n{head}", minlen="2")
    return graph


def clusters(outline: Outline) -> list[str]:
    """The paths of the open modules, each after its ancestors."""
    paths = (p for box in outline.boxes for p in (*ancestors(box.cluster), box.cluster))
    return [path for path in dict.fromkeys(paths) if path]


def box_lines(box: Box, tree: ModuleTree) -> list[str]:
    names = ", ".join(path.rpartition(".")[2] for path in box.fused)
    fused = [_clipped(f"with {names} fused in")] if names else []
    if box.module:
        size = counted(len(box.nodes), "node")
        kind = tree[box.module].type if box.module in tree else size
        return [_clipped(f"▸ {box.module.rpartition('.')[2]}"), _clipped(kind), *fused]
    node = box.nodes[0]
    labels = {"placeholder": node.target or node.name, "get_attr": node.name}
    return [_clipped(labels.get(node.opcode) or short_operator(node)), *fused]


def cluster_title(path: str, tree: ModuleTree) -> str:
    kind = f" ({tree[path].type})" if path in tree else ""
    return _clipped(f"▾ {path.rpartition('.')[2]}{kind}")


def arrow_shapes(outline: Outline) -> dict[tuple[int, str], int]:
    """A number for each box and shape that leaves it. One that fans out counts once."""
    found: Table[tuple[int, str]] = Table()
    return {
        (tail, text): found.place((tail, text))
        for (tail, _), carried in outline.arrows.items()
        if (text := _shape_text(carried))
    }


def _shape_text(carried: list[str]) -> str:
    tensors = [shape for shape in carried if "[" in shape]
    more = f" +{len(tensors) - 1}" if len(tensors) > 1 else ""
    return _clipped(tensors[0]) + more if tensors else ""


def _clipped(text: str) -> str:
    shown = "".join(c if c.isprintable() else " " for c in text[: MAX_LABEL + 1])
    return shown if len(shown) <= MAX_LABEL else shown[: MAX_LABEL - 1] + "…"


def _label(*lines: str) -> str:
    """Lines in which no backslash, entity or angle bracket means anything to DOT."""
    literal = (graphviz.escape(line.replace("&", "&amp;")) for line in lines)
    label: str = graphviz.nohtml(r"\n".join(literal))
    return label
