"""The user's patches and passes, as statements of a script."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from fxwidgets.checking import patches
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import ExportRequest
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.analysis import Analysis
from fxwidgets.passes.reproducer import pass_calls
from fxwidgets.values.inputs import InputSet, read_input_set

CAPTURE = """\
program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
model = copy.deepcopy(program.module())  # What follows may write to the weights."""


def patch_items(script: Script, given: Sequence[patches.Patch]) -> list[str]:
    """The items of a ``with`` that enters the patches."""
    return [
        f"{script.callable_source(each, f'patch_{i}')}()"
        for i, each in enumerate(given)
    ]


def patch_sources(
    script: Script, context: RunContext, request: ExportRequest
) -> tuple[list[str], list[str]]:
    """The items of a ``with`` that enters the patches, and their rewrites' calls."""
    given = context.options.patches
    items = patch_items(script, given)
    original = request.eager_input_sets[request.example]
    if original is request.example_inputs:
        return items, []
    with context.runner.altered(_rewrites(given, original)) as calls:
        for index in calls:
            items[index] += f" as rewrite_{index}"
    return items, ["\n".join(calls.values())]


@contextmanager
def _rewrites(given: Any, example: InputSet) -> Iterator[dict[int, str]]:
    """Which patches rewrite, and in what form, shows only when they are entered."""
    calls = {}
    with ExitStack() as stack:
        for index, patch in enumerate(given):
            manager = patch()
            if not patches.is_rewrite(
                function := stack.enter_context(manager), manager
            ):
                continue
            if patches.takes_two(function):
                result, arguments = function(*example.copy()), "args, kwargs"
            else:
                result, arguments = function(example.copy()), "(args, kwargs)"
            example = read_input_set(result)
            pair = _as_pair(result, example).format(f"rewrite_{index}({arguments})")
            calls[index] = f"args, kwargs = {pair}"
        yield calls


def _as_pair(result: Any, read: InputSet) -> str:
    """A template that makes ``(args, kwargs)`` of an input set of this form."""
    if isinstance(result, Mapping):
        return "(), dict({})"
    if not isinstance(result, tuple):
        return "({},), {{}}"
    is_args = len(result) == len(read.args) and all(
        one is other for one, other in zip(result, read.args, strict=True)
    )
    return "{}, {{}}" if is_args else "{}"


def pass_statements(script: Script, passes: Sequence[Any]) -> str:
    """Statements after which ``model`` is the graph that the passes leave."""
    script.imports.add("import copy")
    classes = [each if isinstance(each, type) else type(each) for each in passes]
    calls = (
        pass_calls(script, [each], index)[0]
        for index, each in enumerate(passes)
        if not issubclass(classes[index], Analysis)
    )
    return "\n".join([CAPTURE, *calls])
