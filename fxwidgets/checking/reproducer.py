"""The script for a fault of a module: it rebuilds, exports, runs and compares it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from fxwidgets.checking.bounds import with_script_bounds
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.export_script.extensions import CAPTURE, patch_items
from fxwidgets.checking.export_script.writing import (
    cache_setup,
    export_steps,
    with_named_arguments,
)
from fxwidgets.checking.options import Options
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.faults.scripts.calls import call_pair, calls_source, define_run
from fxwidgets.faults.scripts.comparison import define_assert_close, define_assert_sqnr
from fxwidgets.faults.scripts.layout import indented
from fxwidgets.faults.scripts.saved_values import MAX_FILE_BYTES
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.faults.scripts.wrappers import stubbed, unboxed
from fxwidgets.passes.reproducer import names_in, pass_check
from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.results import written_name


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    """What a script must do to show a fault.

    Attributes:
        module: The model, or the part of it that shows the fault.
        stubs: The paths in it of the modules to replace with their recorded results.
            Each call is then ``(args, kwargs, results)``.
        template: If given, each call is only a list of tensors to put into this one.
        setup: As ``RunContext.setup``.
        tolerance: The (atol, rtol) to compare with.
        needs_values: False if only the types and shapes of the tensors can matter.
        room: The bytes that the file of values may take.
    """

    module: nn.Module
    target: Target
    options: Options
    tolerance: tuple[float, float]
    stubs: Sequence[str] = ()
    template: InputSet | None = None
    setup: str | None = None
    needs_grad: bool = False
    needs_values: bool = True
    is_stateful: bool = False
    has_data: bool = True
    room: int = MAX_FILE_BYTES


def without_options(target: Target, names: Collection[str]) -> Target:
    """The target less these options, and less any that names a file to overwrite."""
    dropped = {*names, *target.file_options}
    return target.with_options(
        {k: v for k, v in target.options.items() if k not in dropped}
    )


def export_reproducer(
    found: Culprit, what: Reproduction, requests: Sequence[ExportRequest]
) -> Reproducer:
    """A script that makes and checks each of these exports in turn."""
    script = _script(found, what)
    listed = [_calls(script, what, request) for request in requests]
    script.define("module", what.module)
    body = [stubbed(script, what.stubs)] if what.stubs else []
    body += [unboxed(script, what.template)] if what.template else []
    for request, calls in zip(requests, listed, strict=True):
        if _is_users(found, what):
            body += _pass_check(script, found, what, request, calls)
        else:
            body += _export_check(script, found, what, request, calls)
    return _finished(script, found, body)


def eager_reproducer(
    found: Culprit, what: Reproduction, calls: Sequence[InputSet]
) -> Reproducer:
    """A script that only calls the module."""
    script = _script(found, what)
    listed = f"calls = {calls_source(script, calls)}"
    script.define("module", what.module)
    return _finished(
        script, found, [listed, "for call in calls:\n    run(module, call)"]
    )


def _script(found: Culprit, what: Reproduction) -> StandaloneScript:
    script = StandaloneScript(
        needs_values=what.needs_values, needs_grad=what.needs_grad, room=what.room
    )
    if found.kind == Kind.CRASH:
        script.imports.add("import faulthandler")
        seconds = what.options.timeout
        limit = f"\nfaulthandler.dump_traceback_later({seconds}, exit=True)"
        script.blocks.append("faulthandler.enable()" + limit * bool(seconds))
    if not what.has_data:
        script.settings.append('torch.set_default_device("meta")')
    if not torch.is_grad_enabled():
        script.settings.append("torch.set_grad_enabled(False)")
    if torch.get_default_dtype() != torch.float32:
        script.settings.append(f"torch.set_default_dtype({torch.get_default_dtype()})")
    # An exporter that keeps no write to an input is at fault only if it says so.
    is_write = found.kind in (Kind.LOST_WRITE, Kind.WRONG_PASS)
    define_run(script, with_arguments=is_write and _keeps_writes(found, what))
    return script


def _keeps_writes(found: Culprit, what: Reproduction) -> bool:
    name = found.difference.name if found.difference else ""
    return _is_users(found, what) or name.endswith(written_name(""))


def _is_users(found: Culprit, what: Reproduction) -> bool:
    """Whether the culprit is one of the user's passes, and not the exporter's."""
    return any(found.pass_name in names_in(each) for each in what.options.passes)


def _finished(script: StandaloneScript, found: Culprit, body: list[str]) -> Reproducer:
    stem = found.pass_name or found.module or "model"
    return script.reproducer(f"{found.title} {found.reason}.", body, stem)


def _calls(script: StandaloneScript, what: Reproduction, request: ExportRequest) -> str:
    """Statements that bind ``calls``, ``example`` and, after a patch, ``originals``."""
    calls = [*request.input_sets.values()]
    lines = [f"calls = {calls_source(script, calls)}"]
    if request.widened:
        lines.append(
            "# Torch specialises the sizes 0 and 1, so export from larger ones."
        )
        lines.append(f"example = {call_pair(script, request.widened)}")
    else:
        lines.append(f"example = calls[{[*request.input_sets].index(request.example)}]")
    if request.originals:
        lines.append("# The same calls, before the patches rewrote them.")
        lines.append(f"originals = {calls_source(script, request.originals.values())}")
    if what.is_stateful and len(calls) == 1 and not request.originals:
        lines.append("calls *= 2  # It takes a second call to show frozen state.")
    return "\n".join(lines)


def _export_check(
    script: StandaloneScript,
    found: Culprit,
    what: Reproduction,
    request: ExportRequest,
    calls: str,
) -> Iterator[str]:
    target, options = what.target, what.options
    bounded = with_script_bounds(request) if target.needs_bounds() else request
    axes = ScriptAxes(bounded, {}, None)
    steps = export_steps(
        script,
        target,
        options,
        axes,
        is_wrapped=_is_wrapped(what, request),
        is_stateful=what.is_stateful,
    )
    yield _export_function(script, what, steps)
    yield calls + "\ncalibration = calls" * bool(options.recipe)
    patched = ["args, kwargs = copy.deepcopy(example)"]
    patched.append("program = export(module, *args, **kwargs)")
    if not (what.has_data and options.check):
        yield _under_patches(script, what, patched)
        return
    lines = ["reference = module"]
    if what.is_stateful or target.writes_weights or options.patches:
        lines = ["reference = copy.deepcopy(module)"]
    if what.is_stateful and target.capture.recompiles:
        lines.append("run(reference, example)  # Compiling makes this call too.")
    originals = "originals" if request.originals else "calls"
    if found.kind == Kind.CRASH:
        lines.append(f"for call in {originals}:\n    run(copy.deepcopy(module), call)")
    patched.append(f"exported = {target.load_source(script, request)}")
    patched.append("results = [copy.deepcopy(run(exported, call)) for call in calls]")
    if not what.is_stateful or what.needs_grad:
        patched[-1] = "results = [run(exported, call) for call in calls]"
    _define_comparison(script, what)
    compare = (
        f"for actual, call in zip(results, {originals}):\n"
        "    assert_close(actual, run(reference, call))"
    )
    yield "\n".join([*lines, _under_patches(script, what, patched), compare])


def _pass_check(
    script: StandaloneScript,
    found: Culprit,
    what: Reproduction,
    request: ExportRequest,
    calls: str,
) -> Iterator[str]:
    """The back end has no part in it, so the graph goes no further than the pass."""
    steps = [with_named_arguments(script, request)] * _is_wrapped(what, request)
    steps += [ScriptAxes(request, {}, None).define_shapes(script), CAPTURE]
    steps.append("\n".join(pass_check(script, found, what.options.passes)))
    yield _export_function(script, what, [*steps, "return reference, model"])
    yield calls
    lines = ["args, kwargs = copy.deepcopy(example)"]
    lines.append("reference, exported = export(module, *args, **kwargs)")
    if what.has_data and what.options.check:
        _define_comparison(script, what)
        lines.append(
            "for call in calls:\n"
            "    assert_close(run(exported, call), run(reference, call))"
        )
    yield _under_patches(script, what, lines)


def _define_comparison(script: StandaloneScript, what: Reproduction) -> None:
    if (least := what.options.tolerance.min_sqnr) is None:
        define_assert_close(script, *what.tolerance)
    else:
        define_assert_sqnr(script, least)


def _is_wrapped(what: Reproduction, request: ExportRequest) -> bool:
    return request.module is not what.module and not (what.stubs or what.template)


def _export_function(
    script: StandaloneScript, what: Reproduction, steps: list[str]
) -> str:
    setup = cache_setup(
        script, what.setup, None if what.stubs or what.template else what.module
    )
    body = "\n\n".join(filter(None, [*setup, *steps]))
    return f"def export(model, /, *args, **kwargs):\n{indented(body)}"


def _under_patches(
    script: StandaloneScript, what: Reproduction, lines: list[str]
) -> str:
    items, body = patch_items(script, what.options.patches), "\n".join(lines)
    return f"with {', '.join(items)}:\n{indented(body)}" if items else body
