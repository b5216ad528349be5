"""A loop whose rounds an export cannot count, read as far as any rewrite needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import libcst as cst

from fxwidgets.fixes import effects
from fxwidgets.fixes.candidates import Decision, DeclinedError, Paths
from fxwidgets.fixes.control import counters, jumps, lowering
from fxwidgets.fixes.control.conditions import Conditions, leaves_of
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.watching import Values, value_nodes


@dataclass(frozen=True)
class Loop:
    """A ``for`` or a ``while`` that has no side effects.

    Attributes:
        body: With its jumps last, no writes in place, and no ``append``.
        appended: By each list that it fills, the variable that holds a round's item.
        carried: The variables that it assigns, and that a later round or code reads.
        at_start, at_end: Each carried variable's value before it, and after it.
        bound: The variables that have a value before it.
    """

    node: cst.For | cst.While
    body: Block
    appended: dict[str, str]
    carried: list[str]
    at_start: dict[str, Any]
    at_end: dict[str, Any]
    bound: set[str]
    values: Values
    paths: Paths

    @property
    def breaks(self) -> bool:
        found = (jump for each in self.body for jump in jumps.jumps_in(each))
        return any(isinstance(jump, cst.Break) for jump in found)

    @property
    def range(self) -> list[cst.BaseExpression] | None:
        """The arguments of the ``range`` that a ``for`` goes over."""
        source: Any = getattr(self.node, "iter", None)
        return syntax.positional(source) if syntax.callee(source) == "range" else None


def read_loop(site: Site, node: cst.For | cst.While) -> Loop:
    """Raises ``DeclinedError`` if no operator could do what the loop does."""
    tree = site.function.tree
    if node.orelse:
        raise DeclinedError("The loop has an `else`.")
    body = _with_breaks_for_returns(tree, node)
    names, appended = variables.FreshNames(tree), {}
    for line, name, value in [*counters.appended_in(body)]:
        appended[name] = (
            value.value
            if isinstance(value, cst.Name) and line is body[-1]
            else names("item")
        )
        is_same = syntax.code(value) == appended[name]
        new = [] if is_same else [syntax.assignment(appended[name], value)]
        body[body.index(line) : body.index(line) + 1] = new
    body, unshared = effects.without_writes_in_place(jumps.with_jumps_last(body))
    effects.refuse_written_effects(tree, body)
    bound, after = variables.bound_before(tree, node), variables.live_after(tree, node)
    targets = variables.reads(node.target) if isinstance(node, cst.For) else set()
    if used := sorted(
        targets & after - {*variables.writes(*body)} - _read_in_rounds(tree, node)
    ):
        raise DeclinedError(f"`{used[0]}` is read after the loop.")
    live = (
        variables.live_before(body, after)
        | after
        | variables.reads(*syntax.header_of(node))
    )
    carried = [name for name in variables.writes(*body) if name in live - targets]
    start, end = (
        {n: cst.Name(n) for n in carried if known(n)}
        for known in (bound.__contains__, bool)
    )
    rebuilt = syntax.with_body(node, body)
    refilled = [
        syntax.statement(f"{name}.append({item})") for name, item in appended.items()
    ]
    watched = cst.IndentedBlock(body)
    probed = rebuilt.with_changes(
        body=cst.IndentedBlock(
            [cst.If(cst.Name("True"), watched), *refilled, *_reading(end)]
        )
    )
    function = Function(
        site.function.origin,
        layout.spliced(tree, [node], [*_reading(start), probed]),
        site.function.needs,
    )
    tests = lowering.tests_in(body)
    leaves = [leaf for test in tests for leaf, _ in leaves_of(test)]
    header = value_nodes(syntax.header_of(node))
    values = site.watch_sides(
        function,
        [*header, *value_nodes(leaves), *start.values(), *end.values()],
        [watched],
        unshared=unshared & bound,
    )
    decisions = [
        *_own_decisions(node, values),
        *lowering.decisions_in(body, Conditions(values)),
    ]
    return Loop(
        node,
        body,
        appended,
        carried,
        {name: values.first(each) for name, each in start.items()},
        {name: values.first(each) for name, each in end.items()},
        bound,
        values,
        Paths(function, decisions),
    )


def _read_in_rounds(tree: cst.FunctionDef, node: cst.CSTNode) -> set[str]:
    """An outer loop makes a counter look live, though each round assigns it first."""
    is_nested = any(
        isinstance(n, cst.For | cst.While) for n in syntax.ancestors_in(tree, node)
    )
    return variables.reads(node) if is_nested else set()


def _reading(names: dict[str, cst.Name]) -> Block:
    return [cst.SimpleStatementLine([cst.Expr(each)]) for each in names.values()]


def _own_decisions(node: cst.For | cst.While, values: Values) -> Iterator[Decision]:
    if isinstance(node, cst.While):
        if Conditions(values).is_dynamic(node.test):
            yield Decision(node.test, is_repeated=True)
    elif isinstance(node.iter, cst.Call) and syntax.callee(node.iter) == "range":
        bounds = syntax.positional(node.iter)
        dynamic = (b for b in bounds if values.is_tensor(b) or values.varies(b))
        yield from (Decision(each, is_count=True) for each in dynamic)


def _with_breaks_for_returns(tree: cst.FunctionDef, node: cst.For | cst.While) -> Block:
    """A ``return`` is a ``break`` if the same ``return`` follows the loop."""
    returns = [*jumps.jumps_in(node)]
    block: Any = syntax.parents_in(tree)[node]
    following = [
        syntax.one_line(each) for each in block.body[block.body.index(node) + 1 :]
    ]
    inner = syntax.found_in([node.body], cst.For) or syntax.found_in(
        [node.body], cst.While
    )
    if any([syntax.one_line(each)] != following or inner for each in returns):
        raise DeclinedError("It returns from inside the loop, other than as after it.")
    changed = dict.fromkeys(returns, lambda _: cst.Break())
    return syntax.block_of(syntax.replaced(node.body, changed))
