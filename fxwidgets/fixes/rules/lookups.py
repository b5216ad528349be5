"""A Python list, or a tensor, that is indexed by a tensor's value."""

from collections.abc import Iterator

import libcst as cst
import torch
from torch import nn

from fxwidgets.fixes.candidates import Candidate, Decision, Paths
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax, variables

_LISTS = (list, tuple, nn.ModuleList, nn.Sequential)


def lookups(site: Site) -> Iterator[Candidate]:
    function, values = site.function, site.values
    indices = {
        node: part.value
        for node in syntax.found_in(site.header, cst.Subscript)
        if isinstance(part := node.slice[0].slice, cst.Index)
        and values.is_tensor(part.value)
        and values.are(node.value, _LISTS)
    }
    if not indices:
        return
    parents = syntax.parents_in(site.statement)
    name = variables.FreshNames(function.tree)("option")
    templates: syntax.Templates = {}
    for node, index in indices.items():
        options, call = syntax.argument(node.value), parents[node]
        chosen = f"[{syntax.operand(index)}.reshape(1)][0]"
        if isinstance(call, cst.Call) and call.func is node:
            result = f"{name}({', '.join(syntax.arguments_of(call))})"
            templates[call] = f"torch.stack([{result} for {name} in {options}]){chosen}"
        elif all(map(torch.is_tensor, values.first(node.value))):
            templates[node] = f"torch.stack({options}){chosen}"
        else:
            templates[node] = f"torch.tensor({options}){chosen}"
    edited = function.edited(syntax.rewritten(function.tree, templates), torch)
    known = syntax.found_in([function.tree], cst.ListComp)
    # Only the rewrite calls every option, so that is where their effects show.
    if calls := [
        n for n in syntax.found_in([edited.tree], cst.ListComp) if n not in known
    ]:
        site.watch_sides(edited, [], calls)
    yield Candidate(
        summary="Stack the options, and select one by a tensor",
        function=edited,
        paths=Paths(function, [Decision(n, is_count=True) for n in indices.values()]),
        assumes=["Every option now runs."] * bool(calls),
    )


def rows(site: Site) -> Iterator[Candidate]:
    """Inside ``torch.cond``, an index with no axes is read as a Python number."""
    values = site.values
    templates: syntax.Templates = {}
    for node in syntax.found_in(site.header, cst.Subscript):
        index = getattr(node.slice[0].slice, "value", node)
        seen = values.first(index)
        is_scalar = torch.is_tensor(seen) and (seen.dim(), seen.dtype) == (
            0,
            torch.long,
        )
        if is_scalar and len(node.slice) == 1 and values.is_tensor(node.value):
            templates[node] = (
                f"{syntax.code(node.value)}[{syntax.operand(index)}[None]][0]"
            )
    if templates:
        edited = site.function.edited(syntax.rewritten(site.function.tree, templates))
        yield Candidate(summary="Index by a tensor of one element", function=edited)
