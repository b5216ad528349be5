"""The user's patches and passes, as statements of a script."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from fxwidgets.checking import patches
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export_script.source import ExportScript
from fxwidgets.checking.request import ExportRequest
from fxwidgets.passes.analysis import Analysis
from fxwidgets.values.inputs import InputSet, read_input_set

_AFTER_PASS = '''\
def after_pass(run, graph_module):
    """The graph that a pass returns, or else the one that it edited in place."""
    result = run(graph_module)
    if isinstance(result, torch.export.ExportedProgram):
        result = result.module()
    elif isinstance(result, torch.fx.Graph):
        graph_module.graph = result
    result = getattr(result, "graph_module", result)
    result = result if isinstance(result, torch.fx.GraphModule) else graph_module
    result.recompile()
    return result'''

_CAPTURE = """\
program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
model = copy.deepcopy(program.module())  # A pass may write to the weights."""


def patch_sources(
    script: ExportScript, context: RunContext, request: ExportRequest
) -> tuple[list[str], list[str]]:
    """The items of a ``with`` that enters the patches, and their rewrites' calls."""
    given = context.options.patches
    items = [
        f"{script.callable_source(each, f'patch_{i}')}()"
        for i, each in enumerate(given)
    ]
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


def pass_statements(script: ExportScript, context: RunContext) -> str:
    """Statements after which ``model`` is the graph that the passes leave."""
    script.imports.add("import copy")
    script.helpers[_AFTER_PASS] = None
    lines = [_CAPTURE]
    for index, each in enumerate(context.options.passes):
        is_class = isinstance(each, type)
        if not issubclass(each if is_class else type(each), Analysis):
            source = script.callable_source(each, f"pass_{index}") + "()" * is_class
            lines.append(f"model = after_pass({source}, model)")
    return "\n".join(lines)
