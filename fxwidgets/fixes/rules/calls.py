"""Calls and attributes that have an equal form which exports."""

from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fxwidgets.fixes.candidates import Candidate, DeclinedError
from fxwidgets.fixes.control.jumps import jumps_in
from fxwidgets.fixes.control.with_cond import CONTIGUOUS_CLONE, with_fresh_tensors
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.source.syntax import Templates
from fxwidgets.fixes.watching import value_nodes

_CHECKPOINT_OPTIONS = (
    *("use_reentrant=", "preserve_rng_state=", "context_fn=", "determinism_check="),
    *("debug=", "early_stop="),
)
# By class: the keyword, and the position of the argument.
_CAUSAL_HINTS: dict[type, tuple[str, int]] = {
    nn.TransformerEncoder: ("is_causal", 3),
    nn.TransformerDecoder: ("tgt_is_causal", 6),
}
_COPIES = {"copy": ".detach()", "deepcopy": ".detach().clone()"}
_CONVERSIONS = (".to", ".float", ".double", ".half", ".bfloat16", ".cpu", ".cuda")
_VIEWS = (".view", ".reshape", ".flatten", ".view_as", ".reshape_as", ".unflatten")


def _forward_of(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Run an `autograd.Function`'s `forward` as plain operators, with no backward."""
    if "setup_context" in vars(function):
        return function.forward(*args, **kwargs)
    context: Any = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = [False] * len(args)
    return function.forward(context, *args, **kwargs)


def _candidate(
    site: Site, summary: str, templates: Templates, *assumes: str
) -> Iterator[Candidate]:
    if templates:
        tree = syntax.rewritten(site.function.tree, templates)
        edited = site.function.edited(tree, torch, _forward_of)
        yield Candidate(summary=summary, function=edited, assumes=assumes)


def _calls(site: Site) -> Iterator[tuple[cst.Call, Any]]:
    """The statement's calls, each with what it called."""
    for call in syntax.found_in(site.header, cst.Call):
        yield call, site.values.first(call.func)


def aliases(site: Site) -> Iterator[Candidate]:
    """``.data`` and ``copy.copy`` make a tensor outside any operator."""
    nodes = value_nodes(variables.with_definitions(site.function.tree, site.header))
    data = [n for n in nodes if isinstance(n, cst.Attribute) and n.attr.value == "data"]
    calls = [n for n in nodes if isinstance(n, cst.Call) and n.args]
    copies = [n for n in calls if syntax.callee(n).rpartition(".")[2] in _COPIES]
    if not data and not copies:
        return
    values, templates = site.watch(site.function, nodes), Templates()
    parents = syntax.parents_in(site.function.tree)
    for node in (each for each in data if values.is_tensor(each.value)):
        if (
            syntax.callee(parents[parents[node]]).endswith("_")
            and site.context.target.capture.loses_view_writes
        ):
            raise DeclinedError(
                "It writes through `.data`, which the tracer would lose."
            )
        templates[node] = lambda it: f"{syntax.operand(it.value)}.detach()"
    for call in filter(values.is_tensor, copies):
        templates[call] = lambda it: (
            syntax.operand(it.args[0].value)
            + _COPIES[syntax.callee(it).rpartition(".")[2]]
        )
    yield from _candidate(site, "Make the alias with `.detach()`", templates)


def conversions(site: Site) -> Iterator[Candidate]:
    """``self.layer.to(...)`` swaps parameters, even where it changes nothing."""
    node, function = site.statement, site.function
    value = getattr(syntax.lone(node), "value", None)
    if not isinstance(value, cst.Call) or not syntax.callee(value).endswith(
        _CONVERSIONS
    ):
        return
    if site.values.are(syntax.receiver(value), nn.Module):
        guard = syntax.statement("if not torch.compiler.is_exporting(): pass")
        inner = node.with_changes(leading_lines=[])
        new = layout.with_comments_of([node], [syntax.with_body(guard, [inner])])
        yield Candidate(
            summary="Convert the layer only in eager mode",
            function=function.edited(layout.spliced(function.tree, [node], new), torch),
            assumes=["It assumes that the layer has that dtype and device already."],
        )


def autograd(site: Site) -> Iterator[Candidate]:
    """Checkpointing and an ``autograd.Function`` matter only to the backward pass."""
    has_mode = "self" in variables.parameters_of(site.function.tree)[:1]
    keeps_training = has_mode and not site.module.training

    def unless_training(plain: Callable[[Any], str]) -> Callable[[Any], str]:
        if not keeps_training:
            return plain
        return lambda it: f"{syntax.argument(it)} if self.training else {plain(it)}"

    def direct(call: cst.Call) -> str:
        given = syntax.arguments_of(call)[1:]
        kept = [each for each in given if not each.startswith(_CHECKPOINT_OPTIONS)]
        return f"{syntax.operand(call.args[0].value)}({', '.join(kept)})"

    def forward(call: Any) -> str:
        given = [syntax.argument(call.func.value), *syntax.arguments_of(call)]
        return f"{_forward_of.__name__}({', '.join(given)})"

    lost = (
        []
        if keeps_training
        else ["Its gradients, or their memory, are no longer the same."]
    )
    found: Templates = {
        c: unless_training(direct)
        for c, called in _calls(site)
        if _is_checkpoint(called)
    }
    yield from _candidate(site, "Call the function without checkpointing", found, *lost)
    found = {
        c: unless_training(forward)
        for c, called in _calls(site)
        if _is_apply(c, called)
    }
    yield from _candidate(
        site, "Call the operators of its `forward` directly", found, *lost
    )


def _is_checkpoint(called: Any) -> bool:
    return checkpoint in (called, getattr(called, "func", None))


def _is_apply(call: cst.Call, called: Any) -> bool:
    owner = getattr(called, "__self__", None)
    is_function = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    return is_function and syntax.callee(call).endswith(".apply")


def causal_hints(site: Site) -> Iterator[Candidate]:
    """``False`` has the layers apply the mask itself, so it holds for every mask."""
    templates, keywords = Templates(), list[str]()
    for call, called in _calls(site):
        hints = [h for cls, h in _CAUSAL_HINTS.items() if isinstance(called, cls)]
        hints += [("src_is_causal", 8), ("tgt_is_causal", 9)] * isinstance(
            called, nn.Transformer
        )
        unset = [
            name
            for name, position in hints
            if len(syntax.positional(call)) <= position
            and site.values.first(syntax.keyword(call, name) or call.func)
            in (None, called)
        ]
        if unset:
            templates[call] = _with_false(unset)
            keywords += [f"`{name}=False`" for name in unset]
    passed = " and ".join(dict.fromkeys(keywords))
    summary = f"Pass {passed}, so that the mask is applied unread"
    yield from _candidate(site, summary, templates)


def _with_false(names: list[str]) -> Callable[[cst.Call], str]:
    """A hint that is given may be ``None`` only here, so it is kept as a bool."""

    def template(call: cst.Call) -> str:
        given = {name: syntax.keyword(call, name) for name in names}
        as_bool = dict.fromkeys(
            filter(None, given.values()), lambda it: f"bool({syntax.argument(it)})"
        )
        added = [f"{name}=False" for name, value in given.items() if value is None]
        new = syntax.with_arguments(
            syntax.rewritten(call, as_bool), syntax.code(call.func), last=added
        )
        return syntax.code(new)

    return template


def cond_results(site: Site) -> Iterator[Candidate]:
    """The functions of ``torch.cond`` and ``while_loop`` must return new tensors."""
    tree = site.function.tree
    calls = [
        c for c, called in _calls(site) if called in (torch.cond, torch.while_loop)
    ]
    sources = variables.with_definitions(tree, calls)
    results = [each.body for each in syntax.found_in(sources, cst.Lambda)]
    for each in syntax.found_in([tree.body], cst.FunctionDef):
        if each.name.value in variables.reads(*calls):
            results += [jump.value for jump in jumps_in(each.body) if jump.value]
    changed = [
        each for each in results if not with_fresh_tensors(each).deep_equals(each)
    ]
    if changed:
        edited = syntax.replaced(tree, dict.fromkeys(changed, with_fresh_tensors))
        yield Candidate(
            summary="Return copies from its functions",
            function=site.function.edited(edited),
        )


def views(site: Site) -> Iterator[Candidate]:
    """A view may be impossible once the operators before it have other strides."""
    calls = [c for c, _ in _calls(site) if syntax.callee(c).endswith(_VIEWS)]
    receivers = filter(site.values.is_tensor, map(syntax.receiver, calls))
    templates: Templates = dict.fromkeys(
        receivers, lambda it: syntax.operand(it) + CONTIGUOUS_CLONE
    )
    yield from _candidate(site, "Copy the tensor before taking the view", templates)
