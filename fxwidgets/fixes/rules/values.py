"""A tensor's value that is made a Python number: ``.item()``, ``float``, ``math.*``."""

from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst
import torch

from fxwidgets.fixes import effects
from fxwidgets.fixes.candidates import Candidate
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.watching import Values, value_nodes

_Template = Callable[[cst.Call], str]

_CASTS = {"float": ".float()", "int": ".long()", "bool": ".bool()"}
_WIDENED: dict[Any, str] = {
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16, torch.int32), ".long()"),
    **dict.fromkeys((torch.float16, torch.bfloat16), ".float()"),
}
_METHODS = {
    **{f"math.{name}": f".{name}().long()" for name in ("floor", "ceil", "trunc")},
    **{
        f"{module}.{name}": f".{name}()"
        for module in ("math", "np")
        for name in (
            *("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tanh"),
            *("isnan", "isinf", "isfinite"),
        )
    },
    "round": ".round().long()",
    "math.fabs": ".abs()",
    "any": ".any()",
    "all": ".all()",
    "torch.tensor": ".detach().clone()",
}


def conversions(site: Site) -> Iterator[Candidate]:
    """Those in the statement, and in the assignments that its values come from."""
    function = site.function
    lines = variables.with_definitions(function.tree, site.header)
    if not any(map(_may_convert, syntax.found_in(lines, cst.Call))):
        return
    reader = _Reader(site.watch(function, value_nodes(lines)))
    for line in lines:
        reader.read(line)
    if not reader.templates:
        return
    tree = syntax.rewritten(function.tree, reader.templates)
    # `n += 1` made a new number, and would now write to the tensor.
    updates = [
        line
        for line in syntax.found_in([tree], cst.SimpleStatementLine)
        if isinstance(syntax.lone(line), cst.AugAssign)
        and reader.tensors & {*variables.writes(line)}
    ]
    tree = syntax.replaced(
        tree,
        dict.fromkeys(updates, lambda it: effects.without_writes_in_place([it])[0]),
    )
    yield Candidate(
        summary="Keep the value a tensor",
        function=function.edited(tree, torch),
        stands_alone=False,
    )


def _may_convert(call: cst.Call) -> bool:
    name = syntax.callee(call)
    is_listed = name in (*_CASTS, *_METHODS, "max", "min", "math.pow")
    return is_listed or name.endswith((".item", ".equal", ".allclose"))


class _Reader:
    """Finds the calls to rewrite, in order, since one makes its result a tensor.

    Attributes:
        tensors: The variables that were numbers, and will be tensors.
    """

    def __init__(self, values: Values) -> None:
        self.templates: dict[Any, _Template] = {}
        self.tensors: set[str] = set()
        self._values = values

    def read(self, line: cst.CSTNode) -> None:
        for call in reversed(syntax.found_in([line], cst.Call)):
            if template := self._template(call):
                self.templates[call] = template
        value = getattr(syntax.lone(line), "value", None)
        if value and not self._values.is_tensor(value) and self._is_tensor(value):
            self.tensors.update(variables.writes(line))

    def _is_tensor(self, node: cst.CSTNode) -> bool:
        if self._values.is_tensor(node) or node in self.templates:
            return True
        if isinstance(node, cst.Name):
            return node.value in self.tensors
        is_computed = isinstance(
            node,
            cst.BinaryOperation
            | cst.UnaryOperation
            | cst.Comparison
            | cst.ComparisonTarget,
        )
        return is_computed and any(map(self._is_tensor, syntax.children(node)))

    def _template(self, call: cst.Call) -> _Template | None:
        name, given = syntax.callee(call), syntax.positional(call)
        method = syntax.method_call(call)
        if method and method[1] == "item" and self._is_tensor(method[0]):
            return self._then(method[0], "", lambda it: it.func.value)
        if (
            method
            and method[1] in ("equal", "allclose")
            and self._values.are(call, bool)
        ):
            return _compared if given and self._is_tensor(given[0]) else None
        if not any(map(self._is_tensor, given)):
            return None
        if name in ("max", "min", "math.pow") and len(given) == len(call.args) == 2:
            return self._of_two(name, given)
        if len(call.args) > 1 or name not in (*_CASTS, *_METHODS):
            return None
        suffix = _METHODS.get(name) or self._cast(name, given[0])
        keeps_axes = name in ("any", "all", "torch.tensor")
        return self._then(
            None if keeps_axes else given[0], suffix, lambda it: it.args[0].value
        )

    def _then(self, node: Any, suffix: str, inner: Callable[[Any], Any]) -> _Template:
        """A number has no axes and does not overflow, unlike its tensor."""
        value = self._values.first(node)
        if suffix not in _CASTS.values():
            suffix = _WIDENED.get(getattr(value, "dtype", None), "") + suffix
        suffix = ".reshape(())" * bool(getattr(value, "ndim", 0)) + suffix
        close = syntax.operand if suffix else syntax.argument
        return lambda it: close(inner(it)) + suffix

    def _cast(self, name: str, node: cst.BaseExpression) -> str:
        value = self._values.first(node)
        dtype = torch.as_tensor(0 if value is None else value).dtype
        needless = {
            "float": dtype.is_floating_point,
            "int": dtype == torch.long,
            "bool": dtype == torch.bool,
        }
        return "" if needless[name] and value is not None else _CASTS[name]

    def _of_two(self, name: str, given: list[cst.BaseExpression]) -> _Template:
        are_tensors = [*map(self._is_tensor, given)]
        bound, sign = ("min", ">") if name == "max" else ("max", "<")

        def template(call: cst.Call) -> str:
            a, b = syntax.positional(call)
            if name == "math.pow":
                return f"{syntax.operand(a)} ** {syntax.operand(b)}"
            first, second = syntax.argument(a), syntax.argument(b)
            if are_tensors == [True, False]:
                return f"{syntax.operand(a)}.clamp({bound}={second})"
            # Python keeps the first unless the second beats it, and no NaN does.
            beats = f"{syntax.operand(b)} {sign} {syntax.operand(a)}"
            return f"torch.where({beats}, {second}, {first})"

        return template


def _compared(call: cst.Call) -> str:
    receiver, name = syntax.method_call(call) or (call, "")
    given = syntax.arguments_of(call)
    given = (
        given
        if syntax.code(receiver) == "torch"
        else [syntax.argument(receiver), *given]
    )
    return f"torch.{'eq' if name == 'equal' else 'isclose'}({', '.join(given)}).all()"
