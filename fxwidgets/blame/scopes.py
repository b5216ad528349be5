"""Choosing the part of the model that shows a culprit's fault when it is run alone.

Recorded values lose what the export knew of them: that an integer is a dynamic size,
or that a size depends on data. Such a fault needs the caller too.
"""

import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from fxwidgets.blame.scope_calls import ScopeCall, ScopeCalls
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.reproducer import without_options
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.scope_requests import part_requests
from fxwidgets.compat.modules import is_call_frame
from fxwidgets.compat.pytrees import leaves
from fxwidgets.compat.registrations import has_pre_hooks
from fxwidgets.compat.stacks import function_source
from fxwidgets.diagnostics import DiagnosticLog, root_cause
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.modules import is_within
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet, grouped
from fxwidgets.values.nested import flatten, mapped, tensors_in

MAX_TRIALS = 3

# A module has these faults whatever its tensors come from.
_OWN_FAULTS = (
    *(Kind.VALUE_BRANCH, Kind.ESCAPE, Kind.NO_FAKE_KERNEL, Kind.UNTRACEABLE),
    *(Kind.CONTROL_FLOW, Kind.EAGER_ERROR),
)
# It has these too, given its inputs' sizes on each input set.
_SIZE_FAULTS = (Kind.SPECIALISED, Kind.SIZE_BRANCH)


@dataclass(frozen=True)
class Scope:
    """A module to export alone.

    Attributes:
        stubs: The culprits inside it whose faults would come first.
        calls: Its calls by input set, each with the results of the stubs.
        template: If given, each call is only a list of tensors to put into this one.
    """

    path: str
    stubs: tuple[str, ...]
    calls: dict[int, list[InputSet]]
    template: InputSet | None = None

    @property
    def is_whole(self) -> bool:
        """Whether it is the model as the user calls it."""
        return not (self.path or self.stubs or self.template)


class ScopeChooser:
    """Finds each culprit's scope: itself, or else the nearest caller that will do."""

    def __init__(
        self, context: RunContext, culprits: Sequence[Culprit], calls: ScopeCalls
    ) -> None:
        self._context, self._culprits, self._calls = context, culprits, calls
        self._trials: dict[object, bool] = {}

    def scope_of(self, found: Culprit) -> Scope:
        trials = 0
        for path in self._calls.callers(found):
            scope = self._scope(found, path)
            if self._is_earlier_culprit(found, self._calls.caller(path)):
                return self._last_resort(found, scope)  # The caller fails by itself.
            if not path:
                return scope
            if not self._stands_alone(found, path):
                continue
            if self._is_certain(found, scope):
                return scope
            if not self._context.options.infers_shapes:
                break  # The user's specification fits only the whole model.
            if (trials := trials + 1) > MAX_TRIALS:
                break
            if scope.stubs or self._shows_fault(found, scope):
                return scope
            if self._shows_fault(found, scope := _requiring_grad(scope)):
                return scope
        return self._scope(found, "")

    def _last_resort(self, found: Culprit, scope: Scope) -> Scope:
        """That scope, unless it takes or returns objects that the exporter refuses."""
        calls = self._calls.all_of(scope.path)
        ends = [(call.given[:], call.output) for call in calls]
        is_boundary = found.kind in (Kind.INPUT_CLASS, Kind.OUTPUT_CLASS)
        if is_boundary or not self._context.target.capture.rejected(ends):
            return scope
        if self._calls.all_of(own := found.module or ""):
            scope = self._scope(found, own)
        return _unboxed(scope)

    def _scope(self, found: Culprit, path: str) -> Scope:
        stubs = tuple(self._stubs(found, path))
        calls = self._calls.of(path)
        if not path and not stubs:
            return Scope("", (), {i: [s] for i, s in self._calls.input_sets.items()})
        return Scope(
            path,
            stubs,
            {i: [call.arguments(stubs) for call in each] for i, each in calls.items()},
        )

    def _earlier(self, found: Culprit) -> Iterator[Culprit]:
        """Blame reached this culprit only with those that it found before stubbed."""
        for other in self._culprits:
            if other is found:
                return
            if other.module is not None and not other.pass_name:
                yield other

    def _is_earlier_culprit(self, found: Culprit, path: str) -> bool:
        return any(other.module == path for other in self._earlier(found))

    def _stubs(self, found: Culprit, path: str) -> Iterator[str]:
        if found.module is None or found.pass_name or found.kind == Kind.EAGER_ERROR:
            return
        rejected = self._context.target.capture.rejected
        needed = {*self._calls.callers(found)}
        paths = dict.fromkeys(str(other.module) for other in self._earlier(found))
        inside = [p for p in paths if is_within(p, path) and p not in needed]
        for stub in inside:
            is_outermost = not any(p != stub and is_within(stub, p) for p in inside)
            outputs = [call.output for call in self._calls.all_of(stub)]
            if is_outermost and outputs and not rejected(outputs):
                yield stub

    def _stands_alone(self, found: Culprit, path: str) -> bool:
        """Whether an exporter can be given the module with the calls that it had."""
        calls, capture = self._calls.all_of(path), self._context.target.capture
        if not calls or has_pre_hooks(module := self._context.modules[path]):
            return False  # The recorded arguments have been through those hooks.
        if isinstance(module, torch.jit.ScriptModule):
            return False  # It is treated in another way when it is the whole model.
        if any(call.is_in_other_mode for call in calls):
            return False
        if found.kind == Kind.EAGER_ERROR or capture.recompiles:
            return True
        if capture.rejected([call.given[:] for call in calls]):
            return False
        returns_object = bool(capture.rejected([call.output for call in calls]))
        if found.kind == Kind.OUTPUT_CLASS:
            return returns_object or not found.exception or capture.takes_pytrees
        return not returns_object or (found.kind in _OWN_FAULTS and capture.symbolic)

    def _is_certain(self, found: Culprit, scope: Scope) -> bool:
        """Whether it takes no export to know that the scope shows the fault."""
        context, calls = self._context, self._calls.all_of(scope.path)
        if found.kind == Kind.EAGER_ERROR:
            return True
        if scope.path != found.module or context.options.patches:
            return False
        if any(map(_takes_numbers, calls)) or not context.target.capture.symbolic:
            return False
        if found.kind in _OWN_FAULTS:
            return self._was_raised_in_call(found)
        is_by_size = found.kind in _SIZE_FAULTS and context.options.infers_shapes
        return is_by_size and found.exception is not None and self._is_in_forward(found)

    def _was_raised_in_call(self, found: Culprit) -> bool:
        """False if a caller ran another method of it, or a compiler its code."""
        error = found.exception
        frames = traceback.walk_tb(root_cause(error).__traceback__ if error else None)
        return any(
            is_call_frame(frame.f_code.co_name)
            and self._context.paths.path_of(frame.f_locals.get("self")) == found.module
            for frame, _ in frames
        )

    def _is_in_forward(self, found: Culprit) -> bool:
        own = function_source(self._context.modules[found.module or ""].forward)
        if own is None or own.file != found.file:
            return False
        return found.line in range(own.first_line, own.first_line + len(own.lines))

    def _shows_fault(self, found: Culprit, scope: Scope) -> bool:
        """Export it. The verdict on one instance of a class serves for the others."""
        module = self._context.modules[scope.path]
        depth = str(found.module).count(".") - scope.path.count(".")
        first = next(each[0] for each in scope.calls.values())
        layout, parts = flatten(first[:])
        grads = (*(part.requires_grad for part in parts if torch.is_tensor(part)),)
        key = type(module), depth, found.kind, found.file, found.line, layout, grads
        if key not in self._trials:
            self._trials[key] = False
            with suppress(Exception):  # The caller is the safe choice.
                requests = part_requests(module, scope.calls)
                self._trials[key] = any(self._fails(found, each) for each in requests)
        return self._trials[key]

    def _fails(self, found: Culprit, request: ExportRequest) -> bool:
        target = self._context.target
        target = without_options(target, target.whole_model_options)
        context = replace(self._context, target=target, diagnostics=DiagnosticLog())
        result = export_and_check(context, request)
        if found.exception is None:
            return result.failed and result.outcome != Outcome.EXPORT_FAILED
        return bool(
            result.error and _symptom(result.error) == _symptom(found.exception)
        )


def _unboxed(scope: Scope) -> Scope:
    """The calls that are like the first, each as a list of its tensors."""
    template = next(each[0] for each in scope.calls.values())
    calls = {
        index: [
            InputSet((tensors_in(call[:]),), {})
            for call in each
            if len(grouped([template, call])) == 1
        ]
        for index, each in scope.calls.items()
    }
    return replace(scope, calls=calls, template=template.copy())


def _symptom(error: BaseException) -> tuple[type, list[str]]:
    """Its class and first words, less any that name a size, a symbol or an input."""
    cause = root_cause(error)
    return type(cause), re.findall(r"(?<!\S)[A-Za-z]{2,}(?!\S)", str(cause))[:2]


def _requiring_grad(scope: Scope) -> Scope:
    """In an export, values that come from weights do, which can change the kernel."""

    def marked(leaf: Any) -> Any:
        is_float = torch.is_tensor(leaf) and leaf.is_floating_point()
        return leaf.detach().requires_grad_() if is_float else leaf

    calls = {
        index: [InputSet(*mapped(marked, call[:])) for call in each]
        for index, each in scope.calls.items()
    }
    return replace(scope, calls=calls)


def _takes_numbers(call: ScopeCall) -> bool:
    """Whether it is given a number, which in the export may be symbolic."""
    given = leaves(call.given[:])
    return any(type(leaf) in (int, float) for leaf in given)
