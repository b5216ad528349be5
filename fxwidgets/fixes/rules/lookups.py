"""A Python list that is indexed by a tensor's value."""

from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst
import torch
from torch import nn

from fxwidgets.fixes.candidates import Candidate, Decision, Paths
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax, variables


def lookups(site: Site) -> Iterator[Candidate]:
    function, values, parents = (
        site.function,
        site.values,
        syntax.parents_in(site.statement),
    )
    found = [
        (node, index.value)
        for node in syntax.found_in(site.header, cst.Subscript)
        if isinstance(index := node.slice[0].slice, cst.Index)
        and values.is_tensor(index.value)
        and values.are(node.value, list | tuple | nn.ModuleList | nn.Sequential)
    ]
    templates: dict[Any, Callable[[Any], str]] = {}
    name = variables.FreshNames(function.tree)("option")
    for node, index in found:
        options, call = values.first(node.value), parents[node]
        chosen = f"[{syntax.operand(index)}.reshape(1)][0]"
        listed = syntax.argument(node.value)
        if isinstance(call, cst.Call) and call.func is node:
            given = ", ".join(syntax.arguments_of(call))
            text = f"torch.stack([{name}({given}) for {name} in {listed}]){chosen}"
            templates[call] = lambda _, text=text: text  # type: ignore[misc]
        else:
            joined = (
                "torch.stack" if all(map(torch.is_tensor, options)) else "torch.tensor"
            )
            templates[node] = lambda _, text=f"{joined}({listed}){chosen}": text  # type: ignore[misc]
    if not templates:
        return
    calls = [each for each in templates if isinstance(each, cst.Call)]
    tree = syntax.rewritten(function.tree, templates)
    edited = function.edited(tree, torch)
    if calls:  # Only the rewrite runs them all, so that is where their effects show.
        site.watch_sides(edited, [], _new_lists(function.tree, edited.tree))
    yield Candidate(
        summary="Stack the options, and select one by a tensor",
        function=edited,
        paths=Paths(function, [Decision(index, is_count=True) for _, index in found]),
        assumes=["Every option now runs."] * bool(calls),
    )


def _new_lists(old: cst.CSTNode, new: cst.CSTNode) -> list[cst.ListComp]:
    known = syntax.found_in([old], cst.ListComp)
    return [each for each in syntax.found_in([new], cst.ListComp) if each not in known]
