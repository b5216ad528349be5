"""Finding the call in the source that runs a culprit's operator."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_stack
from typing import Any

import libcst as cst
import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.modules import is_call_frame
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.watching import value_nodes

_STOCK_LAYERS = str(Path(torch.nn.__file__).parent / "modules")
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


class _Recorder(TorchFunctionMode):
    """Keeps one call of each function, from each line, that the given line leads to."""

    def __init__(self, file: str | None, line: int | None) -> None:
        super().__init__()
        self.calls: dict[tuple[str, str, int], tuple[Any, Any]] = {}
        self._place = file, line

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        own = None
        for frame, line in walk_stack(sys._getframe(1)):
            code = frame.f_code
            is_stock = code.co_filename.startswith(_STOCK_LAYERS)
            if is_stock and not (
                is_call_frame(code.co_name) and code.co_name != "forward"
            ):
                own = own or (code.co_filename, line)
                if not any(self._place):  # A model of stock layers has no line.
                    self.calls.setdefault((_name_of(func), *own), (args, kwargs or {}))
            elif is_user_file(code.co_filename):
                own = own or (code.co_filename, line)
                if (code.co_filename, line) == self._place:
                    self.calls.setdefault((_name_of(func), *own), (args, kwargs or {}))
                    break
        return func(*args, **(kwargs or {}))


def _name_of(function: Any) -> str:
    """The same for a function, its method, its operator, and their in-place forms."""
    name = getattr(function, "_name", None) or getattr(function, "__name__", "")
    return (
        str(name)
        .rpartition("::")[2]
        .partition(".")[0]
        .strip("_")
        .removeprefix("linalg_")
    )


def operator_calls(site: Site) -> Iterator[OperatorCall]:
    """The calls of the culprit's operator; else all that its line makes."""
    culprit, trial = site.culprit, site.trial
    recorder = _Recorder(culprit.file, culprit.line)
    with trial.patched(site.changes):
        trial.run(trial.request.example_inputs, lambda: recorder)
    wanted = (culprit.op or "").rpartition(".")[2].strip("_").removeprefix("linalg_")
    calls = {key: given for key, given in recorder.calls.items() if key[0] != "get"}
    named = {key: given for key, given in calls.items() if key[0] == wanted}
    for (name, file, line), (args, kwargs) in (
        named or calls if culprit.line else named
    ).items():
        function, statement = site.code_at(file, line)
        header = syntax.header_of(statement)
        values = site.watch(function, value_nodes(header))
        nodes: list[Any] = [
            each
            for each in syntax.found_in(header, cst.Call)
            if _name_of(values.first(each.func)) == name
        ]
        methods = [n for n in nodes if values.is_tensor(getattr(n.func, "value", n))]
        binary = syntax.found_in(header, cst.BinaryOperation)
        nodes += [
            n
            for n in binary
            if type(n.operator) is _SIGNS.get(name) and values.is_tensor(n)
        ]
        if nodes:
            yield OperatorCall(name, args, kwargs, function, nodes, methods)
