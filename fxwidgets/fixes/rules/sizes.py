"""A dynamic size that is made a Python number: ``len``, ``int``, ``math.*``."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes import effects
from fxwidgets.fixes.candidates import Candidate, Declined
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import layout, syntax, variables
from fxwidgets.fixes.watching import Values, value_nodes
from fxwidgets.records.culprits import Kind

_Template = Callable[[cst.Call], str]
_MAY_CONVERT = re.compile(
    r"len|int|float|(math|np|numpy)\.\w+|torch\.(tensor|div)|.*\.numel"
)
_ON_TENSORS = ("exp", "log", "log2", "log10", "log1p", "sin", "cos", "tanh")


def conversions(site: Site) -> Iterator[Candidate]:
    """Those that the statement's values come from, and then all in the function."""
    function = site.function
    calls = syntax.found_in([function.tree.body], cst.Call)
    if not (calls := [c for c in calls if _MAY_CONVERT.fullmatch(syntax.callee(c))]):
        return
    values = site.watch(function, value_nodes(calls))
    templates = {call: t for call in calls if (t := _template(call, values))}
    lines = variables.with_definitions(function.tree, site.header)
    own = {c: templates[c] for c in syntax.found_in(lines, cst.Call) if c in templates}
    forms = {"Keep the size symbolic": own}
    if own and len(templates) > len(own):
        forms["Keep the function's sizes symbolic"] = templates
    for summary, chosen in forms.items() if own else ():
        edited = function.edited(syntax.rewritten(function.tree, chosen), torch, math)
        yield Candidate(summary=summary, function=edited)


def updates(site: Site) -> Iterator[Candidate]:
    """The tracer makes a size a tensor, so ``n += 1`` writes to every name for it."""
    function, node = site.function, site.statement
    if site.culprit.kind == Kind.SIZE_AS_TENSOR and isinstance(
        syntax.lone(node), cst.AugAssign
    ):
        new, _ = effects.without_writes_in_place([node])
        tree = layout.spliced(function.tree, [node], new)
        yield Candidate(
            summary="Compute a new size, not in place", function=function.edited(tree)
        )


def squeezes(site: Site) -> Iterator[Candidate | Declined]:
    """A ``squeeze`` whose result's rank depends on a dynamic size."""
    function = site.function
    lines = variables.with_definitions(function.tree, site.header)
    calls = [
        c
        for c in syntax.found_in(lines, cst.Call)
        if syntax.callee(c).endswith(".squeeze")
    ]
    if not calls:
        return
    values = site.watch(function, value_nodes(calls))
    templates = {call: t for call in calls if (t := _squeezing(call, values))}
    if templates:
        yield Candidate(
            summary="Squeeze only the axes whose size is always 1",
            function=function.edited(syntax.rewritten(function.tree, templates)),
            is_checked_whole=True,
        )


def _squeezing(call: Any, values: Values) -> _Template | None:
    is_function = syntax.callee(call) == "torch.squeeze"
    tensor, *axis = [
        *([] if is_function else [call.func.value]),
        *(a.value for a in call.args),
    ]
    shapes = [each.shape for each in values.of(tensor) if torch.is_tensor(each)]
    if not shapes or len({*map(len, shapes)}) > 1:
        return None
    ones = [at for at, sizes in enumerate(zip(*shapes, strict=True)) if {*sizes} == {1}]
    if axis:
        given = values.first(axis[0])
        if not isinstance(given, int) or given % max(len(shapes[0]), 1) in ones:
            return None
        ones = []
    suffix = "".join(f".squeeze({at})" for at in reversed(ones))
    if is_function:
        return lambda it: syntax.operand(it.args[0].value) + suffix
    return lambda it: syntax.operand(syntax.receiver(it)) + suffix


def _template(call: cst.Call, values: Values) -> _Template | None:
    module, _, name = syntax.callee(call).rpartition(".")
    given = syntax.positional(call)
    if name == "numel" and values.are(syntax.receiver(call), torch.Size):
        return lambda it: f"math.prod({syntax.argument(syntax.receiver(it))})"
    if not given or not values.varies(call):
        return None
    if any(syntax.callee(each).endswith(".item") for each in syntax.walk(call)):
        return None  # It is a value, which is better kept a tensor.
    if name == "len":
        return _filled("{operand}.shape[0]") if values.is_tensor(given[0]) else None
    if (module, name) == ("torch", "div"):
        is_whole = syntax.keyword(call, "rounding_mode") and values.is_tensor(call)
        return (
            _between(" // ")
            if is_whole and all(values.are(n, int) for n in given)
            else None
        )
    is_plain = values.are(given[0], int | float | tuple | list)
    if len(given) < len(call.args) or not (is_plain or _is_numpy(values, given[0])):
        return None
    if module != "torch":
        return _of_number(module, name, given, values)
    return (
        _filled("torch.full((), {argument})")
        if values.are(given[0], int | float)
        else None
    )


def _between(sign: str) -> _Template:
    return lambda it: sign.join(map(syntax.operand, syntax.positional(it)))


def _is_numpy(values: Values, node: cst.CSTNode) -> bool:
    return type(values.first(node)).__module__ == "numpy"


def _of_number(
    module: str, name: str, given: list[cst.BaseExpression], values: Values
) -> _Template | None:
    value = values.first(given[0])
    if name == "pow" and module:
        return _between(" ** ")
    if given[1:]:
        return _logarithm if (module, name) == ("math", "log") else None
    if name in ("int", "floor", "ceil", "trunc"):
        if _is_ratio(given[0], values):
            return _divided_up if name == "ceil" else _divided
        rounded = syntax.callee(given[0]).endswith(("ceil", "floor"))
        if rounded or not isinstance(value, float):
            return _filled("{argument}")
        whole = "torch.sym_int" if name == "int" else f"math.{name}"
        return None if module == "math" else _filled(whole + "({argument})")
    if name in _ON_TENSORS and module:
        return _filled(f"torch.full((), {{argument}}, dtype=torch.float32).{name}()")
    simple = {"float": "1.0 * {operand}", "sqrt": "{operand} ** 0.5"}
    simple |= {} if module == "math" else {"prod": "math.prod({argument})"}
    return _filled(simple[name]) if name in simple else None


def _filled(template: str) -> _Template:
    def fill(call: cst.Call) -> str:
        value = call.args[0].value
        return template.format(
            operand=syntax.operand(value), argument=syntax.argument(value)
        )

    return fill


def _is_ratio(node: cst.BaseExpression, values: Values) -> bool:
    match node:
        case cst.BinaryOperation(left, cst.Divide(), right):
            return values.are(left, int) and values.are(right, int)
    return False


def _divided(call: Any) -> str:
    ratio = call.args[0].value
    return f"{syntax.operand(ratio.left)} // {syntax.operand(ratio.right)}"


def _divided_up(call: Any) -> str:
    top, bottom = map(
        syntax.operand, (call.args[0].value.left, call.args[0].value.right)
    )
    less_one = int(bottom) - 1 if bottom.isdigit() else f"{bottom} - 1"
    return f"({top} + {less_one}) // {bottom}"


def _logarithm(call: cst.Call) -> str:
    size, base = map(syntax.argument, syntax.positional(call))
    return f"torch.full((), {size}, dtype=torch.float32).log() / math.log({base})"
