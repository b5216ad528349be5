"""Side effects in code that a rewrite would run always, or run in another way.

Some show in the source. The others, in what the code calls, are found by running it.
"""

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import libcst as cst
import torch

from fxwidgets.compat.stacks import is_user_file
from fxwidgets.compat.tensors import functions_unobserved, storage_key, version
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.state import ModelState
from fxwidgets.fixes.candidates import DeclinedError
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.source.syntax import Block
from fxwidgets.fixes.watching import PROBE, ValueProbe
from fxwidgets.values.nested import tensors_in
from fxwidgets.values.randomness import HostRandomState, RandomState

_HARMLESS = (
    *(cst.Assign, cst.AnnAssign, cst.AugAssign, cst.Return, cst.Pass),
    *(cst.Assert, cst.Raise, cst.Break, cst.Continue),
)
_CONTAINERS = (list, dict, set)
_OUTPUTS = {"print", "warn", "write", "open"}


def refuse_written_effects(tree: cst.FunctionDef, region: Block) -> None:
    """Decline code whose text shows that it does more than compute variables."""
    scopes = (n for n in syntax.walk(tree) if isinstance(n, cst.Global | cst.Nonlocal))
    declared = [item.name.value for each in scopes for item in each.names]
    for small in syntax.found_in(region, cst.BaseSmallStatement):
        stores = [t for t in _targets(small) if isinstance(t, cst.Attribute)]
        if stores or {*variables.writes(small)} & {*declared}:
            raise DeclinedError(f"`{syntax.one_line(small)}` changes Python state.")
        is_check = syntax.callee(getattr(small, "value", small)).startswith(
            "torch._check"
        )
        if not isinstance(small, _HARMLESS) and not is_check:
            raise DeclinedError(f"`{syntax.one_line(small)}` has a side effect.")
    for kind, name in (cst.Try, "try"), (cst.Yield, "yield"), (cst.NamedExpr, ":="):
        if syntax.found_in(region, kind):
            raise DeclinedError(f"The code has a `{name}`, which is not rewritten.")


def _targets(small: cst.CSTNode) -> Iterator[cst.CSTNode]:
    targets = [each.target for each in getattr(small, "targets", ())]
    for target in (*targets, getattr(small, "target", None)):
        if isinstance(target, cst.Tuple | cst.List):
            yield from (element.value for element in target.elements)
        elif target is not None:
            yield target


def without_writes_in_place(region: Block) -> tuple[Block, set[str]]:
    """Make ``x += y``, ``x.add_(y)`` and ``x[i] = y`` assign a new ``x``.

    It also returns each such ``x``, whose memory nothing else may share.
    """
    names: set[str] = set()

    def out_of_place(line: cst.SimpleStatementLine) -> Block:
        small = syntax.lone(line)
        match small:
            case cst.AugAssign(cst.Name(name), operator, value):
                sign = syntax.code(operator).strip().removesuffix("=")
                new = [
                    syntax.assignment(name, f"{name} {sign} {syntax.operand(value)}")
                ]
            case cst.Expr(
                cst.Call(cst.Attribute(cst.Name(name), cst.Name(method))) as call
            ) if method.endswith("_") and hasattr(torch.Tensor, method[:-1]):
                given = ", ".join(syntax.arguments_of(call))
                new = [syntax.assignment(name, f"{name}.{method[:-1]}({given})")]
            case cst.Assign(
                [cst.AssignTarget(cst.Subscript(cst.Name(name)))]
            ) | cst.AugAssign(cst.Subscript(cst.Name(name))):
                names.add(name)
                return [syntax.assignment(name, f"{name}.clone()"), line]
            case _:
                return [line]
        names.add(name)
        return [line.with_changes(body=[syntax.lone(new[0])])]

    lines = syntax.found_in(region, cst.SimpleStatementLine)
    block = cst.IndentedBlock(region)
    changed = [line for line in lines if out_of_place(line) != [line]]
    return [*syntax.replaced(block, dict.fromkeys(changed, out_of_place)).body], names


class EffectProbe(ValueProbe):
    """Also watches blocks and expressions for effects that outlast them.

    Args:
        sides: The blocks and expressions.
        unshared: The variables whose memory nothing else may share when one begins.

    Attributes:
        reason: The first effect that was seen, as a sentence.
    """

    def __init__(
        self,
        runner: ModelRunner,
        tree: cst.FunctionDef,
        nodes: Iterable[cst.BaseExpression],
        sides: Sequence[cst.CSTNode],
        unshared: Iterable[str] = (),
    ) -> None:
        super().__init__(nodes)
        self.reason: str | None = None
        self._runner, self._tree, self._sides = runner, tree, sides
        self._unshared, self._arguments = {*unshared}, list[torch.Tensor]()

    def replacements(self) -> dict[Any, syntax.Replacement]:
        found = super().replacements()

        def watching(node: cst.CSTNode) -> syntax.Replacement:
            probed: Any = found.get(node, lambda it: it)
            header = syntax.statement(f"with {PROBE}.side(): pass")

            def watched(it: Any) -> cst.CSTNode:
                if not isinstance(it, cst.BaseExpression):
                    return cst.IndentedBlock(
                        [syntax.with_body(header, syntax.block_of(it))]
                    )
                value = syntax.argument(probed(it))
                return syntax.expression(f"{PROBE}.after({PROBE}.before(), {value})")

            return watched

        entry = syntax.statement(f"{PROBE}.enter()")
        found |= {side: watching(side) for side in self._sides}
        found[self._tree.body] = lambda it: it.with_changes(body=[entry, *it.body])
        return found

    def enter(self) -> None:
        self._arguments = _tensors_of(sys._getframe(1).f_locals)

    def before(self, depth: int = 1) -> "_Snapshot":
        local = dict(sys._getframe(depth).f_locals)
        for name in self._unshared & local.keys():
            others = {k: v for k, v in local.items() if k != name}
            held = (
                *_tensors_of(others),
                *self._arguments,
                *self._runner.weights.values(),
            )
            if isinstance(local[name], _CONTAINERS):
                self._saw(f"It changes the Python container `{name}`.")
            elif _shares_memory(local[name], held):
                self._saw(
                    f"It writes in place to `{name}`, which other code holds too."
                )
        return _Snapshot(self._runner, local)

    def after(self, snapshot: "_Snapshot", value: Any) -> Any:
        self._saw(snapshot.effect())
        return value

    @contextmanager
    def side(self) -> Iterator[None]:
        snapshot = self.before(3)
        try:
            yield
        finally:
            self.after(snapshot, None)

    def _saw(self, reason: str | None) -> None:
        self.reason = self.reason or reason


def _tensors_of(values: Mapping[str, Any]) -> list[torch.Tensor]:
    return tensors_in(
        [v for v in values.values() if not isinstance(v, torch.nn.Module)]
    )


def _shares_memory(value: Any, others: Iterable[torch.Tensor]) -> bool:
    with functions_unobserved():
        key = storage_key(value) if isinstance(value, torch.Tensor) else None
        return bool(key) and any(storage_key(other) == key for other in others)


class _Snapshot:
    """The state before some code runs, and the functions that it then calls."""

    def __init__(self, runner: ModelRunner, local: Mapping[str, Any]) -> None:
        with functions_unobserved():
            tensors = [*_tensors_of(local), *runner.weights.values()]
            self._versions = [(each, version(each)) for each in tensors]
            self._state = ModelState(runner.model, runner.state.writes)
            self._changed = self._state.changes().keys()
        self._random = RandomState(), HostRandomState()
        self._values = [_Held(local, name) for name in local]
        self._codes: set[object] = set()
        self._output: str | None = None
        self._profiler = sys.getprofile()
        sys.setprofile(self._on_event)

    def effect(self) -> str | None:
        sys.setprofile(self._profiler)
        with functions_unobserved():
            if any(version(tensor) != old for tensor, old in self._versions):
                return "It writes in place to a tensor from outside it."
            if self._state.changes().keys() - self._changed:
                return "It changes the state of a module."
        if any(state.has_moved() for state in self._random):
            return "It draws random numbers, so later draws would differ."
        if name := next((each.name for each in self._values if each.has_changed), None):
            return f"It changes the Python state `{name}`."
        return self._output and f"It calls `{self._output}`, which has a side effect."

    def _on_event(self, frame: FrameType, event: str, called: Any) -> None:
        code = frame.f_code
        if event == "c_call" and is_user_file(code.co_filename):
            name = getattr(called, "__name__", "")
            self._output = name if name in _OUTPUTS else self._output
        elif event == "call" and frame.f_globals.get("__name__") == "logging":
            self._output = "logging"
        elif event == "call" and code not in self._codes:
            self._codes.add(code)
            if is_user_file(code.co_filename):
                scope, free = frame.f_globals, frame.f_locals
                self._values += [_Held(scope, n) for n in code.co_names if n in scope]
                self._values += [
                    _Held(dict(free), n) for n in code.co_freevars if n in free
                ]


class _Held:
    """A variable's value, and its contents if it is a container or a plain object."""

    def __init__(self, scope: Mapping[str, Any], name: str) -> None:
        self.name, self._scope, self._value = name, scope, scope[name]
        self._contents = _contents(self._value)

    @property
    def has_changed(self) -> bool:
        now = _contents(self._value)
        is_same = len(now) == len(self._contents) and all(
            one is other for one, other in zip(now, self._contents, strict=True)
        )
        return not is_same or self._scope.get(self.name) is not self._value


def _contents(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, _CONTAINERS):
        return [*(value.values() if issubclass(kind, dict) else copy.copy(value))]
    is_plain = not issubclass(kind, torch.Tensor | torch.nn.Module | type(sys))
    return [*getattr(value, "__dict__", {}).values()] if is_plain else []
