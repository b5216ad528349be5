"""What a module should hold: layers in a plain list, and values computed beforehand."""

import inspect
from collections.abc import Iterator
from textwrap import indent
from typing import Any

import libcst as cst
import torch
from torch import nn

from fxwidgets.faults.scripts.layout import bracketed_compactly
from fxwidgets.fixes.candidates import Candidate, Code, DeclinedError, TextEdit
from fxwidgets.fixes.control.jumps import jumps_in
from fxwidgets.fixes.patching import assigned, precomputed
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.source.diffs import import_edit
from fxwidgets.fixes.source.functions import read_function
from fxwidgets.fixes.source.routes import module_route
from fxwidgets.fixes.watching import value_nodes


def plain_containers(site: Site) -> Iterator[Candidate]:
    cls, contexts, lines = type(site.module), [], dict[str, str]()
    for path, module in site.context.modules.items():
        for name, value in vars(module).items() if type(module) is cls else ():
            if name.isidentifier() and (container := _container_for(name, value)):
                own = module_route(path)
                given = [own, repr(name), f"torch.nn.{container}({own}.{name})"]
                contexts.append(
                    Code(bracketed_compactly("assigned(", given, ")"), [assigned])
                )
                lines[name] = f"self.{name} = torch.nn.{container}(self.{name})"
    if not contexts:
        return
    try:
        edits = [*_at_end_of_init(cls, [*lines.values()])]
    except DeclinedError:
        edits = []
    yield Candidate(
        summary=f"Register {', '.join(f'`{cls.__name__}.{n}`' for n in lines)}",
        contexts=contexts,
        edits=edits,
        shown="\n".join(lines.values()),
        assumes=[
            "Its `state_dict` gains their weights, and `eval()` now reaches them."
        ],
    )


def _container_for(name: str, value: Any) -> str | None:
    if type(value) not in (list, tuple, dict) or not value or name in vars(nn.Module()):
        return None
    items = value.values() if isinstance(value, dict) else value
    for kind in nn.Module, nn.Parameter:
        if all(isinstance(each, kind) for each in items):
            return kind.__name__ + ("Dict" if isinstance(value, dict) else "List")
    return None


def constants(site: Site) -> Iterator[Candidate]:
    """The parts of the statement that read only the module, and give tensors."""
    function, cls = site.function, type(site.module)
    tree = function.tree
    is_method = variables.parameters_of(tree)[:1] == ["self"]
    if not is_method or function.origin.live not in _methods_of(cls):
        return
    inlined = {
        call: text
        for call in value_nodes(site.header)
        if isinstance(call, cst.Call) and (text := _without_locals(tree, call))
    }
    found = [
        each
        for each in inlined
        if site.values.is_tensor(each) and _is_constant(site, each)
    ]
    inner = {node for each in found for node in syntax.walk(each) if node is not each}
    if not (found := [each for each in found if each not in inner]):
        return
    site.watch_sides(function, [], found)
    names = variables.FreshNames(tree, dir(site.module))
    buffers = {
        call: names(f"{syntax.callee(call).rpartition('.')[2].strip('_')}_result")
        for call in found
    }
    lines = [
        bracketed_compactly(
            "self.register_buffer(",
            [
                f'"{name}"',
                f"{syntax.operand(inlined[call])}.detach()",
                "persistent=False",
            ],
            ")",
        )
        for call, name in buffers.items()
    ]
    scope = f"{next(iter(function.origin.copies))}.__globals__"
    computed = [
        f"{name}=lambda self: {inlined[call]}" for call, name in buffers.items()
    ]
    given = ["model", f"type({module_route(site.path)})", scope, *computed]
    new = syntax.rewritten(tree, {c: f"self.{n}" for c, n in buffers.items()})
    yield Candidate(
        summary="Compute the constant beforehand, and keep it in a buffer",
        function=function.edited(_without_unread(new, variables.reads(tree))),
        contexts=[
            Code(
                bracketed_compactly("precomputed(", given, ")"), [assigned, precomputed]
            )
        ],
        edits=[*_at_end_of_init(cls, lines)],
        assumes=[
            "The script computes it as it exports. The diff computes it in `__init__`, "
            "so compute it again after loading or training any weights that it reads."
        ],
    )


def _without_unread(tree: cst.FunctionDef, read_before: set[str]) -> cst.FunctionDef:
    """Without the assignments that only the constants read."""
    unread = read_before - variables.reads(tree)
    lines = syntax.found_in([tree], cst.SimpleStatementLine)
    gone = [n for n in lines if (syntax.assigned_name(n) or [""])[0] in unread]
    if not gone:
        return tree
    return _without_unread(
        syntax.replaced(tree, dict.fromkeys(gone, lambda _: [])), read_before
    )


def _methods_of(cls: type) -> list[Any]:
    members = (each for base in cls.__mro__ for each in vars(base).values())
    return [inspect.unwrap(each) for each in members if inspect.isfunction(each)]


def _without_locals(
    tree: cst.FunctionDef, node: cst.BaseExpression, depth: int = 0
) -> str | None:
    """The expression in terms of ``self`` and globals, if it can be written so."""
    parameters, written = variables.parameters_of(tree), variables.writes(tree.body)
    lines = syntax.found_in([tree.body], cst.BaseStatement)
    values = {}
    for name in variables.reads(node) & {*parameters[1:], *written}:
        own = [
            syntax.assigned_name(each)
            for each in lines
            if name in variables.writes(each)
        ]
        is_plain = name not in parameters and len(own) == 1 and depth < 8
        if not (
            is_plain
            and own[0]
            and (text := _without_locals(tree, own[0][1], depth + 1))
        ):
            return None
        values[name] = text
    return syntax.one_line(variables.substituted(node, values))


def _is_constant(site: Site, node: cst.CSTNode) -> bool:
    """Whether it had one value on all inputs. An attribute may hold an input."""
    first, *others = (run[node][0] for run in site.values.runs if run.get(node))
    is_dense = first.layout == torch.strided
    return (
        is_dense
        and not site.context.eager_run.is_stateful
        and all(torch.equal(first, o) for o in others)
    )


def _at_end_of_init(cls: type, lines: list[str]) -> Iterator[TextEdit]:
    init = inspect.unwrap(vars(cls).get("__init__", object.__init__))
    if not inspect.isfunction(init):
        raise DeclinedError(f"`{cls.__name__}` has no `__init__` of its own to add to.")
    function = read_function({"": init})
    origin = function.origin
    if (
        any(jumps_in(function.tree.body))
        or variables.parameters_of(function.tree)[0] != "self"
    ):
        raise DeclinedError(f"There is no one end of `{origin.name}` to add to.")
    if "torch" not in init.__globals__ and any("torch." in line for line in lines):
        yield import_edit(origin.file, "torch")
    text = indent("".join(f"{line}\n" for line in lines), origin.indent + origin.unit)
    yield TextEdit(origin.file, range(origin.lines.stop, origin.lines.stop), text)
