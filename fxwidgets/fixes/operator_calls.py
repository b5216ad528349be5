"""Finding the call in the source that runs a culprit's operator."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_stack
from types import CodeType
from typing import Any

import libcst as cst
import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.modules import forward_hooks, is_call_frame
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.watching import Values, value_nodes

_STOCK_LAYERS = str(Path(torch.nn.__file__).parent / "modules")
# ``get`` is any attribute of a tensor.
_NEVER_AT_FAULT = {
    *("get", "getitem", "size", "dim", "view", "reshape", "transpose", "permute"),
    *(
        "to",
        "float",
        "double",
        "half",
        "long",
        "int",
        "bool",
        "contiguous",
        "unsqueeze",
    ),
}
_SIGNS = {"matmul": cst.MatrixMultiply, "pow": cst.Power, "remainder": cst.Modulo}


@dataclass(frozen=True)
class OperatorCall:
    """A call of one of torch's functions, with the arguments that it once had.

    Attributes:
        name: The function's, with no underscores around it.
        function: The code that makes it: the culprit's own, or that of a stock layer.
        nodes: The calls of it in that statement.
        methods: Those of them that are a tensor's method.
    """

    name: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    function: Function
    nodes: Sequence[cst.Call | cst.BinaryOperation]
    methods: Sequence[cst.CSTNode]
    values: Values

    @property
    def is_in_torch(self) -> bool:
        return self.function.origin.file.startswith(_STOCK_LAYERS)

    def through(
        self,
        function: str,
        first: Sequence[str],
        helper: Any,
        *,
        passes_callee: bool = True,
    ) -> Function:
        """The code with a call of ``function`` in place of each node.

        Args:
            first: Its first arguments. The replaced function may follow, and then the
                node's own arguments do.
        """

        def replacement(node: Any) -> syntax.Replacement:
            def replaced(it: Any) -> cst.BaseExpression:
                if isinstance(it, cst.BinaryOperation):
                    sides = ", ".join(map(syntax.argument, (it.left, it.right)))
                    it = syntax.expression(f"torch.{self.name}({sides})")
                is_method = node in self.methods
                callee = (
                    f"torch.Tensor.{self.name}" if is_method else syntax.code(it.func)
                )
                given = [*first, *[callee] * passes_callee]
                given += [syntax.argument(it.func.value)] if is_method else []
                new = syntax.with_arguments(it, function, given)
                if is_method and it.func.attr.value.endswith("_"):
                    return syntax.expression(
                        f"{syntax.operand(it.func.value)}.copy_({syntax.code(new)})"
                    )
                return new

            return replaced

        tree = syntax.replaced(
            self.function.tree, {n: replacement(n) for n in self.nodes}
        )
        return self.function.edited(tree, torch, helper)


class _CallerRecorder(TorchFunctionMode):
    """Keeps one call of each function, from each line, that the given line leads to."""

    def __init__(self, file: str | None, line: int | None) -> None:
        super().__init__()
        self.calls: dict[tuple[str, str, int], tuple[Any, Any]] = {}
        self._place = file, line

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        lines = [
            (frame.f_code.co_filename, line)
            for frame, line in walk_stack(sys._getframe(1))
            if is_user_file(frame.f_code.co_filename) or _is_stock(frame.f_code)
        ]
        # A model of stock layers has no line.
        if lines and (self._place in lines or not any(self._place)):
            self.calls.setdefault((_name_of(func), *lines[0]), (args, kwargs or {}))
        return func(*args, **(kwargs or {}))


def _is_stock(code: CodeType) -> bool:
    is_call = is_call_frame(code.co_name) and code.co_name != "forward"
    return code.co_filename.startswith(_STOCK_LAYERS) and not is_call


def _name_of(function: Any) -> str:
    name = getattr(function, "_name", None) or getattr(function, "__name__", "")
    return _plain(str(name).rpartition("::")[2].partition(".")[0])


def _plain(name: str) -> str:
    """The same for a function, its method, its operator, and their in-place forms."""
    return name.strip("_").removeprefix("linalg_")


def operator_calls(site: Site) -> Iterator[OperatorCall]:
    """The calls of the culprit's operator; else all that its line makes."""
    culprit, trial = site.culprit, site.trial
    recorder = _CallerRecorder(culprit.file, culprit.line)
    with trial.patched(site.changes):
        trial.run(trial.request.example_inputs, lambda: recorder)
    wanted = _plain((culprit.op or "").rpartition(".")[2])
    calls = {key: given for key, given in recorder.calls.items() if key[0] == wanted}
    if culprit.line and not calls:
        calls = {
            k: given
            for k, given in recorder.calls.items()
            if k[0] not in _NEVER_AT_FAULT
        }
    for (name, file, line), (args, kwargs) in calls.items():
        function, statement = site.code_at(file, line)
        header = syntax.header_of(statement)
        if file.startswith(_STOCK_LAYERS) and (inlined := _inlined(site, function)):
            function, header = inlined
        values = site.watch(function, value_nodes(header))
        found = syntax.found_in(header, cst.Call)
        nodes: list[Any] = [n for n in found if _name_of(values.first(n.func)) == name]
        methods = [n for n in nodes if values.is_tensor(getattr(n.func, "value", n))]
        for each in syntax.found_in(header, cst.BinaryOperation):
            if type(each.operator) is _SIGNS.get(name) and values.is_tensor(each):
                nodes.append(each)
        if nodes:
            yield OperatorCall(name, args, kwargs, function, nodes, methods, values)


def _inlined(site: Site, stock: Function) -> tuple[Function, list[cst.CSTNode]] | None:
    """The user's code with a stock layer's one call in place of the call of the layer.

    A diff of their own file is of more use to them than one of torch's.
    """
    *docstring, last = syntax.block_of(stock.tree.body)
    returned = getattr(syntax.lone(last), "value", None)
    parameters = variables.parameters_of(stock.tree)
    is_plain = (
        not variables.reads(*docstring) and stock.origin.code.co_name == "forward"
    )
    if not (site.culprit.line and is_plain and returned and len(parameters) == 2):
        return None
    calls = [
        call
        for call in syntax.found_in(site.header, cst.Call)
        if site.values.first(call.func) is site.module
        and len({*map(id, site.values.of(call.func))})
        == len(syntax.positional(call))
        == 1
    ]
    if not calls or forward_hooks(site.module):
        return None
    has_alias = site.function.origin.live.__globals__.get("F") is torch.nn.functional
    made = {
        call: variables.substituted(
            syntax.expression(syntax.one_line(returned)),
            {"F": "F" if has_alias else "torch.nn.functional"}
            | dict(
                zip(
                    parameters,
                    map(syntax.argument, (call.func, call.args[0].value)),
                    strict=True,
                )
            ),
        )
        for call in calls
    }
    tree = syntax.replaced(
        site.function.tree, {call: _constant(new) for call, new in made.items()}
    )
    needs = {**site.function.needs, **({} if has_alias else {"torch": torch})}
    return Function(site.function.origin, tree, needs), [*made.values()]


def _constant(node: cst.CSTNode) -> syntax.Replacement:
    return lambda _: node
