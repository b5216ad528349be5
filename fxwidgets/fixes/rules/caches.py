"""A value that is cached by a dynamic size, and that an export must compute."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, TypeVar

import libcst as cst
import torch

from fxwidgets.fixes.candidates import Candidate, DeclinedError
from fxwidgets.fixes.control import jumps
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.watching import reading, watchable
from fxwidgets.values.nested import tensors_in

_SUMMARY = "Compute the value on every call, with no cache"

_Node = TypeVar("_Node", bound=cst.CSTNode)


class _Cache(NamedTuple):
    """The statements from a lookup to the end of its block.

    Attributes:
        miss: Those that run only when the cache is out of date.
        rest: Those that run after them.
    """

    statements: Block
    miss: Block
    rest: Block


def decorated(site: Site) -> Iterator[Candidate]:
    """A call of a function under ``functools.lru_cache``."""
    function, values = site.function, site.values

    def uncached(call: cst.Call) -> syntax.Replacement:
        is_method = hasattr(values.first(call.func), "__self__")
        owner = [syntax.argument(syntax.receiver(call))] if is_method else []
        inner = f"{syntax.code(call.func)}.__wrapped__"
        return lambda it: syntax.with_arguments(it, inner, owner)

    calls = syntax.found_in(site.header, cst.Call)
    if cached := [c for c in calls if hasattr(values.first(c.func), "cache_info")]:
        tree = syntax.replaced(function.tree, {each: uncached(each) for each in cached})
        edited = function.edited(tree)
        calls = syntax.found_in([edited.tree], cst.Call)
        inner = [each for each in calls if syntax.callee(each).endswith(".__wrapped__")]
        site.watch_sides(edited, [], inner)
        yield Candidate(summary=_SUMMARY, function=edited)


def by_hand(site: Site) -> Iterator[Candidate]:
    """An ``if`` that fills an attribute or a dict's entry when that is out of date."""
    function = site.function
    if not (cache := _cache_at(function.tree, site.statement)):
        return
    fresh, names, new = variables.FreshNames(function.tree), dict[str, str](), Block()
    for line in cache.miss:
        if (store := _stored(line)) is None:
            new.append(_with_variables(line, names))
            continue
        target, value = store[0], _with_variables(store[1], names)
        if isinstance(value, cst.Name):
            names[syntax.one_line(target)] = value.value
            continue
        label = target.attr.value if isinstance(target, cst.Attribute) else "value"
        name = names[syntax.one_line(target)] = fresh(label.strip("_"))
        assigned = cst.Assign([cst.AssignTarget(cst.Name(name))], value)
        new.append(line.with_changes(body=[assigned]))
    new += [_with_variables(line, names) for line in cache.rest]
    _refuse_unless_pure(site, cache.statements, new, names.values())
    new = layout.with_comments_of(cache.statements, new)
    listed = ", ".join(f"`{each}`" for each in names)
    yield Candidate(
        summary=_SUMMARY,
        function=function.edited(layout.spliced(function.tree, cache.statements, new)),
        assumes=[f"It assumes that no other code needs {listed} to be up to date."],
    )


def _cache_at(tree: cst.FunctionDef, node: cst.BaseStatement) -> _Cache | None:
    block = syntax.parents_in(tree)[node]
    if not isinstance(block, cst.IndentedBlock):
        return None
    statements = [*block.body[block.body.index(node) :]]
    lookup = syntax.assigned_name(node)
    is_get = lookup is not None and syntax.callee(lookup[1]).endswith(".get")
    branch, rest = next(iter(statements[is_get:]), None), statements[is_get + 1 :]
    if not isinstance(branch, cst.If):
        return None
    taken, other = syntax.block_of(branch.body), syntax.block_of(branch.orelse)
    if jumps.always_leaves(taken) and not any(map(_stored, taken)):
        other, rest = [*other, *rest], []
    misses = [side for side in (taken, other) if any(map(_stored, side))]
    if len(misses) != 1:
        return None
    # It is a cache only if the lookup reads something that outlasts the call.
    looked_up = "".join(map(syntax.one_line, [*statements[:is_get], branch.test]))
    holders = {_holder(store[0]) for line in misses[0] if (store := _stored(line))}
    holders -= variables.bound_before(tree, node)
    is_cache = any(each in looked_up for each in holders)
    return _Cache(statements, misses[0], rest) if is_cache else None


def _holder(target: cst.BaseExpression) -> str:
    is_entry = isinstance(target, cst.Subscript)
    return syntax.one_line(syntax.children(target)[0] if is_entry else target)


def _stored(line: cst.CSTNode) -> tuple[cst.BaseExpression, cst.BaseExpression] | None:
    match syntax.lone(line):
        case cst.Assign([cst.AssignTarget(target)], value):
            if isinstance(target, cst.Attribute | cst.Subscript):
                return target, value
    return None


def _with_variables(root: _Node, names: Mapping[str, str]) -> _Node:
    """The code with variables in place of these attributes and entries."""
    kinds = cst.Attribute, cst.Subscript
    nodes = (each for each in syntax.walk(root) if isinstance(each, kinds))
    found = {n: names[text] for n in nodes if (text := syntax.one_line(n)) in names}
    return syntax.rewritten(root, found)


def _refuse_unless_pure(
    site: Site, old: Block, new: Block, kept: Collection[str]
) -> None:
    """What is stored must follow from sizes alone. Or it is state, and no cache."""
    ends = (at + 1 for at, s in enumerate(new) if {*kept} & {*variables.writes(s)})
    end = max(ends, default=0)
    filling, block = watchable(new[:end])
    names, reads = reading(kept)
    tree = layout.spliced(site.function.tree, old, [filling, *reads, *new[end:]])
    values = site.watch_sides(site.function.with_tree(tree), names.values(), [block])
    for name in names.values():
        seen = [tensors_in(run[name][:1]) for run in values.at_one_size if name in run]
        if not all(all(map(torch.equal, *pair)) for pair in pairwise(seen)):
            raise DeclinedError(
                "What it keeps depends on the inputs' values, so it is state."
            )
