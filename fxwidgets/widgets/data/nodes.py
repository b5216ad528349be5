"""Nodes as every view shows them: with all their sources, and with readable names."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from fxwidgets.records.diffing.links import is_call
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.lineage import UNKNOWN, NodeSource, Side, lineage_of, sources_of
from fxwidgets.records.modules import ancestors
from fxwidgets.records.passes import PassLog
from fxwidgets.records.source import Location
from fxwidgets.widgets.data.encoding import Json, Table
from fxwidgets.widgets.data.source import line_data

MAX_WEIGHT_NAME = 20

# How torch.export names the parameters, buffers and constants that it lifts to inputs,
# and how it names every input before that renaming.
LIFTED = ("p_", "b_", "c_")
_ANONYMOUS = re.compile(r"arg\d+_\d+")
_PUNCTUATION = re.compile(r"[^a-z0-9]")


class ShownGraph:
    """The graph before or after a pass."""

    def __init__(self, log: PassLog, index: int, side: Side) -> None:
        self._log, self._index = log, index
        self._graph = log[index].before if side == "before" else log[index].after
        self._known = lineage_of(log).sources(index, side)

    def sources(self, node: GraphNode) -> tuple[NodeSource, ...]:
        """Its modules and lines, the main one first. A weight has its reader's."""
        found = sources_of(node, self._known)
        if found[0] == UNKNOWN and (reader := self._readers.get(node.name)):
            return sources_of(reader, self._known)[:1]
        return found

    def is_plain(self, node: GraphNode) -> bool:
        """Whether its own module and line are its only source, as for nearly all."""
        return node.module is not None and node.name not in self._known

    def module(self, node: GraphNode) -> str | None:
        return node.module if self.is_plain(node) else self.sources(node)[0].module

    def modules(self, nodes: Iterable[GraphNode]) -> set[str | None]:
        """All that any of these nodes comes from."""
        found: set[str | None] = set()
        for node in nodes:
            if self.is_plain(node):
                found.add(node.module)
            else:
                found.update(source.module for source in self.sources(node))
        return found

    @cached_property
    def input_names(self) -> dict[str, str]:
        """What each input is called once the outermost pass around this one ends."""
        log, start = self._log, self._index
        outermost = next((i for i in range(start, -1, -1) if log[i].depth == 0), start)
        now = _inputs(self._graph)
        if not any(map(_ANONYMOUS.fullmatch, now)):
            return dict(zip(now, now, strict=True))
        later = _inputs(log[outermost].after)
        # A later pass lifts constants, to between the weights and the arguments.
        if len(later) > len(now):
            later = [name for name in later if not name.startswith("c_")]
        return dict(zip(now, later if len(now) == len(later) else now, strict=True))

    @cached_property
    def labels(self) -> dict[str, str]:
        """The name to show, for the inputs and weights whose own is hard to read."""
        names = self.input_names
        labels = {name: label for name, label in names.items() if label != name}
        for name, reader in self._readers.items():
            if len(full := names.get(name, name)) > MAX_WEIGHT_NAME:
                module = sources_of(reader, self._known)[0].module
                labels[name] = _shortened(full, module or "")
        return labels

    @cached_property
    def _readers(self) -> dict[str, GraphNode]:
        """The first call that reads each weight or constant."""
        weights = {n.name for n in self._graph.nodes if n.opcode == "get_attr"}
        names = self.input_names
        weights.update(name for name in names if names[name].startswith(LIFTED))
        return {
            name: node
            for node in (reversed(self._graph.nodes) if weights else ())
            for name in node.inputs
            if name in weights and is_call(node)
        }


def _inputs(graph: Snapshot) -> list[str]:
    return [n.name for n in graph.nodes if n.opcode == "placeholder" and not n.scope]


def _shortened(name: str, reader: str) -> str:
    """``p_layers_0_attn_q_proj_weight`` as ``…q_proj.weight``."""
    bare = name[2:] if name.startswith(LIFTED) else name
    for path in [reader, *reversed(ancestors(reader))]:
        start = _PUNCTUATION.sub("_", f"{path}.".lower())
        if path and _PUNCTUATION.sub("_", bare.lower()).startswith(start):
            steps = path.split(".")
            owner = ".".join(steps[-2:] if steps[-1].isdigit() else steps[-1:])
            return f"{'…' * (owner != path)}{owner}.{bare[len(start) :]}"
    return name


class NodeWriter:
    """Writes nodes as arrays, with their modules and source lines in tables."""

    def __init__(self, format_shape: Callable[[str], str] = str) -> None:
        self._format_shape = format_shape
        self._modules: Table[str | None] = Table()
        self._lines: Table[Location | None] = Table()

    def __call__(self, node: GraphNode, graph: ShownGraph) -> list[object]:
        """As ``Fx.GraphNode``, whose last item is left out if it would be empty."""
        main, *others = graph.sources(node)
        labels, args = graph.labels, node.args
        more: Json = {"sources": [*map(self._source, others)]} if others else {}
        if node.name in labels:
            more["label"] = labels[node.name]
        if not labels.keys().isdisjoint(node.inputs):
            names = (*(labels.get(name, name) for name in node.inputs), "")
            more["args"] = args
            args = "".join(a + b for a, b in zip(node.arguments, names, strict=True))
        if node.rule:
            more["rule"] = node.rule
        shape = self._format_shape(node.shape)
        written = [node.name, node.opcode, node.target, args, shape]
        return [*written, *self._source(main), node.scope, *[more] * bool(more)]

    def _source(self, source: NodeSource) -> list[int]:
        return [self._modules.place(source.module), self._lines.place(source.location)]

    def tables(self) -> Json:
        lines = [line_data(line) for line in self._lines.values]
        return {"modules": self._modules.values, "lines": lines}
