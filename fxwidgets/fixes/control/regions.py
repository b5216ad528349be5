"""Running the code that a rewrite replaces, down every side of its conditions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import libcst as cst
from torch import nn

from fxwidgets.fixes.control import lowering
from fxwidgets.fixes.control.conditions import Conditions, leaves_of
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.watching import Values, value_nodes

CAN_RAISE = "It runs code that some values make raise"

_RAISES_BY_VALUE = re.compile("linalg|cholesky|inverse|index_|gather|one_hot|embedding")


@dataclass(frozen=True)
class Region:
    """Some nodes of a function.

    Attributes:
        sides: The blocks and expressions in it that must have no side effect.
        blamed: The condition at fault, if that is known.
        unshared: The variables that it wrote to in place, and now assigns.
    """

    function: Function
    nodes: Sequence[cst.CSTNode]
    sides: Sequence[cst.CSTNode]
    blamed: cst.BaseExpression | None = None
    unshared: Iterable[str] = ()

    @property
    def callees(self) -> list[cst.BaseExpression]:
        return [call.func for call in syntax.found_in(self.sides, cst.Call)]

    def is_costly(self, values: Values) -> bool:
        """Whether a side runs a loop, or a layer with weights."""
        called = (values.first(each) for each in self.callees)
        layers = (each for each in called if isinstance(each, nn.Module))
        has_weights = any(True for layer in layers for _ in layer.parameters())
        return has_weights or bool(syntax.found_in(self.sides, cst.While))

    def can_raise(self, values: Values) -> bool:
        """Whether a side has an operator that some values make raise."""
        names = [syntax.code(each) for each in self.callees]
        return (
            any(_RAISES_BY_VALUE.search(each) for each in names)
            or any(values.are(each, nn.Embedding) for each in self.callees)
            or any(map(values.is_tensor, self._indices))
        )

    @property
    def _indices(self) -> list[cst.BaseExpression]:
        return [each.value for each in syntax.found_in(self.sides, cst.Index)]

    def watch(self, site: Site, *also: cst.CSTNode) -> Conditions:
        """See its conditions, its callees and all in ``also``.

        Raises:
            DeclinedError: If a side has a side effect.
        """
        loops = syntax.found_in(self.nodes, cst.While)
        tests = [*lowering.tests_in(self.nodes), *(each.test for each in loops)]
        leaves = [leaf for test in tests for leaf, _ in leaves_of(test)]
        callees = {*self.callees, *self._indices} & {*value_nodes(self.sides)}
        values = site.watch_sides(
            self.function,
            [*value_nodes([*leaves, *also]), *callees],
            self.sides,
            leaves,
            lambda seen, leaf: Conditions(seen, self.blamed).may_be_dynamic(leaf),
            self.unshared,
        )
        return Conditions(values, self.blamed)
