"""The reproducer of a module's fault, which rebuilds the module and its calls."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import InputSets
from fxwidgets.compat.pytrees import CACHE_SETUP
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.models import FunctionModule
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.shape_specs import extra_keywords, shape_spec, varying_axes
from fxwidgets.faults.scripts.writer import Script, bracketed, indented, similar_source
from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.values.inputs import InputSet, grouped, signature_of
from fxwidgets.values.nested import mapped

MAX_CALLS = 8
_TOLERANCE = 1e-4, 1e-3

_CHECK = """\
def check(calls, dynamic_shapes, built=module):
    module, eager = copy.deepcopy(built), copy.deepcopy(built)
    args, kwargs = copy.deepcopy(calls[0])
{export}
    for args, kwargs in calls:
        torch.manual_seed(0)
        expected = eager(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        torch.manual_seed(0)
        actual = exported(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        assert_close(actual, expected)"""

_PACKED = """\
class Packed(torch.nn.Module):
    \"""torch.export accepts no dynamic_shapes for what goes into **kwargs.\"""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, args, kwargs):
        return self.inner(*args, **kwargs)


module = Packed(module)"""


def with_reproducers(
    culprits: Sequence[Culprit], context: RunContext, input_sets: InputSets
) -> list[Culprit]:
    """The culprits, each with a script, unless it has one or is a pass."""
    paths = {c.module or "" for c in culprits if c.script is None and not c.pass_name}
    calls = _calls(context.runner, input_sets, paths) if paths else {}

    def reproducer(found: Culprit) -> Reproducer:
        script, path = Script(), found.module or ""
        module = context.modules[path]
        body = [f"torch.manual_seed(0)\nmodule = {_construction(script, module, path)}"]
        if context.setup == CACHE_SETUP:
            body.append(CACHE_SETUP.replace("(model)", "(module)"))
        if found.kind == Kind.FAST_PATH:  # Autograd turns fast paths off.
            body.append("torch.set_grad_enabled(False)")
        if found.kind in (Kind.EAGER_ERROR, Kind.CRASH):
            body.append(f"calls = {_listed(script, calls[path])}")
            body.append("for args, kwargs in calls:\n    module(*args, **kwargs)")
        else:
            script.define_assert_close(*_tolerance(found))
            body += _exports(script, module, calls[path], context)
        return Reproducer(script.text(f"{found.title} {found.reason}.", body))

    return [
        c if c.script or c.pass_name else replace(c, script=reproducer(c))
        for c in culprits
    ]


def _tolerance(found: Culprit) -> tuple[float, float]:
    """The (atol, rtol) that the culprit's results exceeded, if they are floats."""
    difference = found.difference
    if difference and (difference.atol or difference.rtol):
        return difference.atol, difference.rtol
    return _TOLERANCE


def _calls(
    runner: ModelRunner, input_sets: InputSets, paths: set[str]
) -> dict[str, list[InputSet]]:
    calls: dict[str, list[InputSet]] = {path: [] for path in paths}

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        if path in calls and len(calls[path]) < MAX_CALLS:
            with functions_unobserved():
                calls[path].append(InputSet(*mapped(_sampled, arguments[:])))
        return forward(*arguments.args, **arguments.kwargs)

    with runner.observed(around), suppress(Exception, SystemExit):
        for input_set in input_sets.values():
            runner.run(input_set)
    return calls


def _sampled(leaf: Any) -> Any:
    """Swap a tensor for a meta tensor whose ``source`` builds a similar one."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    shape = () if leaf.is_nested else leaf.shape
    dtype = None if leaf.is_quantized else leaf.dtype
    sample: Any = torch.empty(shape, dtype=dtype, device="meta")
    sample.source = similar_source(leaf)
    return sample


def _exports(
    script: Script, module: nn.Module, calls: list[InputSet], context: RunContext
) -> list[str]:
    """One export for each structure of arguments that the module is called with."""
    is_packed, checks = any(extra_keywords(module, call) for call in calls), []
    for group in grouped(calls):
        alike = [calls[index] for index in group]
        listed = _listed(script, alike)
        if is_packed:
            module = FunctionModule(lambda args, kwargs: None)
            alike = [InputSet(call[:], {}) for call in alike]
            listed = f"[(call, {{}}) for call in {listed}]"
        spec = shape_spec(module, alike[0], varying_axes(alike))
        if not spec.is_static:
            script.imports.add("from torch.export import Dim")
        shapes = "None" if spec.is_static else spec.expression()
        checks.append(bracketed("check(", [listed, shapes], ")"))
    export = indented(context.target.script(script))
    return [*[_PACKED] * is_packed, _CHECK.format(export=export), *checks]


def _construction(script: Script, module: nn.Module, path: str) -> str:
    cls = type(module)
    has_no_class = isinstance(module, FunctionModule | torch.jit.ScriptModule)
    if has_no_class or not (name := script.imported(cls)):
        where = f"model.get_submodule({path!r})" if path else "your model"
        note = f"`module` must be {where}; its class cannot be imported."
        script.missing.append(note)
        return "..."
    script.imports_model = True
    arguments = []
    for parameter in _constructor_parameters(cls):
        value = vars(module).get(parameter.name, parameter.default)
        if value is inspect.Parameter.empty:
            script.missing.append(f"the argument {parameter.name} of {name}.")
            arguments.append(f"{parameter.name}=...")
        elif value is not parameter.default:
            arguments.append(f"{parameter.name}={script.source(value)}")
    return f"{name}({', '.join(arguments)}).{'train' if module.training else 'eval'}()"


def _listed(script: Script, calls: list[InputSet]) -> str:
    """The calls as a list of (args, kwargs), with a line for each argument."""

    def pair(call: InputSet) -> str:
        args = bracketed("(", [*map(script.source, call.args)], ")")
        items = [f"{k!r}: {script.source(v)}" for k, v in call.kwargs.items()]
        return bracketed("(", [args, bracketed("{", items, "}")], ")")

    return bracketed("[", [*map(pair, calls)], "]")


def _constructor_parameters(cls: type) -> list[inspect.Parameter]:
    """The parameters of the nearest ``__init__`` that is not ``*args, **kwargs``."""
    bases = cls.__mro__[: cls.__mro__.index(nn.Module)]
    pending = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    while pending:
        function = pending.pop(0)
        given = [*signature_of(function).parameters.values()][1:]
        named = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if named or not given:
            return named
        if inspect.isfunction(function):  # A decorator may hide the real one.
            closure = inspect.getclosurevars(function).nonlocals.values()
            inner = filter(inspect.isfunction, closure)
            pending[:0] = [f for f in inner if f is not function]
    return []
