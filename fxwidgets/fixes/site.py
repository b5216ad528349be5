"""A culprit as a rule sees it: its code as the fixes have left it, and its values."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import libcst as cst
from torch import nn

from fxwidgets.checking.context import RunContext
from fxwidgets.fixes import watching
from fxwidgets.fixes.candidates import DeclinedError, NoSourceError
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.effects import EffectProbe
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.trial import Trial
from fxwidgets.fixes.watching import ValueProbe, Values
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit


@dataclass(frozen=True)
class Site:
    """What a rule is given. Reading its code may raise ``DeclinedError``.

    Attributes:
        changes: The fixes so far.
    """

    culprit: Culprit
    trial: Trial
    changes: Changes
    workspace: Workspace

    @property
    def context(self) -> RunContext:
        return self.trial.context

    @property
    def path(self) -> str:
        return self.culprit.module or ""

    @property
    def module(self) -> nn.Module:
        return self.context.modules[self.path]

    @property
    def function(self) -> Function:
        return self._code[0]

    @property
    def statement(self) -> cst.BaseStatement:
        return self._code[1]

    @property
    def header(self) -> list[cst.CSTNode]:
        """The statement, without any blocks that it has."""
        return syntax.header_of(self.statement)

    @cached_property
    def values(self) -> Values:
        """Those of all the expressions in ``header``."""
        return self.watch(self.function, watching.value_nodes(self.header))

    def code_at(self, file: str, line: int) -> tuple[Function, cst.BaseStatement]:
        function, from_end = self.workspace.function_at(
            file, line, self.trial.executed_code, self.path
        )
        if self.changes.functions.get(function.origin, function) is not function:
            raise NoSourceError("Another fix has rewritten this function since.")
        if (statement := function.statement_at(from_end)) is None:
            raise NoSourceError("The line is no statement of a function's body.")
        return function, statement

    def watch(self, function: Function, nodes: Iterable[cst.BaseExpression]) -> Values:
        return watching.watch(self.trial, self.changes, function, ValueProbe(nodes))

    def watch_sides(
        self,
        function: Function,
        nodes: Iterable[cst.BaseExpression],
        sides: Sequence[cst.CSTNode],
        conditions: Collection[cst.BaseExpression] = (),
        is_forcible: Callable[[Values, cst.BaseExpression], bool] = lambda *_: True,
        unshared: Iterable[str] = (),
    ) -> Values:
        """As ``watching.watch``, and decline if one of ``sides`` has a side effect."""
        probe = EffectProbe(self.context.runner, function.tree, nodes, sides, unshared)
        values = watching.watch(
            self.trial, self.changes, function, probe, conditions, is_forcible
        )
        if probe.reason:
            raise DeclinedError(probe.reason)
        return values

    @cached_property
    def _code(self) -> tuple[Function, cst.BaseStatement]:
        if not self.culprit.file or not self.culprit.line:
            raise NoSourceError("There is no line of source to rewrite.")
        return self.code_at(self.culprit.file, self.culprit.line)
