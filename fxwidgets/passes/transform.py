"""A base class for passes, whole-graph or node by node."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from fxwidgets.compat.fake_values import (
    FakeTensorMode,
    as_fake,
    fake_mode_of,
    new_fake_mode,
)
from fxwidgets.compat.fx_nodes import inheriting_from, is_erased, node_location
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.passes.node_cache import NodeCache
from fxwidgets.passes.shapes import graph_modules
from fxwidgets.passes.snapshots import snapshot
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.values.nested import mapped

MAX_NODE_SECTIONS = 500

Sections = Mapping[str, "str | Sections"]

_diagnostics: ContextVar[DiagnosticLog | None] = ContextVar("diagnostics", default=None)


@contextmanager
def collecting_diagnostics(diagnostics: DiagnosticLog) -> Iterator[None]:
    """Collect the diagnostics of the transforms that run in the block."""
    token = _diagnostics.set(diagnostics)
    try:
        yield
    finally:
        _diagnostics.reset(token)


class Transform(PassBase):
    """A pass. Override ``transform``, or the methods named after FX's six opcodes.

    Each of those is given one node, subgraphs included. It may edit the node, or
    return another to take its place. Nodes that it creates go just after the given
    one, and inherit its module and source line.

    A transform is a ``PassBase``, so it also works in torch's ``PassManager``.

    >>> import torch
    >>> from fxwidgets import run_passes
    >>> class DoubleByAdding(Transform):
    ...     def call_function(self, node):
    ...         if node.target is torch.mul and node.args[1] == 2:
    ...             return node.graph.call_function(torch.add, (node.args[0],) * 2)
    >>> graph = torch.fx.symbolic_trace(lambda x: torch.mul(x, 2))
    >>> log = run_passes(graph, [DoubleByAdding], torch.ones(3))
    >>> log[0].changed, log[0].difference.close
    (True, True)

    Attributes:
        graph_module: The graph that it is running on.
        current_node: The node being visited, or the one whose visit raised.
    """

    graph_module: fx.GraphModule
    current_node: fx.Node | None = None
    _fake_mode: FakeTensorMode | None = None

    def transform(self, graph_module: fx.GraphModule) -> fx.GraphModule | None:
        """Edit the graph, or return a new one. By default, visit each node in order."""
        detailed = _log().verbosity <= logging.DEBUG
        visited = []
        for module in list(graph_modules(graph_module)):
            for node in list(module.graph.nodes):
                if is_erased(node):  # By the visit to an earlier node.
                    continue
                self.current_node = node
                given = node.format_node() if detailed else None
                replacement = self._visit(node)
                if given is not None:
                    visited.append(_visit_section(node, given, replacement))
        self.current_node = None
        if detailed:
            self._summarise(visited)
        return graph_module

    def placeholder(self, node: fx.Node) -> fx.Node | None:
        """Visit an input."""
        return None

    def get_attr(self, node: fx.Node) -> fx.Node | None:
        """Visit a read of a parameter, a buffer or a subgraph."""
        return None

    def call_function(self, node: fx.Node) -> fx.Node | None:
        """Visit a call of a function. In an exported graph, that is every operator."""
        return None

    def call_method(self, node: fx.Node) -> fx.Node | None:
        """Visit a call of a method of ``node.args[0]``."""
        return None

    def call_module(self, node: fx.Node) -> fx.Node | None:
        """Visit a call of a submodule."""
        return None

    def output(self, node: fx.Node) -> fx.Node | None:
        """Visit the output. Nodes created here go before it; edit ``node.args``."""
        return None

    @property
    def fake_mode(self) -> FakeTensorMode:
        """The mode of the graph's fake tensors, or a new one if it has none."""
        if self._fake_mode is None:
            self._fake_mode = fake_mode_of(self.graph_module.graph) or new_fake_mode()
        return self._fake_mode

    def make_fake(self, value: Any) -> Any:
        """``value``, however nested, with its tensors as fake ones of ``fake_mode``."""
        return mapped(lambda leaf: as_fake(leaf, self.fake_mode), value)

    def diagnose(
        self,
        rule: str,
        message: str | Callable[[], str],
        *,
        level: int = logging.INFO,
        node: fx.Node | None = None,
        sections: Sections | None = None,
    ) -> None:
        """Add a diagnostic, at the source line of ``node`` or of the current node.

        Args:
            message: If it is a function, it is called only if ``level`` is kept.
            sections: Detail by title. A value is text, or more sections.
        """
        log, node = _log(), node or self.current_node
        if level >= log.verbosity:
            location = node_location(node) if node else None
            details = _sections(sections or {})
            log.add(rule, level, message, location=location, sections=details)

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        """Run ``transform``, as ``PassBase`` requires."""
        self.graph_module, self.current_node, self._fake_mode = graph_module, None, None
        memory = NodeCache()
        before = snapshot(graph_module, memory)
        returned = self.transform(graph_module)
        result = graph_module if returned is None else returned
        for module in graph_modules(result):
            module.recompile()
        after = snapshot(result, memory)
        return PassResult(result, bool(diff_snapshots(before, after)))

    def _visit(self, node: fx.Node) -> fx.Node | None:
        visit = getattr(self, node.op)
        if getattr(visit, "__func__", None) is getattr(Transform, node.op):
            return None
        readers = list(node.users)
        with node.graph.inserting_before(_following(node)), inheriting_from(node):
            replacement = visit(node)
        if replacement is None or replacement is node:
            return None
        if not isinstance(replacement, fx.Node):
            raise TypeError(
                f"{type(self).__name__}.{node.op} returned a "
                f"{type(replacement).__name__}. Return the node that replaces "
                f"`{node.name}`, or None to keep it."
            )
        for reader in readers:
            if reader is not replacement and reader in node.users:
                reader.replace_input_with(node, replacement)
        if not node.users and node.op != "placeholder" and not is_erased(node):
            node.graph.erase_node(node)
        return replacement

    def _summarise(self, visited: list[Section]) -> None:
        changed = [section for section in visited if section.text]
        _log().add(
            "transform",
            logging.DEBUG,
            f"{type(self).__name__} visited {len(visited):,} nodes and rewrote "
            f"{len(changed):,}.",
            sections=tuple(changed[:MAX_NODE_SECTIONS]),
        )


def _log() -> DiagnosticLog:
    """Outside ``run_passes`` and ``explore``, diagnostics still reach ``logging``."""
    return _diagnostics.get() or DiagnosticLog()


def _following(node: fx.Node) -> fx.Node:
    """The node before which a visit to ``node`` inserts."""
    following = node if node.op == "output" else node.next
    while following.op == "placeholder":
        following = following.next
    return following


def _visit_section(node: fx.Node, given: str, replacement: fx.Node | None) -> Section:
    now = (replacement or node).format_node()
    where = node_location(node)
    title = f"{node.name} ({where})" if where else node.name
    return Section(title, "" if now == given else f"- {given}\n+ {now}")


def _sections(given: Sections) -> tuple[Section, ...]:
    return tuple(
        Section(title, sections=_sections(body))
        if isinstance(body, Mapping)
        else Section(title, str(body))
        for title, body in given.items()
    )
