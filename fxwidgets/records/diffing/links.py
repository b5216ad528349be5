"""A diff as links from the nodes before a pass to the nodes that they became."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from fxwidgets.records.collector import collector_paused
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.graphs import GraphNode

LinkKind = Literal[
    "given", "added", "removed", "replaced", "changed", "rewired", "moved", "renamed"
]

_NOT_OPERATORS = {"placeholder": "input", "get_attr": "constant", "output": "output"}


class Link(NamedTuple):
    """A node that has no link is unchanged, and keeps its name."""

    kind: LinkKind
    before: tuple[GraphNode, ...]
    after: tuple[GraphNode, ...]

    @property
    def rule(self) -> str | None:
        """The rewrite rule that made this change, if one did."""
        if not (self.after and self.after[-1].rule):
            return None
        old = {node.identity for node in self.before}
        return next((n.rule for n in self.after if n.identity not in old), None)


def links_of(diff: GraphDiff) -> list[Link]:
    """Several views need them, so the diff keeps them."""
    links: list[Link] | None = vars(diff).get("_links")
    if links is None:
        with collector_paused():
            links = vars(diff)["_links"] = [*_links(diff)]
    return links


def _links(diff: GraphDiff) -> Iterator[Link]:
    for replacement in diff.replacements:
        yield Link("replaced", replacement.before, replacement.after)
    gone = {node.name for r in diff.replacements for node in r.before}
    new = {node.name for r in diff.replacements for node in r.after}
    for row in diff.rows:
        before, after = row.before, row.after
        if before and after:
            if row.aspects == ("inputs",):
                yield Link("rewired", (before,), (after,))
            elif row.kind != "same":
                yield Link(row.kind, (before,), (after,))
            elif before.name != after.name:
                yield Link("renamed", (before,), (after,))
        elif before and before.name not in gone:
            yield Link("removed", (before,), ())
        elif after and after.name not in new:
            yield Link("added", (), (after,))


def is_call(node: GraphNode) -> bool:
    return node.opcode not in _NOT_OPERATORS


def is_size(node: GraphNode) -> bool:
    return node.shape.startswith("Sym")


def short_operator(node: GraphNode) -> str:
    """``aten.linear.default`` as ``linear``."""
    return _NOT_OPERATORS.get(node.opcode) or _short_target(node.target)


@lru_cache(maxsize=4096)
def _short_target(target: str) -> str:
    if target.startswith(("aten.", "prims.")):
        return target.split(".")[1]
    return target.removesuffix(".default").removeprefix("operator.")


def operators_of(nodes: Iterable[GraphNode]) -> tuple[str, ...]:
    """Each once. Sizes and weights count only where there is nothing else."""
    nodes = [*nodes]
    calls = [*filter(is_call, nodes)]
    on_tensors = [node for node in calls if not is_size(node)]
    return (*dict.fromkeys(map(short_operator, on_tensors or calls or nodes)),)
