"""Building and searching concrete syntax trees, which keep comments and layout."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import libcst as cst

Block = list[cst.BaseStatement]
Replacement = Callable[[Any], cst.CSTNode | Sequence[cst.BaseStatement]]
"""Makes a node's replacement from the node, whose children are already replaced."""

Templates = dict[Any, str | Callable[[Any], str]]
"""For each expression, the code that replaces it, or what makes that of the node."""

_Node = TypeVar("_Node", bound=cst.CSTNode)

_PRINTER = cst.Module([])
_PRIMARIES = (
    *(cst.Name, cst.Attribute, cst.Subscript, cst.Call, cst.BaseString),
    *(cst.List, cst.ListComp, cst.Dict, cst.BaseNumber),
)
_LAYOUT = (cst.BaseParenthesizableWhitespace, cst.TrailingWhitespace, cst.EmptyLine)


def code(node: cst.CSTNode) -> str:
    return _PRINTER.code_for_node(node)


def one_line(node: cst.CSTNode) -> str:
    """Its code with no comments or line breaks, to quote or to compare."""
    is_expression = isinstance(node, cst.BaseExpression)
    return ast.unparse(ast.parse(f"({code(node)})" if is_expression else code(node)))


def operand(value: cst.BaseExpression | str) -> str:
    """Code that binds as tightly as a name does."""
    node = expression(value) if isinstance(value, str) else value
    is_closed = isinstance(node, _PRIMARIES) or node.lpar
    return code(node) if is_closed else f"({code(node)})"


def argument(node: cst.BaseExpression) -> str:
    """Code that can stand between the commas of a call."""
    if isinstance(node, cst.Tuple | cst.NamedExpr | cst.GeneratorExp):
        return operand(node)
    return code(node.with_changes(lpar=(), rpar=()))


def expression(text: str) -> cst.BaseExpression:
    try:
        return cst.parse_expression(text)
    except cst.ParserSyntaxError:  # Its line breaks were inside another's parentheses.
        return cst.parse_expression(f"({text})")


def statement(text: str) -> cst.BaseStatement:
    return cst.parse_statement(text)


def assignment(target: str, value: cst.BaseExpression | str) -> cst.BaseStatement:
    text = value if isinstance(value, str) else code(value)
    return statement(f"{target} = {code(expression(text))}")


def definition(name: str, parameters: Iterable[str], body: Block) -> cst.BaseStatement:
    """A local function, after a blank line."""
    header = statement(f"def {name}({', '.join(parameters)}): pass")
    first = body[0].with_changes(leading_lines=_comment_lines(body[0]))
    return header.with_changes(
        body=cst.IndentedBlock([first, *body[1:]]), leading_lines=[_BLANK]
    )


_BLANK = cst.EmptyLine(indent=False)


def after_blank_line(node: cst.BaseStatement) -> cst.BaseStatement:
    return node.with_changes(leading_lines=[_BLANK, *_comment_lines(node)])


def _comment_lines(node: Any) -> list[cst.EmptyLine]:
    return [line for line in node.leading_lines if line.comment]


def tuple_of(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    return [child for child in node.children if not isinstance(child, _LAYOUT)]


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """The node and all below it, in the order of the source."""
    yield node
    for child in children(node):
        yield from walk(child)


def found_in(roots: Iterable[cst.CSTNode], kind: type[_Node]) -> list[_Node]:
    return [node for root in roots for node in walk(root) if isinstance(node, kind)]


def parents_in(root: cst.CSTNode) -> dict[cst.CSTNode, cst.CSTNode]:
    return {child: node for node in walk(root) for child in children(node)}


def ancestors_in(root: cst.CSTNode, node: cst.CSTNode) -> list[cst.CSTNode]:
    """The nodes above ``node``, innermost first."""
    parents, chain = parents_in(root), []
    while node in parents:
        chain.append(node := parents[node])
    return chain


def replaced(root: _Node, replacements: Mapping[Any, Replacement]) -> _Node:
    """A new tree. Nodes with no replacement below them keep their identity."""
    if not replacements:
        return root
    on_path: set[cst.CSTNode] = set()

    def mark(node: cst.CSTNode) -> bool:
        if sum(map(mark, children(node))):
            on_path.add(node)
        return node in on_path or node in replacements

    class Replacer(cst.CSTTransformer):
        def on_visit(self, node: cst.CSTNode) -> bool:
            return node in on_path

        def on_leave(self, original_node: Any, updated_node: Any) -> Any:
            if original_node not in replacements:
                return updated_node
            new = replacements[original_node](updated_node)
            return new if isinstance(new, cst.CSTNode) else cst.FlattenSentinel(new)

    mark(root)
    return cast(_Node, root.visit(Replacer()))


def rewritten(
    root: _Node, templates: Mapping[Any, str | Callable[[Any], str]]
) -> _Node:
    """As ``replaced``, for expressions whose replacements are given as code."""
    parents = parents_in(root)

    def replacing(node: Any) -> Replacement:
        parent, new = parents.get(node), templates[node]
        is_inner = isinstance(parent, cst.BaseExpression | cst.ComparisonTarget)
        closed = operand if is_inner or node.lpar else str
        return lambda it: expression(closed(new if isinstance(new, str) else new(it)))

    return replaced(root, {node: replacing(node) for node in templates})


def lone(node: cst.CSTNode) -> cst.BaseSmallStatement | None:
    """The one small statement of a line, such as its ``return``."""
    match node:
        case cst.SimpleStatementLine([small]):
            return small
    return None


def assigned_name(node: cst.CSTNode) -> tuple[str, cst.BaseExpression] | None:
    """The name and the value of a line of the form ``name = value``."""
    match lone(node):
        case cst.Assign(targets=[cst.AssignTarget(cst.Name(name))], value=value):
            return name, value
        case cst.AnnAssign(target=cst.Name(name), value=value) if value:
            return name, value
    return None


def block_of(node: Any) -> Block:
    """The statements of a body or an ``else``, one to a line. An ``elif`` is one."""
    match node:
        case None:
            return []
        case cst.If():
            return [node]
        case cst.Else():
            return block_of(node.body)
        case cst.SimpleStatementSuite():
            return _lines(node.body)
    return [
        line
        for each in node.body
        for line in (
            _lines(each.body)
            if isinstance(each, cst.SimpleStatementLine) and each.body[1:]
            else [each]
        )
    ]


def _lines(small: Sequence[cst.BaseSmallStatement]) -> Block:
    bare = (each.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for each in small)
    return [cst.SimpleStatementLine([each]) for each in bare]


def with_body(node: _Node, body: Block) -> _Node:
    """A compound statement or an ``else`` with these statements in it."""
    old = getattr(node, "body", None)
    if isinstance(old, cst.IndentedBlock):
        return node.with_changes(body=old.with_changes(body=body))
    return node.with_changes(body=cst.IndentedBlock(body))


def with_sides(node: cst.If, taken: Block, other: Block) -> cst.If:
    orelse: Any = None
    if isinstance(node.orelse, cst.If) and [*map(type, other)] == [cst.If]:
        orelse = other[0]
    elif other:
        blank = cst.Else(cst.IndentedBlock([]))
        orelse = with_body(
            node.orelse if isinstance(node.orelse, cst.Else) else blank, other
        )
    return with_body(node, taken).with_changes(orelse=orelse)


def header_of(node: cst.CSTNode) -> list[cst.CSTNode]:
    """The parts of a statement that are not in its blocks."""
    match node:
        case cst.If() | cst.While():
            return [node.test]
        case cst.For():
            return [node.iter]
        case cst.With():
            return [*node.items]
    return [] if isinstance(node, cst.BaseCompoundStatement) else [node]


def callee(node: cst.CSTNode) -> str:
    """What a call calls, such as ``math.sqrt``; empty if it is no call."""
    return one_line(node.func) if isinstance(node, cst.Call) else ""


def method_call(node: cst.CSTNode) -> tuple[cst.BaseExpression, str] | None:
    """The receiver and the name of a call such as ``x.item()``."""
    match node:
        case cst.Call(func=cst.Attribute(value=receiver, attr=cst.Name(name))):
            return receiver, name
    return None


def receiver(call: cst.Call) -> cst.BaseExpression:
    """The ``x`` of ``x.item()``."""
    return cst.ensure_type(call.func, cst.Attribute).value


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [each.value for each in call.args if not each.keyword and not each.star]


def keyword(call: cst.Call, name: str) -> cst.BaseExpression | None:
    named = (a.value for a in call.args if a.keyword and a.keyword.value == name)
    return next(named, None)


def arguments_of(call: cst.Call) -> list[str]:
    """The code of each argument, with its keyword or its stars."""
    return [
        f"{each.star}{each.keyword.value + '=' if each.keyword else ''}"
        + argument(each.value)
        for each in call.args
    ]


def with_arguments(
    call: cst.Call, function: str, first: Sequence[str] = (), last: Sequence[str] = ()
) -> cst.Call:
    """A call of another function with further arguments, laid out as this one is."""
    blank: Any = expression(f"{function}({', '.join([*first, 'None', *last])})")
    before, own, after = (
        blank.args[: len(first)],
        [*call.args],
        blank.args[len(first) + 1 :],
    )
    if len(own) == 1 and isinstance(own[0].value, cst.GeneratorExp):
        own = [own[0].with_changes(value=expression(argument(own[0].value)))]
    if len(own) > 1:  # They may be one to a line.
        gap: Any = getattr(own[0].comma, "whitespace_after", None)
        if isinstance(gap, cst.ParenthesizedWhitespace):
            bare = gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
            comma = cst.Comma(whitespace_after=bare)
            before = [each.with_changes(comma=comma) for each in before]
            if after:
                end = {
                    "comma": own[-1].comma,
                    "whitespace_after_arg": own[-1].whitespace_after_arg,
                }
                inner = {
                    "comma": comma,
                    "whitespace_after_arg": cst.SimpleWhitespace(""),
                }
                own[-1] = own[-1].with_changes(**inner)
                after = [
                    *(a.with_changes(**inner) for a in after[:-1]),
                    after[-1].with_changes(**end),
                ]
    return call.with_changes(func=blank.func, args=[*before, *own, *after])
