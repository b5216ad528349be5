"""The boxes and arrows of a graph whose modules are partly collapsed."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.modules import ancestors, is_within

MAX_BOXES = 300
MIN_INITIAL_BOXES = 7

Arrows = dict[tuple[int, int], list[str]]


@dataclass(slots=True)
class Box:
    """One node, or all the nodes of a collapsed module.

    Attributes:
        module: The collapsed module; ``None`` for a single node.
        cluster: The open module that it is drawn in; ``""`` for none.
        fused: The other modules that its nodes come from.
    """

    module: str | None
    cluster: str
    nodes: list[GraphNode] = field(default_factory=list)
    fused: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Outline:
    """What to draw.

    Attributes:
        arrows: The shapes that flow from one box to another, by their indices.
        left_out: How many boxes were too far from the focus to be drawn.
    """

    boxes: list[Box]
    arrows: Arrows
    left_out: int = 0


@dataclass(frozen=True, slots=True)
class Focus:
    """The module and node that the picture centres on."""

    module: str | None = None
    node: str | None = None

    def index_in(self, boxes: list[Box]) -> int | None:
        """The box of the node, else the first box of the module."""
        nodes = [(i, node) for i, box in enumerate(boxes) for node in box.nodes]
        found = [i for i, node in nodes if node.name == self.node]
        if not found and self.module:
            found = [i for i, n in nodes if is_within(n.module or "", self.module)]
        return found[0] if found else None


def outline(graph: Snapshot, opened: Collection[str], focus: Focus) -> Outline:
    """``graph`` with every module collapsed but the ``opened``, cut down if large."""
    boxes: list[Box] = []
    collapsed: dict[str, int] = {}
    box_of: dict[str, int] = {}
    for node in graph.nodes:
        chain = _chain(node)
        module = next((path for path in chain if path not in opened), None)
        if module is None:
            index = len(boxes)
            boxes.append(Box(None, chain[-1] if chain else ""))
        elif (index := collapsed.setdefault(module, len(boxes))) == len(boxes):
            boxes.append(Box(module, module.rpartition(".")[0]))
        boxes[index].nodes.append(node)
        box_of[node.name] = index
    whole = Outline(boxes, _arrows(graph, box_of))
    if len(boxes) <= MAX_BOXES:
        return whole
    return _around(whole, focus.index_in(boxes) or 0)


def opened_for(graph: Snapshot, opened: Iterable[str] | None, focus: Focus) -> set[str]:
    """The modules to open so that ``focus`` shows. ``None`` picks a default."""
    node = next((n for n in graph.nodes if n.name == focus.node), None)
    wanted = set(_chain(node) if node else ancestors(focus.module or ""))
    if opened is not None:
        return wanted | set(opened)
    wanted.add(focus.module or "")
    # Many models are one wrapper around everything, which would be a single box.
    while len(boxes := outline(graph, wanted, focus).boxes) < MIN_INITIAL_BOXES:
        closed = [box for box in boxes if box.module]
        if not closed:
            break
        wanted.add(max(closed, key=lambda box: len(box.nodes)).module or "")
    return wanted


def every_module(graph: Snapshot) -> set[str]:
    return {path for node in graph.nodes for path in _chain(node)}


def _chain(node: GraphNode) -> list[str]:
    """The modules around a node, outermost first and without the root."""
    if not node.module or node.opcode in ("placeholder", "output"):
        return []
    return [*ancestors(node.module)[1:], node.module]


def _arrows(graph: Snapshot, box_of: dict[str, int]) -> Arrows:
    shapes = {node.name: node.shape for node in graph.nodes}
    carried: dict[tuple[int, int], dict[str, str]] = {}
    for node in graph.nodes:
        for name in node.inputs:
            tail, head = box_of.get(name), box_of.get(node.name)
            if tail is not None and head is not None and tail != head:
                carried.setdefault((tail, head), {})[name] = shapes[name]
    return {ends: list(values.values()) for ends, values in carried.items()}


def _around(whole: Outline, centre: int) -> Outline:
    """The ``MAX_BOXES`` boxes nearest to ``centre``, by breadth-first search."""
    neighbours: list[list[int]] = [[] for _ in whole.boxes]
    for tail, head in whole.arrows:
        neighbours[tail].append(head)
        neighbours[head].append(tail)
    kept, queue = {centre}, deque([centre])
    while queue and len(kept) < MAX_BOXES:
        here = queue.popleft()
        # A mask that feeds every layer must not fill the budget with its users.
        nearest = sorted(neighbours[here], key=lambda index: abs(index - centre))[:8]
        fresh = [p for p in nearest if p not in kept][: MAX_BOXES - len(kept)]
        kept.update(fresh)
        queue.extend(fresh)
    indices = {old: new for new, old in enumerate(sorted(kept))}
    arrows = {
        (indices[tail], indices[head]): shapes
        for (tail, head), shapes in whole.arrows.items()
        if tail in indices and head in indices
    }
    boxes = [whole.boxes[old] for old in indices]
    return Outline(boxes, arrows, left_out=len(whole.boxes) - len(boxes))
