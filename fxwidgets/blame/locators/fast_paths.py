"""A mismatch between a fast path, which only eager takes, and the code beside it.

Code asks ``has_torch_function`` before a fast path, and under an export that is true.
So it is under any ``TorchFunctionMode``, which can turn off one module's fast paths.
"""

from contextlib import nullcontext, suppress
from typing import Any

from torch import nn

from fxwidgets.blame import line_traces
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.stacks import location
from fxwidgets.eager.observing import Forward
from fxwidgets.faults import catalogue
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.writes import WriteLog

_EVIDENCE = (
    "Turning off its fast path changes eager's results, and with none the model agrees "
    "with the program."
)


def eager_fast_path(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The deepest modules whose fast paths change the model's results."""
    index, request = result.failed_set, result.request
    if index is None or result.program is None or result.executed is not None:
        return []
    given = request.eager_input_sets[index]
    plain, slow = _output(search, given, None), _output(search, given, "")
    if not search.eager.differ(plain, slow):
        return []
    loaded = LoadedProgram(search.context, request, result.program)
    with loaded, loaded.running() as call:
        actual = call(request.input_sets[index]).output
    if search.eager.differ(slow, actual):
        return []

    def matters(path: str) -> bool:
        with suppress(Exception):  # Its caller's fast path may depend on its own.
            return search.eager.differ(plain, _output(search, given, path))
        return False

    visited = {""}

    def deepest(path: str) -> list[str]:
        callees = [callee for callee in search.callees[path] if callee not in visited]
        visited.update(callees)
        return [p for c in callees if matters(c) for p in deepest(c)] or [path]

    return [_finding(search, path, given) for path in deepest("")]


def _output(search: ModuleSearch, given: InputSet, slowed: str | None) -> Any:
    """The model's output, with no fast path inside the module at ``slowed``."""

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        with WriteLog(()) if path == slowed else nullcontext():
            return forward(*arguments.args, **arguments.kwargs)

    runner = search.runner
    with runner.observed(around):
        return copied(runner.call_plainly(runner.model, given)[0])


def _finding(search: ModuleSearch, path: str, given: InputSet) -> Finding:
    module = search.modules[path]
    (trace,) = line_traces.trace_module(search.runner, path, [given])
    lines = (location(*line) for line in trace.lines)
    line = next((each for each in lines if "has_torch_function" in each.text), None)
    if isinstance(module, nn.TransformerEncoder):
        fault = catalogue.NESTED_FAST_PATH
    elif isinstance(module, nn.TransformerEncoderLayer | nn.MultiheadAttention):
        fault = catalogue.ATTENTION_FAST_PATH
    else:
        fault = catalogue.FAST_PATH
    return search.finding(fault, _EVIDENCE, path, stub=path, location=line)
