"""The source of the functions that fixes put in scripts and in the user's files."""

import inspect
from functools import cache
from types import ModuleType
from typing import Any

import libcst as cst

from fxwidgets.fixes.source import syntax, variables


@cache
def helper_source(helper: Any) -> str:
    """Its definition with no annotations, which would need imports of their own."""
    tree = cst.parse_statement(inspect.getsource(helper))
    definitions = syntax.found_in([tree], cst.FunctionDef)
    declared = syntax.found_in([tree], cst.AnnAssign)
    plain: dict[Any, syntax.Replacement] = dict.fromkeys(definitions, _unannotated)
    plain |= dict.fromkeys(
        declared, lambda it: cst.Assign([cst.AssignTarget(it.target)], it.value)
    )
    return syntax.code(syntax.replaced(tree, plain)).strip("\n")


def modules_used_by(helper: Any) -> list[ModuleType]:
    if isinstance(helper, ModuleType):
        return []
    names = sorted(variables.reads(cst.parse_statement(helper_source(helper))))
    return [
        each for each in map(helper.__globals__.get, names) if inspect.ismodule(each)
    ]


def _unannotated(node: cst.FunctionDef) -> cst.CSTNode:
    def plain(parameter: cst.Param) -> cst.Param:
        tight = cst.AssignEqual(*[cst.SimpleWhitespace("")] * 2)
        equal = tight if parameter.default else parameter.equal
        return parameter.with_changes(annotation=None, equal=equal)

    found = syntax.found_in([node.params], cst.Param)
    parameters = syntax.replaced(node.params, dict.fromkeys(found, plain))
    return node.with_changes(params=parameters, returns=None)
