"""Which variables a statement reads and writes, and which are needed after it."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeVar

import libcst as cst

from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.syntax import Block

_Node = TypeVar("_Node", bound=cst.CSTNode)

_OWN_SCOPES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


def as_ast(node: cst.CSTNode) -> ast.Module:
    is_block = isinstance(node, cst.BaseSuite)
    text = "".join(map(syntax.code, syntax.block_of(node) if is_block else [node]))
    return ast.parse(f"({text})" if isinstance(node, cst.BaseExpression) else text)


def reads(*nodes: cst.CSTNode) -> set[str]:
    found = set()
    for each in (part for node in nodes for part in ast.walk(as_ast(node))):
        match each:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
    return found


def writes(*nodes: cst.CSTNode) -> list[str]:
    """In the order of their first assignment."""
    names = (name for node in nodes for name in _writes(as_ast(node)))
    return [*dict.fromkeys(names)]


def _writes(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, _OWN_SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _writes(child)


def live_before(block: Block, live_after: Set[str]) -> set[str]:
    """The variables whose values on entry the block, or what follows it, may read."""
    live = {*live_after}
    for each in reversed(block):
        if isinstance(each, cst.If):
            sides = map(syntax.block_of, (each.body, each.orelse))
            live = reads(each.test).union(*(live_before(side, live) for side in sides))
        elif isinstance(each, cst.For | cst.While):
            body = live_before(syntax.block_of(each.body), live)
            live |= reads(*syntax.header_of(each)) | body - _loop_targets(each)
        elif isinstance(each, cst.SimpleStatementLine):
            is_last = isinstance(syntax.lone(each), cst.Return)
            live = reads(each) | (set() if is_last else live - {*writes(each)})
        else:
            live |= reads(each)
    return live


def live_after(tree: cst.FunctionDef, node: cst.CSTNode) -> set[str]:
    live: set[str] = set()
    for outer, inner in reversed(_nesting(tree, node)):
        if isinstance(outer, cst.IndentedBlock):
            live = live_before([*outer.body[outer.body.index(inner) + 1 :]], live)
        elif isinstance(outer, cst.For | cst.While):
            live = live_before([outer], live)
    return live


def bound_before(tree: cst.FunctionDef, node: cst.CSTNode) -> set[str]:
    """The variables that the source assigns before it reaches ``node``."""
    bound: set[str] = set()
    for outer, inner in _nesting(tree, node):
        if isinstance(outer, cst.IndentedBlock):
            bound.update(writes(*outer.body[: outer.body.index(inner)]))
        elif isinstance(outer, cst.FunctionDef):
            bound.update(parameters_of(outer))
        bound |= _loop_targets(outer)
    return bound


def parameters_of(tree: cst.FunctionDef) -> list[str]:
    given: Any = tree.params
    stars = [p for p in (given.star_arg, given.star_kwarg) if isinstance(p, cst.Param)]
    named = *given.posonly_params, *given.params, *given.kwonly_params
    return [each.name.value for each in (*named, *stars)]


def _nesting(tree: cst.CSTNode, node: cst.CSTNode) -> list[tuple[Any, Any]]:
    """Each node above ``node`` with its child on the way there, innermost first."""
    chain = syntax.ancestors_in(tree, node)
    return [*zip(chain, [node, *chain], strict=False)]


def _loop_targets(node: cst.CSTNode) -> set[str]:
    return reads(node.target) if isinstance(node, cst.For) else set()


def occurrences(root: cst.CSTNode) -> list[cst.Name]:
    """The names that are variables, and not attributes or keywords."""
    labels = {each.attr for each in syntax.found_in([root], cst.Attribute)}
    labels |= {
        each.keyword for each in syntax.found_in([root], cst.Arg) if each.keyword
    }
    return [name for name in syntax.found_in([root], cst.Name) if name not in labels]


def substituted(root: _Node, values: Mapping[str, str]) -> _Node:
    """The tree with code in place of these variables."""
    found = [name for name in occurrences(root) if name.value in values]
    return syntax.rewritten(root, {name: values[name.value] for name in found})


def with_definitions(
    tree: cst.FunctionDef, roots: Sequence[cst.CSTNode]
) -> list[cst.CSTNode]:
    """``roots`` and the assignments that their values may come from, in order."""
    wanted = {*roots, *_definitions_of(tree, roots)}
    return [node for node in syntax.walk(tree) if node in wanted]


def _definitions_of(tree: cst.FunctionDef, roots: Iterable[cst.CSTNode]) -> Block:
    lines = syntax.found_in([tree], cst.SimpleStatementLine)
    needed, found = reads(*roots), Block()
    while new := [s for s in lines if s not in found and needed & {*writes(s)}]:
        found += new
        needed |= reads(*new)
    return found


class FreshNames:
    """Makes names that a function does not use yet."""

    def __init__(self, tree: cst.CSTNode, taken: Iterable[str] = ()) -> None:
        self._used = {*taken, *(name.value for name in occurrences(tree))}

    def __call__(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._used:
            count += 1
            name = f"{wanted}_{count}"
        self._used.add(name)
        return name
