"""The source of the functions that fixes put in scripts and in the user's files."""

import ast
import inspect
from functools import cache
from typing import Any

import libcst as cst

from fxwidgets.fixes.source import syntax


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


def _unannotated(node: cst.FunctionDef) -> cst.CSTNode:
    header: Any = ast.parse(syntax.code(node)).body[0]
    for each in ast.walk(header.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    parameters = [ast.unparse(header.args)]
    if len(node.name.value) + len(parameters[0]) > 80:
        parameters = ["\n    ", *parameters, "\n"]
    blank = syntax.statement(f"def {node.name.value}({''.join(parameters)}): pass")
    return blank.with_changes(
        body=node.body, decorators=node.decorators, leading_lines=node.leading_lines
    )
