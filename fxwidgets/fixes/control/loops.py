"""A loop whose rounds an export cannot count, read as far as any rewrite needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import libcst as cst

from fxwidgets.fixes import effects
from fxwidgets.fixes.candidates import Decision, DeclinedError, Paths
from fxwidgets.fixes.control import counters, jumps, lowering
from fxwidgets.fixes.control.conditions import Conditions
from fxwidgets.fixes.control.regions import Region
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.watching import Values, reading, watchable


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
    can_raise: bool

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
    body, appended = _without_appends(tree, _with_breaks_for_returns(tree, node))
    body, unshared = effects.without_writes_in_place(jumps.with_jumps_last(body))
    effects.refuse_written_effects(tree, body)
    bound, carried = variables.bound_before(tree, node), _carried(tree, node, body)

    start, reads_start = reading(name for name in carried if name in bound)
    end, reads_end = reading(carried)
    one_round, block = watchable(body)
    appends = [
        syntax.statement(f"{name}.append({item})") for name, item in appended.items()
    ]
    probed = syntax.with_body(node, [one_round, *appends, *reads_end])
    function = site.function.with_tree(
        layout.spliced(tree, [node], [*reads_start, probed])
    )
    region = Region(function, [probed], [block], unshared=unshared & bound)
    values = region.watch(
        site, *syntax.header_of(node), *reads_start, *reads_end
    ).values

    inner = lowering.decisions_in(body, Conditions(values))
    return Loop(
        node,
        body,
        appended,
        carried,
        {name: values.first(each) for name, each in start.items()},
        {name: values.first(each) for name, each in end.items()},
        bound,
        values,
        Paths(function, [*_own_decisions(node, values), *inner]),
        region.can_raise(values),
    )


def _without_appends(
    tree: cst.FunctionDef, body: Block
) -> tuple[Block, dict[str, str]]:
    """The body, and by each list that it fills, the variable with a round's item."""
    names, appended, new = variables.FreshNames(tree), {}, Block()
    found = {line: (name, value) for line, name, value in counters.appended_in(body)}
    for line in body:
        if line not in found:
            new.append(line)
            continue
        name, value = found[line]
        if name in appended or any(
            jump for each in body for jump in jumps.jumps_in(each)
        ):
            raise DeclinedError(f"It does not add one item to `{name}` in every round.")
        if isinstance(value, cst.Name) and line is body[-1]:
            appended[name] = value.value
        else:
            appended[name] = names("item")
            new += layout.with_comments_of(
                [line], [syntax.assignment(appended[name], value)]
            )
    return new, appended


def _carried(
    tree: cst.FunctionDef, node: cst.For | cst.While, body: Block
) -> list[str]:
    after = variables.live_after(tree, node)
    targets = variables.reads(node.target) if isinstance(node, cst.For) else set()
    if used := sorted(targets & after):
        raise DeclinedError(f"`{used[0]}` is read after the loop.")
    live = variables.live_before(body, after) | after
    live |= variables.reads(node.test) if isinstance(node, cst.While) else set()
    return [name for name in variables.writes(*body) if name in live - targets]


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
    inner = any(isinstance(n, cst.For | cst.While) for n in syntax.walk(node.body))
    if any([syntax.one_line(each)] != following or inner for each in returns):
        raise DeclinedError("It returns from inside the loop, other than as after it.")
    changed = dict.fromkeys(returns, lambda _: cst.Break())
    return syntax.block_of(syntax.replaced(node.body, changed))
