"""Running a function with probes in it, to see what its expressions evaluate to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import libcst as cst
import torch

from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.fixes.changes import FILE_PREFIX, Changes
from fxwidgets.fixes.patching import rewritten
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.trial import Trial
from fxwidgets.values.nested import is_dense

PROBE = "__probe__"
MAX_VALUES = 64  # Of one expression in one run.
MAX_ELEMENTS = 1 << 14
MAX_RECORDED = 4
MAX_TIMES_FORCED = 4
MAX_FORCED = 3  # More conditions than this are not forced in every combination.

Seen = Mapping[cst.CSTNode, list[Any]]
"""The values of expressions in one run, in order."""


class ValueProbe:
    """What instrumented code calls with each value.

    Attributes:
        forced: The truth values to go on with, in place of these expressions' own.
    """

    def __init__(self, nodes: Iterable[cst.BaseExpression]) -> None:
        self.nodes = [*dict.fromkeys(nodes)]
        self.forced: Mapping[Any, bool] = {}
        self.seen: dict[cst.CSTNode, list[Any]] = defaultdict(list)

    def __call__(self, index: int, value: Any) -> Any:
        node = self.nodes[index]
        self.seen[node][MAX_VALUES - 1 :] = [_abridged(value)]
        is_early = len(self.seen[node]) <= MAX_TIMES_FORCED  # So that a loop ends.
        return self.forced.get(node, value) if is_early else value

    def replacements(self) -> dict[Any, syntax.Replacement]:
        def probing(index: int) -> syntax.Replacement:
            return lambda it: syntax.expression(
                f"{PROBE}({index}, {syntax.argument(it)})"
            )

        return {node: probing(index) for index, node in enumerate(self.nodes)}

    def take(self) -> Seen:
        seen, self.seen = self.seen, defaultdict(list)
        return seen


def _abridged(value: Any) -> Any:
    """A large tensor as one of its shape and dtype, with a sample of its values.

    A real model's activations from many runs would not fit in memory. The sample is
    one row, which all the others share.
    """
    if type(value) in (tuple, list):
        return type(value)(map(_abridged, value))
    if (
        not torch.is_tensor(value)
        or not is_dense(value)
        or value.numel() <= MAX_ELEMENTS
    ):
        return value
    with functions_unobserved():
        step = value.numel() // value.shape[-1]
        return value.detach().flatten()[::step].clone().expand(value.shape)


@contextmanager
def instrumented(
    trial: Trial, changes: Changes, function: Function, probe: ValueProbe
) -> Iterator[None]:
    """Apply the changes, and then run ``function`` with the probe in it."""
    tree = syntax.replaced(function.tree, probe.replacements())
    source, made = (
        function.with_tree(tree).definition("probed"),
        dict[str, Any](),
    )
    exec(compile(source, f"{FILE_PREFIX}probed>", "exec", dont_inherit=True), made)
    names = {**function.needs, PROBE: probe}
    with trial.patched(changes), ExitStack() as stack:
        for live in function.origin.copies.values():
            stack.enter_context(rewritten(live, made["probed"], **names))
        yield


@dataclass(frozen=True)
class Values:
    """What expressions evaluated to in several runs.

    Attributes:
        at_one_size: Those of the runs that differ only in their inputs' values.
    """

    runs: Sequence[Seen]
    at_one_size: Sequence[Seen] = ()

    def of(self, node: cst.CSTNode) -> list[Any]:
        return [value for run in self.runs for value in run.get(node, ())]

    def first(self, node: cst.CSTNode) -> Any:
        return next(iter(self.of(node)), None)

    def are(self, node: cst.CSTNode, kind: Any) -> bool:
        """Whether it was seen, and always of this type."""
        values = self.of(node)
        return bool(values) and all(isinstance(value, kind) for value in values)

    def is_tensor(self, node: cst.CSTNode) -> bool:
        return self.are(node, torch.Tensor)

    def varies(self, node: cst.CSTNode) -> bool:
        """Whether it, or a part of it, is a Python number that the inputs decide."""
        for part in syntax.walk(node):
            firsts = [run[part][0] for run in self.runs if run.get(part)]
            if len({repr(each) for each in firsts if _is_numbers(each)}) > 1:
                return True
        return False


def _is_numbers(value: Any) -> bool:
    is_sizes = isinstance(value, tuple | list) and all(type(n) is int for n in value)
    return is_sizes or isinstance(value, int | float)


def watch(
    trial: Trial,
    changes: Changes,
    function: Function,
    probe: ValueProbe,
    conditions: Collection[cst.BaseExpression] = (),
    is_forcible: Callable[[Values, cst.BaseExpression], bool] = lambda *_: True,
) -> Values:
    """Run on the recorded inputs and some variants.

    Args:
        conditions: To force both ways in further runs, so that every side is seen.
    """
    runs: dict[str, Seen] = {}
    inputs = trial.recorded[:MAX_RECORDED]
    ordinary = [*trial.variants.ordinary()]
    with instrumented(trial, changes, function, probe):
        for index, each in enumerate(inputs):
            trial.run(each)
            runs[str(index)] = probe.take()
        for variant in (*ordinary, *trial.variants.mild()):
            made, error = trial.run_variant(variant)
            seen = probe.take()
            if made and not error:
                runs[variant.label] = seen
                if variant.resized_to and len(inputs) < 2:
                    inputs.append(made)
        unforced = Values([*runs.values()])
        forcible = [node for node in conditions if is_forcible(unforced, node)]
        for pattern, each in product(_patterns(len(forcible)), inputs[:2]):
            probe.forced = dict(zip(forcible, pattern, strict=True))
            trial.run(each)
            runs[f"forced {len(runs)}"] = probe.take()
    return Values(
        [*runs.values()], [runs[v.label] for v in ordinary if v.label in runs]
    )


def reading(names: Iterable[str]) -> tuple[dict[str, cst.Name], Block]:
    """A node to watch for each of these variables, and statements that read them."""
    nodes = {name: cst.Name(name) for name in names}
    return nodes, [cst.SimpleStatementLine([cst.Expr(each)]) for each in nodes.values()]


def watchable(statements: Block) -> tuple[cst.If, cst.IndentedBlock]:
    """One statement that runs these, and their block, to watch as a side."""
    block = cst.IndentedBlock(statements)
    return cst.If(cst.Name("True"), block), block


def _patterns(count: int) -> Iterable[Sequence[bool]]:
    if count <= MAX_FORCED:
        return product((True, False), repeat=count) if count else ()
    # A chain of ``elif``s is reached by failing the first few, and a nest by passing.
    return [
        [(index < turn) == first for index in range(count)]
        for first in (True, False)
        for turn in range(1, count + 1)
    ]


def value_nodes(roots: Iterable[cst.CSTNode]) -> list[cst.BaseExpression]:
    """The expressions in these nodes that a probe can wrap: those that are read."""
    return [node for root in roots for node in _value_nodes(root)]


def _value_nodes(node: cst.CSTNode) -> Iterator[cst.BaseExpression]:
    if isinstance(node, cst.BaseString | cst.Annotation | cst.Parameters | cst.Del):
        return
    if isinstance(node, cst.BaseExpression) and not isinstance(
        node, cst.StarredElement
    ):
        yield node
    fields = "attr", "keyword", "target", "asname", "name"
    unread = [getattr(node, name, None) for name in fields]
    for child in syntax.children(node):
        if not any(child is each for each in unread):
            yield from _value_nodes(child)
