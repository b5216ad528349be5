"""What the verdict says about the inputs and the model, whatever the outcome."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from fxwidgets.checking.context import MAX_GROUPS, RunContext
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.modules import is_input_check
from fxwidgets.compat.pytrees import CACHE_SETUP, is_cache
from fxwidgets.eager.dimensions import Axis
from fxwidgets.eager.models import is_training
from fxwidgets.eager.shape_specs import tensors_of, varying_axes
from fxwidgets.limits.directions import SizeSpace
from fxwidgets.records.notation import counted
from fxwidgets.values.inputs import by_name, describe, leaf_kind, signature_of
from fxwidgets.values.nested import flatten, tensors_in

# The quotes are those of an annotation that was not evaluated.
_SEQUENCE = re.compile(r"'?([\w.]+\.)?([Ll]ist|Sequence)(\[[^|]*\])?'?")


def opening_notes(context: RunContext) -> Iterator[str]:
    """The sentences that qualify any verdict on this model with these inputs."""
    runner, weightless = context.runner, context.runner.weightless
    if any(map(_is_training, runner.model.modules())):
        yield (
            "The model is in training mode, and was explored in that mode. For "
            "inference, call `model.eval()` first."
        )
    if isinstance(runner.model, torch.jit.ScriptModule):
        yield "The model is TorchScript, so the calls of its submodules cannot be seen."
    groups = [[runner.input_sets[index] for index in group] for group in context.groups]
    is_static = not any(any(varying_axes(group)) for group in groups)
    if context.options.infers_shapes and is_static and tensors_of(runner.input_sets[0]):
        several = "No size differs between input sets of one structure, so"
        start = several if len(runner.input_sets) > 1 else "With one input set,"
        yield (
            f"{start} nothing dynamic was checked. To check it, pass a list of input "
            "sets of different sizes."
        )
    if name := _parameter_for_a_list(context):
        yield (
            f"`{name}` is annotated as a list, and was given a tensor. A list means "
            "several input sets: to pass it as one argument, write `inputs=([a, b],)`."
        )
    if constant := next(_differing_constants(_leaves_by_group(context)), None):
        yield (
            f"`{constant}` differs between input sets. An export specialises on it, so "
            "each value got a program of its own. For one program, make it a tensor, "
            "or, if it is an int, give it `Dim.DYNAMIC` in `dynamic_shapes`."
        )
    if len(context.groups) > MAX_GROUPS:
        yield (
            f"The input sets need {len(context.groups)} programs. Only the first "
            f"{MAX_GROUPS} were exported."
        )
    if context.eager_run.is_truncated:
        calls = counted(len(context.eager_run.trace.module_calls), "call")
        yield f"Only the first {calls} of modules are described."
    if weightless and weightless.made_up:
        yield "The model reads values that it does not have, so placeholders were used."
    if context.options.patches:
        yield "It was exported with your patches, and compared with the plain model."


def bound_notes(request: ExportRequest, names: Mapping[Axis, str]) -> Iterator[str]:
    """Which upper bounds the run chose, given the module table's names for the axes."""
    directions = SizeSpace(request, names).directions if request.bounds else ()
    if bounds := [
        f"`{each.name}` ≤ {each.declared.high}"
        for each in directions
        if next(iter(each.slopes)) in request.bounds
    ]:
        yield (
            "The program's memory is planned ahead, so each dynamic size was bounded "
            f"at twice its largest value: {', '.join(bounds)}. To choose a bound, give "
            "`dynamic_shapes` a `Dim` with a `max`."
        )


def _parameter_for_a_list(context: RunContext) -> str | None:
    """The only parameter in use, if it asks for a list and each set has a tensor."""
    signature = signature_of(context.runner.model.forward)
    first, *others = context.runner.input_sets
    if not others or first.kwargs or [*map(torch.is_tensor, first.args)] != [True]:
        return None
    parameter = next(iter(signature.parameters.values()))
    is_sequence = _SEQUENCE.fullmatch(inspect.formatannotation(parameter.annotation))
    return parameter.name if is_sequence else None


def group_labels(context: RunContext) -> list[str]:
    """For each group: its input sets, and what distinguishes it from the others."""
    if len(context.groups) == 1:
        return [""]
    leaves = _leaves_by_group(context)
    kinds = [{name: leaf_kind(leaf) for name, leaf in own.items()} for own in leaves]
    names = dict.fromkeys(name for each in leaves for name in each)
    differing = [name for name in names if len({each.get(name) for each in kinds}) > 1]
    labels = []
    for indices, own in zip(context.groups, leaves, strict=False):
        if context.setup == CACHE_SETUP:
            arguments = context.runner.input_sets[indices[0]]
            caches = filter(is_cache, (*arguments.args, *arguments.kwargs.values()))
            has_past = any(t.dim() > 1 and t.numel() for t in tensors_in([*caches]))
            facts = ["decode" if has_past else "prefill"]
            shown = [*_differing_constants(leaves)][:1]
        else:
            facts, shown = [], differing[:2]
        facts += [f"{n}={describe(own[n])}" if n in own else f"no {n}" for n in shown]
        labels.append(_numbered(indices) + (f" ({', '.join(facts)})" if facts else ""))
    return labels


def _is_training(module: nn.Module) -> bool:
    """Whether it is in training mode, which means nothing for an exported graph."""
    is_exported = isinstance(module, torch.fx.GraphModule) or type(module) is nn.Module
    return is_training(module) and not is_exported and not is_input_check(module)


def _leaves_by_group(context: RunContext) -> list[dict[str, Any]]:
    signature = signature_of(context.runner.model.forward)
    input_sets = context.runner.input_sets
    firsts = (input_sets[group[0]] for group in context.groups[:MAX_GROUPS])
    return [dict(flatten(by_name(signature, each)).named()) for each in firsts]


def _differing_constants(leaves: list[dict[str, Any]]) -> Iterator[str]:
    """The names of the numbers that differ between groups."""
    for name in dict.fromkeys(name for each in leaves for name in each):
        values = (each.get(name) for each in leaves)
        if len({value for value in values if type(value) in (int, float)}) > 1:
            yield name


def _numbered(indices: list[int]) -> str:
    if len(indices) == 1:
        return f"Input set {indices[0]}"
    if indices == [*range(indices[0], indices[-1] + 1)]:
        return f"Input sets {indices[0]}–{indices[-1]}"
    return f"Input sets {', '.join(map(str, indices[:6]))}{', …' * (len(indices) > 6)}"
