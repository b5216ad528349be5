"""A graph at one moment, in one form for FX, ONNX, TorchScript and eager runs."""

from dataclasses import dataclass, field
from typing import Literal

from fxwidgets.records.source import Location

Dialect = Literal["fx", "onnx", "torchscript", "eager"]

OPCODES = frozenset(
    {"placeholder", "get_attr", "call_function", "call_method", "call_module", "output"}
)

REFERENCE = "\0"
"""Marks an input in the text of a node's arguments, until it is split there."""


@dataclass(frozen=True, slots=True)
class GraphNode:
    """One node. Snapshots share the nodes that a pass left alone.

    Attributes:
        name: Unique in its snapshot.
        opcode: One of FX's six, in every dialect: an ONNX input is a ``placeholder``,
            an initializer a ``get_attr`` and an operator a ``call_function``.
        target: The operator, such as ``aten.linear.default`` or ``MatMul``. For an
            initializer, its value if that is short, else a digest of it.
        arguments: The text between the references to ``inputs``, so one piece more
            than there are inputs. It is the same however nodes are named.
        inputs: The names of the nodes that it reads, in order, with repeats.
        shape: What it produces, such as ``f32[s0, 8]``; empty if unknown.
        scope: The subgraph or function that holds it; empty for the main graph.
        module: The path of the deepest module that made it, if known.
        location: The line of the user's code that made it, if known.
        origins: The node that it came from in each earlier graph, latest first.
        identity: Equal in two snapshots for the same node object; 0 if unknown.
        rule: The rewrite rule that made it, if one did.
        replaces: The ``identity`` of each node that its rule matched.
    """

    name: str
    opcode: str
    target: str
    arguments: tuple[str, ...] = ("",)
    inputs: tuple[str, ...] = ()
    shape: str = ""
    scope: str = ""
    module: str | None = None
    location: Location | None = None
    origins: tuple[str, ...] = ()
    identity: int = field(default=0, compare=False, repr=False)
    rule: str | None = field(default=None, compare=False, repr=False)
    replaces: tuple[int, ...] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if len(self.arguments) != len(self.inputs) + 1:
            raise ValueError("a node needs one piece of arguments more than inputs")

    @property
    def args(self) -> str:
        """The arguments as they would be written in a call."""
        names = (*self.inputs, "")
        return "".join(a + b for a, b in zip(self.arguments, names, strict=True))

    def __str__(self) -> str:
        if self.opcode == "output":
            return f"return {self.args}"
        typed = f"{self.name}: {self.shape}" if self.shape else self.name
        if self.opcode == "placeholder":
            return f"{typed} = input"
        if self.opcode == "get_attr":
            return f"{typed} = {self.target}"
        return f"{typed} = {self.target}({self.args})"


@dataclass(frozen=True, eq=True, repr=False)
class Snapshot:
    """The nodes of a graph in order, followed by those of its subgraphs."""

    dialect: Dialect
    nodes: tuple[GraphNode, ...] = ()

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"<{self.dialect} graph of {len(self)} nodes>"

    def __str__(self) -> str:
        return "\n".join(map(str, self.nodes))


def scoped(scope: str, name: str) -> str:
    """A node's name in a snapshot, given its name in its own graph or subgraph."""
    return f"{scope}/{name}" if scope else name
