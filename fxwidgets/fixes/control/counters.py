"""Indexing and lists of results, in a loop whose counter has become a tensor."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes.candidates import DeclinedError
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.source.syntax import Block


def _scan(step: Any, count: Any, *carried: Any) -> Any:
    """Call `step(index, *carried)` `count` times, as one operator that an export keeps.

    It returns the new `carried`, and then results of its own, which are stacked.
    """
    start, kept = torch.tensor(0), len(carried)
    stacks = [y.new_zeros(count, *y.shape) for y in step(start, *carried)[kept:]]

    def dense(values: Any) -> Any:
        return [each.clone(memory_format=torch.contiguous_format) for each in values]

    def body(index: Any, *values: Any) -> Any:
        new = step(index, *values[:kept])
        rows = zip(values[kept:], new[kept:], strict=True)
        filled = [stack.index_copy(0, index.reshape(1), y[None]) for stack, y in rows]
        return index + 1, *dense(new[:kept]), *filled

    first = start, *dense(carried), *stacks
    return torch.while_loop(lambda index, *_: index < count, body, first)[1:]


SCAN = _scan


def with_tensor_indices(body: Block, counters: Collection[str]) -> Block:
    """Index by a tensor of one element, since one with no axes is read as a number."""
    block, changed = cst.IndentedBlock(body), dict[Any, syntax.Replacement]()
    stores = {
        each.targets[0].target: each
        for each in syntax.found_in(body, cst.Assign)
        if len(each.targets) == 1
    }
    for node in syntax.found_in(body, cst.Subscript):
        parts = [each.slice for each in node.slice]
        found = [at for at, p in enumerate(parts) if _index_of(p, counters)]
        if len(found) > 1:
            raise DeclinedError("It indexes two axes at once by its counter.")
        for at in found:
            axis = None if isinstance(parts[at], cst.Slice) else _axis(parts, at)
            index = _index_of(parts[at], counters)
            squeeze = "" if axis is None or node in stores else f".squeeze({axis})"
            changed[node] = _indexing(at, f"{index}.reshape(1)", squeeze)
            if node in stores and axis is not None:
                changed[stores[node]] = _unsqueezing(axis)
    return [*syntax.replaced(block, changed).body]


def _index_of(part: Any, counters: Collection[str]) -> str | None:
    """The code of ``i`` in an index ``i`` or ``i:i + 1`` that reads a counter."""
    value = part.value if isinstance(part, cst.Index) else part.lower
    if value is None or variables.reads(value).isdisjoint(counters):
        return None
    if isinstance(part, cst.Slice):
        upper = syntax.one_line(part.upper) if part.upper else ""
        if upper != f"{syntax.one_line(value)} + 1" or part.step:
            raise DeclinedError("It takes a slice whose bounds depend on its counter.")
    return syntax.operand(value)


def _axis(parts: list[Any], at: int) -> int:
    def kept(some: list[Any]) -> int:
        return sum(isinstance(p, cst.Slice) or syntax.code(p) == "None" for p in some)

    is_from_end = any(syntax.code(each) == "..." for each in parts[:at])
    return -1 - kept(parts[at + 1 :]) if is_from_end else kept(parts[:at])


def _indexing(at: int, index: str, then: str) -> syntax.Replacement:
    def indexed(node: cst.Subscript) -> cst.BaseExpression:
        parts = [syntax.code(each.slice) for each in node.slice]
        parts[at] = index
        return syntax.expression(f"{syntax.code(node.value)}[{', '.join(parts)}]{then}")

    return indexed


def _unsqueezing(axis: int) -> syntax.Replacement:
    return lambda it: it.with_changes(
        value=syntax.expression(f"{syntax.operand(it.value)}.unsqueeze({axis})")
    )


def appended_in(
    body: Block,
) -> Iterator[tuple[cst.BaseStatement, str, cst.BaseExpression]]:
    """Each line of the form ``results.append(value)`` that runs in every round."""
    for line in body:
        match syntax.lone(line):
            case cst.Expr(
                cst.Call(
                    cst.Attribute(cst.Name(name), cst.Name("append")), [cst.Arg(value)]
                )
            ):
                yield line, name, value


def as_stacked(
    tree: cst.FunctionDef, loop: cst.CSTNode, name: str
) -> dict[Any, syntax.Replacement]:
    """What makes the rest of the function use a list of results as their stack.

    Raises:
        DeclinedError: Unless the list starts empty, and is only stacked or joined.
    """
    parents, inside = syntax.parents_in(tree), {*syntax.walk(loop)}
    changed: dict[Any, syntax.Replacement] = {}
    for each in variables.occurrences(tree):
        if each.value != name or each in inside:
            continue
        user = parents[parents[each]]
        start = syntax.assigned_name(parents[user])
        if start and start[0] == name and syntax.code(start[1]) == "[]":
            changed[parents[user]] = lambda _: []
        elif syntax.callee(user) in ("torch.stack", "torch.cat"):
            changed[user] = _joining(name)
        else:
            raise DeclinedError(
                f"It fills the list `{name}`, which is not only stacked."
            )
    return changed


def _joining(name: str) -> Callable[[cst.Call], cst.BaseExpression]:
    def joined(call: cst.Call) -> cst.BaseExpression:
        given = [each.value for each in call.args[1:]]
        axis = syntax.code(given[0]) if given else "0"
        if syntax.callee(call) == "torch.stack":
            return syntax.expression(
                name if axis == "0" else f"{name}.movedim(0, {axis})"
            )
        if not axis.lstrip("-").isdigit():
            raise DeclinedError(
                "Its results are joined along an axis that is not written out."
            )
        at = int(axis) - (int(axis) < 0)
        return syntax.expression(f"{name}.movedim(0, {at}).flatten({at}, {at + 1})")

    return joined
