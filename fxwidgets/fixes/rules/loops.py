"""Loops with a value or a size as their bound, their condition or their way out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes.candidates import Candidate, Declined, DeclinedError
from fxwidgets.fixes.control import counters, jumps
from fxwidgets.fixes.control.conditions import Conditions
from fxwidgets.fixes.control.loops import Loop, read_loop
from fxwidgets.fixes.control.lowering import Position
from fxwidgets.fixes.control.regions import CAN_RAISE
from fxwidgets.fixes.control.with_cond import CONTIGUOUS_CLONE
from fxwidgets.fixes.control.with_where import WithWhere
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.source.variables import FreshNames

WHILE_LOOP = "Loop with `torch.while_loop`"
MASKED = "Run every round, and mask those that the loop would skip"


def loops(site: Site) -> Iterator[Candidate | Declined]:
    if (node := _loop_of(site)) is None:
        return
    if counted := _counted(site, node):
        yield counted
        return
    loop = read_loop(site, node)
    forms: list[tuple[str, Callable[[Site, Loop], Candidate]]] = []
    if isinstance(node, cst.While) or loop.range:
        forms.append((WHILE_LOOP, _with_while_loop))
    if isinstance(node, cst.For) and node is not site.statement:
        forms.append((MASKED, _masked))
    for summary, make in forms:
        try:
            yield make(site, loop)
        except DeclinedError as error:
            yield Declined(summary, str(error))


def _loop_of(site: Site) -> cst.For | cst.While | None:
    """The statement if it is a loop, or the loop that it jumps out of."""
    node = site.statement
    if isinstance(node, cst.For | cst.While):
        return node
    outer = syntax.ancestors_in(site.function.tree, node)
    loop = next((n for n in outer if isinstance(n, cst.For | cst.While)), None)
    return loop if isinstance(node, cst.If) and any(jumps.jumps_in(node)) else None


def _counted(site: Site, node: cst.For | cst.While) -> Candidate | None:
    """A loop over a tensor's rows becomes one over their indices, to be fixed next."""
    if node is not site.statement or not isinstance(node, cst.For):
        return None
    source, axis = node.iter, "0"
    if isinstance(source, cst.Call) and syntax.callee(source).endswith(".unbind"):
        axis = syntax.code(source.args[0].value) if source.args else axis
        source = syntax.receiver(source)
    if not site.values.is_tensor(source) or not axis.isdigit():
        return None
    function, tensor = site.function, syntax.operand(source)
    if not variables.reads(source).isdisjoint(variables.writes(node.body)):
        return None
    index = FreshNames(function.tree)("index")
    row = syntax.assignment(
        syntax.code(node.target), f"{tensor}[{':, ' * int(axis)}{index}]"
    )
    new = syntax.with_body(node, [row, *syntax.block_of(node.body)]).with_changes(
        target=cst.Name(index), iter=syntax.expression(f"range({tensor}.shape[{axis}])")
    )
    tree = layout.spliced(function.tree, [node], [new])
    return Candidate(
        summary="Loop over indices", function=function.edited(tree), stands_alone=False
    )


def _masked(site: Site, loop: Loop) -> Candidate:
    if loop.appended:
        raise DeclinedError("It fills a list, whose length would depend on values.")
    function, names = site.function, FreshNames(site.function.tree)
    flag, unset = names("is_running"), [v for v in loop.carried if v not in loop.bound]
    how = WithWhere(Conditions(loop.values), names, flag=flag, unset=unset)
    at = Position({*loop.bound, *unset}, {*loop.carried})
    body = (
        how.masked(flag, loop.body, [], at) if loop.breaks else how.block(loop.body, at)
    )
    new = [syntax.assignment(flag, "torch.tensor(True)")] * loop.breaks
    new += [syntax.assignment(name, "None") for name in unset if loop.breaks]
    new.append(syntax.with_body(loop.node, body).with_changes(leading_lines=[]))
    tree = layout.spliced(
        function.tree, [loop.node], layout.with_comments_of([loop.node], new)
    )
    return Candidate(
        summary=MASKED,
        function=function.edited(tree, torch),
        paths=loop.paths,
        needs_every_path=CAN_RAISE if loop.can_raise else None,
        assumes=["It no longer saves the time of the rounds that it masks."],
    )


def _with_while_loop(site: Site, loop: Loop) -> Candidate:
    if not site.context.target.capture.has_control_flow:
        raise DeclinedError(f"{site.context.target.title} cannot record a loop.")
    if unbound := [name for name in loop.carried if name not in loop.bound]:
        raise DeclinedError(
            f"`{unbound[0]}` has no value before the loop, and is needed after it."
        )
    function, names = site.function, FreshNames(site.function.tree)
    new = _scanning(loop, names) if loop.appended else _looping(loop, names)
    changed: dict[Any, syntax.Replacement] = {}
    for name in loop.appended:
        changed |= counters.as_stacked(function.tree, loop.node, name)
    changed[loop.node] = lambda _: layout.with_comments_of([loop.node], new)
    tree = syntax.replaced(function.tree, changed)
    edited = function.edited(tree, torch, counters.SCAN, _copies)
    return Candidate(summary=WHILE_LOOP, function=edited, paths=loop.paths)


def _looping(loop: Loop, names: FreshNames) -> Block:
    before, tests, counter, flag = Block(), [], None, names("is_running")
    own: dict[str, tuple[str, str]] = {}  # The first and the next value of each.
    if bounds := loop.range:
        start, stop, step = _bounds(bounds)
        counter = _counter(loop, names)
        end = stop if _is_settled(stop, loop) else names("stop")
        before += [] if end == stop else [syntax.assignment(end, stop)]
        own[counter] = f"torch.full((), {start})", f"{counter} + {step}"
        tests.append(f"{counter} {'<' if step > 0 else '>'} {end}")
    numbers = [n for n in loop.carried if not torch.is_tensor(loop.at_start[n])]
    conditions = Conditions(loop.values, tensors=[*numbers, *own])
    if isinstance(loop.node, cst.While) and syntax.code(loop.node.test) != "True":
        tests.append(replace(conditions, blamed=loop.node.test).tensor(loop.node.test))
    if loop.breaks:
        own[flag] = "torch.tensor(True)", f"{flag}.clone()"
        tests.append(flag if tests else f"{flag}.clone()")
    if not tests or not loop.carried:
        raise DeclinedError("The loop has no end, or computes nothing that is used.")
    test = " & ".join(map(syntax.operand, tests)) if tests[1:] else tests[0]
    starts = [_first_value(loop, name) for name in loop.carried]
    firsts = _with_copies([first for first, _ in own.values()], starts)
    nexts = _with_copies([later for _, later in own.values()], loop.carried)
    last = syntax.statement(f"return {nexts}")
    body = _round(loop, WithWhere(conditions, names, flag=flag))
    parameters, targets = [*own, *loop.carried], [*["_"] * len(own), *loop.carried]
    goes_on, one_round = names("goes_on"), names("one_round")
    call = f"torch.while_loop({goes_on}, {one_round}, {firsts})"
    return [
        *before,
        syntax.definition(goes_on, parameters, [syntax.statement(f"return {test}")]),
        syntax.definition(one_round, parameters, [*body, last]),
        syntax.after_blank_line(syntax.assignment(_listed(targets), call)),
    ]


def _is_settled(bound: str, loop: Loop) -> bool:
    """Whether it is a number, or a variable that no round assigns."""
    is_plain = bound.isidentifier() or bound.isdigit()
    return is_plain and bound not in variables.writes(*loop.body)


def _copies(*tensors: Any) -> Any:
    """A loop takes and returns tensors that share no memory, and have one layout."""
    return tuple(t.clone(memory_format=torch.contiguous_format) for t in tensors)


def _with_copies(own: list[str], carried: list[str]) -> str:
    """A tuple of the loop's own values, and of copies of the user's."""
    if not carried[1:]:
        return syntax.tuple_of([*own, carried[0] + CONTIGUOUS_CLONE])
    copies = f"{_copies.__name__}({', '.join(carried)})"
    return syntax.tuple_of([*own, f"*{copies}"]) if own else copies


def _scanning(loop: Loop, names: FreshNames) -> Block:
    bounds = loop.range
    if not bounds or bounds[1:] or loop.values.is_tensor(bounds[0]):
        raise DeclinedError("It fills a list, whose length would depend on values.")
    counter, one_round = _counter(loop, names), names("one_round")
    body = _round(loop, WithWhere(Conditions(loop.values, tensors=[counter]), names))
    last = _returning([*loop.carried, *loop.appended.values()])
    firsts = [_first_value(loop, name) for name in loop.carried]
    given = ", ".join([one_round, syntax.argument(bounds[0]), *firsts])
    targets = _listed([*loop.carried, *loop.appended])
    call = syntax.assignment(targets, f"{counters.SCAN.__name__}({given})")
    return [
        syntax.definition(one_round, [counter, *loop.carried], [*body, last]),
        syntax.after_blank_line(call),
    ]


def _round(loop: Loop, how: WithWhere) -> Block:
    live = {*loop.carried, *loop.appended.values()}
    lowered = how.block(loop.body, Position(loop.bound, live))
    return counters.with_tensor_indices(lowered, how.conditions.tensors)


def _bounds(given: list[cst.BaseExpression]) -> tuple[str, str, int]:
    start, stop = ("0", *map(syntax.argument, given[:2]))[-2:]
    step = syntax.one_line(given[2]) if given[2:] else "1"
    if not step.lstrip("-").isdigit():
        raise DeclinedError("The step of its `range` is not written out as a number.")
    return start, stop, int(step)


def _counter(loop: Loop, names: FreshNames) -> str:
    target: Any = loop.node
    name = syntax.code(target.target)
    if name in variables.writes(*loop.body):
        raise DeclinedError(f"It assigns its own counter, `{name}`.")
    return names("index") if name == "_" else name


def _first_value(loop: Loop, name: str) -> str:
    """A carried variable must be a tensor with one shape and dtype in every round."""
    first, later = loop.at_start[name], loop.at_end[name]
    if torch.is_tensor(first):
        return name
    if not isinstance(first, int | float) or (torch.is_tensor(later) and later.dim()):
        raise DeclinedError(f"`{name}` is not a tensor of one shape in every round.")
    dtype = torch.as_tensor(first if later is None else later).dtype
    return f"torch.full((), {name}, dtype={dtype})"


def _returning(values: list[str]) -> cst.BaseStatement:
    return syntax.statement(f"return {_listed(values)}")


def _listed(items: list[str]) -> str:
    return ", ".join(items) if items[1:] else syntax.tuple_of(items)
