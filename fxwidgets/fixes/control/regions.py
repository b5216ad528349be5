"""Running the code that a rewrite replaces, down every side of its conditions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import libcst as cst

from fxwidgets.fixes.control import lowering
from fxwidgets.fixes.control.conditions import Conditions, leaves_of
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.functions import Function
from fxwidgets.fixes.watching import value_nodes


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

    def watch(self, site: Site, *also: cst.CSTNode) -> Conditions:
        """See its conditions, its callees and all in ``also``.

        Raises:
            DeclinedError: If a side has a side effect.
        """
        loops = syntax.found_in(self.nodes, cst.While)
        tests = [*lowering.tests_in(self.nodes), *(each.test for each in loops)]
        leaves = [leaf for test in tests for leaf, _ in leaves_of(test)]
        callees = {*self.callees} & {*value_nodes(self.sides)}
        values = site.watch_sides(
            self.function,
            [*value_nodes([*leaves, *also]), *callees],
            self.sides,
            leaves,
            lambda seen, leaf: Conditions(seen, self.blamed).may_be_dynamic(leaf),
            self.unshared,
        )
        return Conditions(values, self.blamed)
