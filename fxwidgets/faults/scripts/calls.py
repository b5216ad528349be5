"""A reproducer's calls, and the function that makes one as a run does."""

from collections.abc import Iterable

from fxwidgets.faults.scripts.layout import bracketed, bracketed_compactly, tuple_source
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.values.inputs import InputSet

_RUN = '''\
def run(function, call):
    """Call it from a fixed seed, on a copy of the arguments."""
    args, kwargs = copy.deepcopy(call)
    torch.manual_seed(0)
    with torch.set_grad_enabled({grad}):
        return {result}'''
_OUTPUT = "function(*args, **kwargs)"


def calls_source(script: StandaloneScript, calls: Iterable[InputSet]) -> str:
    """A list of ``(args, kwargs)``."""
    return bracketed("[", [call_pair(script, call) for call in calls], "]")


def call_pair(script: StandaloneScript, call: InputSet) -> str:
    args = tuple_source([script.named(value, "input") for value in call.args])
    items = [f"{k!r}: {script.named(v, k)}" for k, v in call.kwargs.items()]
    return tuple_source([args, bracketed_compactly("{", items, "}")])


def define_run(script: StandaloneScript, *, with_arguments: bool = False) -> None:
    """Define ``run(function, call)``.

    Args:
        with_arguments: Whether its result has the arguments, as the call left them.
    """
    result = f"{_OUTPUT}, args, kwargs" if with_arguments else _OUTPUT
    script.helpers[_RUN.format(grad=script.needs_grad, result=result)] = None
