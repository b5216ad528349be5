"""A value that is cached by a dynamic size, and that an export must compute."""

from collections.abc import Iterator
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes.candidates import Candidate, DeclinedError
from fxwidgets.fixes.control import jumps
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.values.nested import tensors_in

_SUMMARY = "Compute the value on every call, with no cache"


def decorated(site: Site) -> Iterator[Candidate]:
    """A call of a function under ``functools.lru_cache``."""
    function, values = site.function, site.values
    calls = syntax.found_in(site.header, cst.Call)
    cached = [each for each in calls if hasattr(values.first(each.func), "cache_info")]

    def uncached(call: cst.Call) -> Any:
        is_method = hasattr(values.first(call.func), "__self__")
        owner = [syntax.argument(call.func.value)] if is_method else []  # type: ignore[attr-defined]
        return lambda it: (
            f"{syntax.code(it.func)}.__wrapped__({', '.join([*owner, *syntax.arguments_of(it)])})"
        )

    if cached:
        edited = function.edited(
            syntax.rewritten(function.tree, {c: uncached(c) for c in cached})
        )
        calls = syntax.found_in([edited.tree], cst.Call)
        site.watch_sides(
            edited, [], [c for c in calls if syntax.callee(c).endswith(".__wrapped__")]
        )
        yield Candidate(summary=_SUMMARY, function=edited)


def by_hand(site: Site) -> Iterator[Candidate]:
    """An ``if`` that fills an attribute or a dict's entry when that is out of date."""
    function = site.function
    if not (found := _miss(function.tree, site.statement)):
        return
    old, miss, rest = found
    names, locals_, values = variables.FreshNames(function.tree), dict[str, str](), []
    new: Block = []
    for line in [*miss, *rest]:
        store = _stored(line) if line in miss else None
        if store is None:
            new.append(_reading(line, locals_))
            continue
        target, value = syntax.one_line(store[0]), _reading(store[1], locals_)
        label = store[0].attr.value if isinstance(store[0], cst.Attribute) else "value"
        values.append(value)
        locals_[target] = (
            value.value if isinstance(value, cst.Name) else names(label.strip("_"))
        )
        kept = line.with_changes(
            body=[cst.Assign([cst.AssignTarget(cst.Name(locals_[target]))], value)]
        )
        new += [] if isinstance(value, cst.Name) else [kept]
    tree = layout.spliced(function.tree, old, layout.with_comments_of(old, new))
    kept = [cst.Name(name) for name in locals_.values()]
    _refuse_unless_pure(site, function, old, new, kept)
    listed = ", ".join(f"`{each}`" for each in locals_)
    yield Candidate(
        summary=_SUMMARY,
        function=function.edited(tree),
        assumes=[f"No other code needs {listed} to be kept up to date."],
    )


def _miss(
    tree: cst.FunctionDef, node: cst.BaseStatement
) -> tuple[Block, Block, Block] | None:
    """The statements to replace, those that run on a miss, and those that follow."""
    block = syntax.parents_in(tree)[node]
    if not isinstance(block, cst.IndentedBlock):
        return None
    old = [*block.body[block.body.index(node) :]]
    lookup = syntax.assigned_name(node)
    is_get = lookup is not None and syntax.callee(lookup[1]).endswith(".get")
    branch, *rest = old[is_get:] or [None]
    if not isinstance(branch, cst.If):
        return None
    taken, other = syntax.block_of(branch.body), syntax.block_of(branch.orelse)
    if jumps.always_leaves(taken) and not any(map(_stored, taken)):
        other, rest = [*other, *rest], []
    misses = [side for side in (taken, other) if any(map(_stored, side))]
    if len(misses) != 1:
        return None
    # A cache is one only if the lookup reads something that the miss stores.
    looked_up = "".join(map(syntax.one_line, [*old[:is_get], branch.test]))
    holders = {_holder(store[0]) for line in misses[0] if (store := _stored(line))}
    holders -= {*variables.bound_before(tree, node)}
    return (
        (old, misses[0], rest) if any(each in looked_up for each in holders) else None
    )  # type: ignore[return-value]


def _holder(target: cst.BaseExpression) -> str:
    return syntax.one_line(
        target.value if isinstance(target, cst.Subscript) else target
    )


def _stored(line: cst.CSTNode) -> tuple[Any, cst.BaseExpression] | None:
    match syntax.lone(line):
        case cst.Assign(
            [cst.AssignTarget(cst.Attribute() | cst.Subscript() as target)], value
        ):
            return target, value
    return None


def _reading(root: Any, names: dict[str, str]) -> Any:
    """The code with variables in place of these attributes and entries."""
    nodes = (
        n for n in syntax.walk(root) if isinstance(n, cst.Attribute | cst.Subscript)
    )
    found = {n: names[text] for n in nodes if (text := syntax.one_line(n)) in names}
    return syntax.rewritten(
        root, {n: lambda _, name=name: name for n, name in found.items()}
    )


def _refuse_unless_pure(
    site: Site, function: Function, old: Block, new: Block, kept: list[cst.Name]
) -> None:
    """What is stored must follow from sizes alone. Or else it is state, and no cache."""
    last = max(
        (
            at + 1
            for at, s in enumerate(new)
            if {n.value for n in kept} & {*variables.writes(s)}
        ),
        default=0,
    )
    filling = cst.IndentedBlock(new[:last] or [syntax.statement("pass")])
    reading = [cst.SimpleStatementLine([cst.Expr(name)]) for name in kept]
    probed = [cst.If(cst.Name("True"), filling), *reading, *new[last:]]
    tree = layout.spliced(function.tree, old, probed)
    values = site.watch_sides(
        Function(function.origin, tree, function.needs), kept, [filling]
    )
    recorded = len(site.trial.recorded[:4])
    same_sizes = values.runs[recorded : recorded + 2]  # Other values for the example.
    for name in kept:
        seen = [tensors_in(run[name][:1]) for run in same_sizes if run.get(name)]
        if not all(map(torch.equal, *seen[:1], *seen[-1:]) if seen else ()):
            raise DeclinedError(
                "What it keeps depends on the inputs' values, so it is state."
            )
