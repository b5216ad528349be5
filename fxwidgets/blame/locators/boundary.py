"""Faults in the model's inputs, its outputs or its module hierarchy."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.blame.line_traces import first_change, tracing
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.modules import children
from fxwidgets.compat.pytrees import is_cache
from fxwidgets.compat.stacks import function_source, is_user_file, location
from fxwidgets.diagnostics import root_cause
from fxwidgets.eager.declarations import option_name
from fxwidgets.eager.models import FunctionModule
from fxwidgets.eager.places import Place, place_of_frame
from fxwidgets.eager.shape_specs import tensors_of, varying_axes
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.modules import ancestors
from fxwidgets.records.source import Location
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import flatten, objects_in
from fxwidgets.values.results import named_inputs, written_name

_INPUT_FAULTS = catalogue.INPUT_CLASS, catalogue.INPUT_ARRAY, catalogue.INPUT_CACHE
_OUTPUT_FAULTS = catalogue.OUTPUT_CLASS, catalogue.OUTPUT_ARRAY, catalogue.OUTPUT_CACHE

_Origins = dict[int, tuple[Any, Place | None]]
"""By ``id``: an object, held so that its ``id`` is not reused, and its origin."""


def unregistered_inputs(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    rejected = _rejected(search, result.request.example_inputs[:])
    if not rejected or not _rejects_classes(search, result.error):
        return []
    fault = _class_fault(rejected[0], _INPUT_FAULTS)
    line = definition(search.modules[""])
    evidence = "The exporter refused the input before it ran the model."
    return [search.finding(fault, evidence, "", location=line, error=result.error)]


def unregistered_outputs(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Blame the module that builds a non-pytree output, not those that pass it on."""
    if not _rejects_classes(search, result.error):
        return []
    example = search.request.example_inputs
    with search.context.patched(), suppress(Exception):
        if not _suspects(search, search.eager.last_output([example])):
            return []
    output, origins = _run_noting_origins(search)
    findings = []
    for value in {type(each): each for each in _suspects(search, output)}.values():
        if (error := _error_on_returning(search, value)) is None:
            continue
        place = origins.get(id(value), (None, None))[1]
        path, line = (place.modules[0], place.location) if place else ("", None)
        fault = _class_fault(value, _OUTPUT_FAULTS)
        evidence = "The model's output holds this object, and it comes from here."
        findings += [search.finding(fault, evidence, path, location=line, error=error)]
    return findings


def static_by_option(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """An input set's size differs on an axis that ``dynamic_shapes`` keeps fixed."""
    request = result.request
    if result.failed_set is None:
        return []
    example, other = request.example_inputs, request.input_sets[result.failed_set]
    names = {id(t): name for name, t in named_inputs(request.module, example).items()}
    differing = varying_axes([example, other])
    by_tensor = zip(tensors_of(example), differing, request.axes, strict=True)
    for tensor, varying, dynamic in by_tensor:
        for axis in set(varying) - set(dynamic):
            fault = catalogue.STATIC_BY_OPTION.format(
                axis=axis,
                name=names[id(tensor)],
                size=tensor.shape[axis],
                option=option_name(search.context.options.dynamic_shapes),
            )
            evidence = f"Input set {result.failed_set} has a different size there."
            return [search.finding(fault, evidence, "", error=result.error)]
    return []


def dropped_update(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Eager code puts a tensor into one of its arguments, and the program does not."""
    wrong = [d for d in result.differences if not d.close]
    if not all(d.name.endswith(written_name("")) for d in wrong):
        return []
    arguments = search.request.input_sets[wrong[0].input_set].copy()

    def leaf_ids() -> list[int]:
        return [*map(id, flatten(arguments[:]).leaves)]

    if (place := first_change(search.runner, [arguments], leaf_ids)) is None:
        return []
    fault, path, line = catalogue.LOST_ARGUMENT_UPDATE, place.modules[0], place.location
    evidence = "The model's argument changes at this line, and the program's does not."
    return [search.finding(fault, evidence, path, location=line, difference=wrong[0])]


def cyclic_modules(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    error = result.error
    if error is None or not isinstance(root_cause(error), RecursionError):
        return []
    fault = catalogue.CYCLIC_MODULES
    evidence = "Torch walked the submodules until Python's recursion limit."
    return [
        search.finding(fault.format(name=name), evidence, path, error=error)
        for path, module in search.modules.items()
        for name, child in children(module)
        if search.context.paths.path_of(child) in (*ancestors(path), path)
    ]


def definition(module: nn.Module) -> Location | None:
    """The ``def forward`` line, if it is the user's."""
    source = function_source(module.forward)
    if source is None or not is_user_file(source.file):
        return None
    starts = (i for i, text in enumerate(source.lines) if text.startswith("def "))
    return location(source.file, source.first_line + next(starts, 0))


def _rejected(search: ModuleSearch, value: Any) -> list[Any]:
    with search.context.patched():  # A patch may register classes.
        return search.context.target.capture.rejected(value)


def _suspects(search: ModuleSearch, output: Any) -> list[Any]:
    """What an exporter may refuse in an output. Some take strings, and some do not."""
    strings = [leaf for leaf in flatten(output).leaves if isinstance(leaf, str)]
    return [*_rejected(search, output), *strings]


def _error_on_returning(search: ModuleSearch, value: Any) -> Exception | None:
    """The exporter's error, if any, on a model that only returns ``value``."""
    example = InputSet((torch.ones(2),), {})
    request = ExportRequest.static(FunctionModule(lambda x: (x + 1, value)), example)
    context = search.context.as_captured().with_options(check=False)
    return export_and_check(context, request).error


def _rejects_classes(search: ModuleSearch, error: BaseException | None) -> bool:
    """Whether the target rejects unregistered classes, or its error says so."""
    if search.context.target.capture.rejects_classes:
        return True
    return error is not None and "pytree" in str(root_cause(error))


def _class_fault(value: Any, faults: Sequence[Fault]) -> Fault:
    """Choose among the faults for any class, for a NumPy array and for a cache."""
    fault, for_array, for_cache = faults
    if isinstance(value, str) and fault == catalogue.OUTPUT_CLASS:
        fault = catalogue.OUTPUT_STRING
    elif isinstance(value, np.ndarray):
        fault = for_array
    elif is_cache(value) and not find_spec("transformers.exporters"):
        fault = for_cache
    name = type(value).__name__
    article = "an" if name[0] in "AEIOUaeiou" else "a"
    return fault.format(value=f"{article} `{name}`", is_cache=is_cache(value))


def _run_noting_origins(search: ModuleSearch) -> tuple[Any, _Origins]:
    """The model's output, and where each object was built or else first returned."""
    context, runner = search.context, search.runner
    origins: _Origins = {}

    def note(values: list[Any], frame: FrameType | None) -> None:
        if new := [value for value in values if id(value) not in origins]:
            place = place_of_frame(frame, runner.paths)
            origins.update({id(value): (value, place) for value in new})

    def on_event(frame: FrameType, event: str, result: Any) -> None:
        code = frame.f_code
        if event == "call" and code.co_name == "__init__" and code.co_argcount:
            note([frame.f_locals.get(code.co_varnames[0])], frame.f_back)
        elif event == "return":
            leaves = flatten(result).leaves
            opaque = [
                leaf for leaf in leaves if isinstance(leaf, np.ndarray | set | str)
            ]
            note([*objects_in(result), *opaque], frame)

    output = None
    arguments = search.request.example_inputs.copy()
    with context.patched(), runner.fresh(), suppress(Exception), tracing(on_event):
        output = runner.call(runner.model, arguments)
    return output, origins
