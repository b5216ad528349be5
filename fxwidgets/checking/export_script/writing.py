"""Writing a group's ``export`` function, step by step as the run made its program."""

import textwrap
from collections.abc import Iterator, Mapping

from torch import nn

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.export_script.extensions import pass_statements, patch_sources
from fxwidgets.checking.export_script.source import (
    ExportScript,
    keywords_in_order,
)
from fxwidgets.checking.export_script.wrappers import Conversion, forwarding, owner_of
from fxwidgets.checking.options import Options
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.compat.dynamic_shapes import SIZE_OBLIVIOUS
from fxwidgets.compat.modules import AS_MODULE
from fxwidgets.compat.pytrees import IMPORT_PYTREE, cache_definers, leaves
from fxwidgets.eager.dimensions import Axis
from fxwidgets.eager.models import FunctionModule, name_of
from fxwidgets.eager.shape_specs import small_axes, tensors_of
from fxwidgets.faults.scripts.layout import WIDTH, bracketed_compactly, indented
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.quantization.source import quantizing_statements
from fxwidgets.records.notation import counted
from fxwidgets.values.inputs import InputSet, positional_names, signature_of

_RESIZED = '''\
def resized(value, sizes):
    """Each tensor in turn, repeated or cut to these sizes by axis."""
    sizes = iter(sizes)

    def resize(tensor):
        for axis, size in next(sizes).items():
            if tensor.shape[axis] == 0:
                shape = [1 if i == axis else n for i, n in enumerate(tensor.shape)]
                tensor = tensor.new_zeros(shape)
            index = torch.arange(size, device=tensor.device) % tensor.shape[axis]
            tensor = tensor.index_select(axis, index)
        return tensor

    return pytree.tree_map_only(torch.Tensor, resize, value)'''

_CALIBRATION = """

`calibration` is a list of (args, kwargs), and by default only these arguments.
The program that was checked was calibrated on its {sets}.
"""


def export_script(
    context: RunContext,
    result: ExportResult,
    table: Mapping[Axis, str],
    conversion: Conversion,
) -> str:
    """Source that defines ``export(model, *args, **kwargs)``. Nothing is exported.

    Args:
        table: The module table's names for the inputs' axes.
    """
    model, request = context.runner.model, result.request
    script = ExportScript(_parts(model), needs_grad=context.runner.needs_grad)
    # After a retry, a named Dim would lead the exporter to retry in another way.
    was_retried = result.observer.captures > 1 + context.options.rewrites_graph
    axes = ScriptAxes(request, table, None if was_retried else result.observer.captured)
    opening = [*_conversion(script, conversion, model, request)]
    contexts, body = patch_sources(script, context, request)
    body += _arguments(script, context, request, axes)
    is_wrapped = request.module is not model
    body += export_steps(
        script,
        context.target,
        context.options,
        axes,
        is_wrapped=is_wrapped,
        is_stateful=context.runner.is_stateful,
    )
    if fixes := context.fixes:
        script.imports.update(fixes.imports)
        script.helpers[fixes.definitions] = None
        opening += filter(None, [fixes.registration])
        contexts += filter(None, [fixes.context])
        if fixes.context and context.target.capture.recompiles:
            steps, _, program = body[-1].rpartition("return ")
            body[-1] = f"{steps}return {fixes.context}({program})  # It may recompile."
    if context.target.capture.symbolic and any(
        small_axes(request.sample, request.axes)
    ):
        script.imports.add(f"import {SIZE_OBLIVIOUS.partition('.patch')[0]}")
        contexts.append(SIZE_OBLIVIOUS)
    if contexts:
        body = [f"with {', '.join(contexts)}:\n" + indented("\n\n".join(body))]
    headline = f"The export of {name_of(model)} with {context.target.title}."
    if context.fixes:
        headline += " It applies the fixes while it exports, and changes no file."
    if not context.has_data:
        headline += (
            " It was checked without weights: give inputs on the model's device."
        )
    usage = _usage(model, request.eager_input_sets[request.example])
    if context.options.recipe:
        script.keywords.append("calibration=None")
        usage += _CALIBRATION.format(sets=counted(len(request.input_sets), "input set"))
    return script.with_export(
        headline,
        usage,
        opening,
        [*cache_setup(script, context.setup, model), *body],
    )


def export_steps(
    script: Script,
    target: Target,
    options: Options,
    axes: ScriptAxes,
    *,
    is_wrapped: bool,
    is_stateful: bool,
) -> list[str]:
    """The paragraphs that make and return the program of ``model``.

    Args:
        is_wrapped: Whether the request is for a wrapper that names each argument.
    """
    steps = [with_named_arguments(script, axes.request)] if is_wrapped else []
    if options.rewrites_graph:
        steps.append(axes.define_shapes(script))
        steps.append(pass_statements(script, options.passes))
    if recipe := options.recipe:
        steps.append(quantizing_statements(script, recipe, is_stateful=is_stateful))
    # Those may have defined the same ``dynamic_shapes``.
    return steps + [p for p in target.export_source(script, axes) if p not in steps]


def _parts(model: nn.Module) -> dict[str, nn.Module]:
    """The modules, by the expression that reads each once ``model`` is a module."""
    parts = {f"model.get_submodule({p!r})": m for p, m in model.named_modules() if p}
    if owner := owner_of(model):
        return {"model.forward.__self__": owner, **parts}
    return {"model": model, **parts}


def _usage(model: nn.Module, example: InputSet) -> str:
    names = positional_names(signature_of(model.forward), len(example.args))
    keywords = [f"{name}=..." for name in example.kwargs if name.isidentifier()]
    call = f"export({', '.join(['model', *names, *keywords])})"
    return textwrap.fill(f"Call it as {call}.", WIDTH - 6)


def _conversion(
    script: ExportScript,
    conversion: Conversion,
    model: nn.Module,
    request: ExportRequest,
) -> Iterator[str]:
    if not isinstance(model, FunctionModule):
        if conversion.unwrap != "model":
            yield f"model = {conversion.unwrap}"
        return
    script.helpers[AS_MODULE] = None
    yield f"function = {conversion.unwrap}"
    if owner_of(model):
        yield "model = as_module(function, function.__self__)"
        return
    if any(source.startswith("inspect") for _, source in conversion.members):
        script.imports.add("import inspect")
    yield forwarding(model, request.example_inputs, "function")
    members = (f"model.add_module({k!r}, {v})" for k, v in conversion.members)
    yield "\n".join(["model = as_module(forward)", *members])


def cache_setup(
    script: Script, setup: str | None, model: nn.Module | None
) -> list[str]:
    """``RunContext.setup``, for each module of ``model`` that may define a cache."""
    if not setup:
        return []
    imported, call = setup.split("\n")
    script.imports.add(imported)
    calls = (
        call.replace("(model)", f"(model.get_submodule({path!r}))") if path else call
        for path in (cache_definers(model) if model else [""])
    )
    return ["\n".join(calls)]


def _arguments(
    script: ExportScript, context: RunContext, request: ExportRequest, axes: ScriptAxes
) -> Iterator[str]:
    """Statements that make of the caller's arguments an example like the run's."""
    capture, sample = context.target.capture, request.sample
    if capture.recompiles:
        script.imports.add("import copy")
        yield "args, kwargs = copy.deepcopy((args, kwargs))  # It may change them."
        return
    all_tensors = [tensors_of(each) for each in request.input_sets.values()]
    is_shared = any(len({*map(id, each)}) < len(each) for each in all_tensors)
    if is_shared or not capture.symbolic:
        script.imports.add(IMPORT_PYTREE)
        yield (
            "# The exporter may change its example, or merge a tensor given twice.\n"
            "args, kwargs = "
            "pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))"
        )
    if axes.has_small_sizes and not any(small_axes(sample, request.axes)):
        script.imports.add(IMPORT_PYTREE)
        script.helpers[_RESIZED] = None
        sample = sample.copy()
        by_tensor = {
            id(tensor): {axis: tensor.shape[axis] for axis in dynamic}
            for tensor, dynamic in zip(tensors_of(sample), request.axes, strict=True)
        }
        sizes = [str(by_tensor[id(t)]) for t in leaves(sample[:]) if id(t) in by_tensor]
        yield from keywords_in_order([*sample.kwargs])
        yield (
            "# Torch specialises the smallest sizes, so use the checked ones.\n"
            f"{bracketed_compactly('sizes = [', sizes, ']')}\n"
            "args, kwargs = resized((args, kwargs), sizes)"
        )


def with_named_arguments(script: Script, request: ExportRequest) -> str:
    script.helpers[AS_MODULE] = None
    return (
        "# dynamic_shapes cannot describe **kwargs, so name each argument.\n"
        "original = model\n\n"
        f"{forwarding(request.module, request.example_inputs, 'original')}\n\n"
        "model = as_module(forward, original)"
    )
