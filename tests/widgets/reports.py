"""Reports built from records alone, for what no small real model gives."""

from dataclasses import replace

from fxwidgets.records.bisections import Bisection, Item, Step
from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
from fxwidgets.records.differences import Difference, Element
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.limits import CheckedAxis, Effect, Limit
from fxwidgets.records.modules import (
    Call,
    ModuleRecord,
    ModuleTree,
    Status,
    TensorInfo,
    amended,
)
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.records.source import Excerpt, Location

HOSTILE = "</script><img src=x onerror=alert(1)>\"'\\N&amp;模型"
"""Markup, quotes, a DOT escape, an entity and non-Latin letters."""

SCRIPT = """\
import torch


def export(model, *args):
    return torch.export.export(model, args)
"""

_X = TensorInfo("x", (2, 8), ("batch", "8"), "float32", "cpu", -1.0, 1.0, proved=True)
_CALLS = (Call(0, 0, (_X,), (_X,)),)


def node(name, target, *inputs, module=None, **fields):
    """An operator that takes only other nodes."""
    arguments = ("", *[", "] * (len(inputs) - 1), "") if inputs else ("",)
    settings = {"shape": "f32[s0, 8]", "module": module} | fields
    return GraphNode(name, "call_function", target, arguments, inputs, **settings)


def graph(*nodes):
    """The nodes between an input ``x`` and an output that returns the last."""
    given = GraphNode("x", "placeholder", "x", shape="f32[s0, 8]")
    returned = GraphNode("output", "output", "output", ("", ""), (nodes[-1].name,))
    return Snapshot("fx", (given, *nodes, returned))


def module(path, kind="Layer", **fields):
    settings = {"calls": _CALLS, "status": Status.EXPORTED_INSIDE} | fields
    return ModuleRecord(path, kind, "models", 72, **settings)


def layered(layers, *, alike=True):
    """A healthy model whose one pass turns each layer's ``linear`` into two nodes.

    Its diff has five lines for each layer. Unless ``alike``, no two layers fold.
    """
    before, after, modules = [], [], [module("", "Stack"), module("layers", calls=())]
    last = "x"
    for i in range(layers):
        path = f"layers.{i}"
        made = {"module": path, "location": Location("stack.py", 7, "x = self.f(x)")}
        made["shape"] = "f32[s0, 8]" if alike else f"f32[s0, {8 + i}]"
        kept = node(f"relu_{i}", "aten.relu.default", f"linear_{i}", **made)
        closing = node(f"tanh_{i}", "aten.tanh.default", kept.name, **made)
        before += [node(f"linear_{i}", "aten.linear.default", last, **made), kept]
        made["origins"] = (f"linear_{i}",)
        after += [
            node(f"permute_{i}", "aten.permute.default", last, **made),
            node(f"addmm_{i}", "aten.addmm.default", f"permute_{i}", **made),
            replace(kept, inputs=(f"addmm_{i}",), origins=(kept.name,)),
        ]
        before.append(closing)
        after.append(replace(closing, origins=(closing.name,)))
        modules.append(module(path, "Layer" if alike else f"Layer{i}"))
        last = closing.name
    lowered = PassRecord("lower", "decompose", 0, 0.01, graph(*before), graph(*after))
    idle = PassRecord("tidy", "decompose", 0, 0.001, lowered.after, lowered.after)
    return Report(
        model="Stack",
        inputs=("x: f32[2, 8]",),
        outcome=Outcome.OK,
        compared=True,
        groups=[Group(input_sets=[0], outcome=Outcome.OK, compared=True)],
        modules=ModuleTree(tuple(modules)),
        passes=PassLog((lowered, idle)),
    )


def limited(layers=3):
    """A model that passes, with a limit in its second layer and one in no module."""
    report = layered(layers, alike=False)
    lines = ("def forward(self, x):", "    if x.shape[1] % 4:", "        x = pad(x)")
    source = Excerpt("stack.py", 5, lines)
    padding = Limit(
        text="`seq` must be a multiple of 4",
        effect=Effect.WRONG,
        module="layers.1",
        file="stack.py",
        line=6,
        excerpt=source,
        evidence="At `seq` = 9 the output differs by 0.5.",
        inputs=(9,),
    )
    opset = Limit(text="Opset 13 was not reached", effect=Effect.UNCHECKED)
    checked = CheckedAxis("batch", (1, 2, 3)), CheckedAxis("seq", (4, 8, 16, 512))
    return replace(
        report,
        limits=[padding, opset],
        groups=[replace(report.groups[0], checked=checked, script=SCRIPT)],
        modules=amended(report.modules, {"layers.1": {"source": source}}),
    )


def worded(text):
    """A mismatch with ``text`` in every place where a model's own words can appear."""
    where = Location(text, 2, text)
    source = Excerpt(text, 1, ("def forward(self, x):", f"    return {text}"))
    tensor = replace(_X, name=text, dims=(text, "8"), device=text)
    calls = (Call(0, 0, (tensor,), (tensor,), ((text, text),)),)
    wrong = Difference(text, False, 0.5, 0.5, 1e-4, 1e-3, 1, 16)
    wrong = replace(wrong, worst=(Element((0, 1), 1.0, 1.5),))
    made = {"module": text, "location": where, "shape": f"f32[{text}]"}
    before = graph(node("sin", "aten.sin.default", "x", **made))
    after = graph(node(text, text, "x", origins=("sin",), **made))
    culprit = Culprit(
        kind=Kind.WRONG_OPERATOR,
        reason=f"says {text}",
        advice=f"Remove `{text}`.",
        module=text,
        module_type=text,
        file=text,
        line=2,
        excerpt=source,
        op=text,
        node=text,
        difference=wrong,
        evidence=text,
        traceback=text,
        script=Reproducer(f"print({text!r})"),
    )
    step = Step(((0, 1),), "mismatch", 0.1, 0.5, text, text, text, (wrong,))
    item = Item(text, text, text, 0.5, 0.5)
    search = Bisection("nodes", text, text, (item,), (step,), [culprit], 1e-4, (text,))
    blamed = module(text, text, calls=calls, source=source, note=text)
    root = module("", text, status=Status.CONTAINS)
    finding = Diagnostic(text, 30, text, where, (Section(text, text),))
    place = {"module": text, "file": text, "line": 2, "excerpt": source, "group": 1}
    limit = Limit(text=text, effect=Effect.WRONG, evidence=text, **place)
    failed = Group(input_sets=[0], outcome=Outcome.MISMATCH, differences=(wrong,))
    passed = Group(input_sets=[1], outcome=Outcome.OK, label=text, script=text)
    return Report(
        model=text,
        inputs=(text,),
        outcome=Outcome.MISMATCH,
        compared=True,
        culprits=[culprit],
        limits=[limit],
        groups=[failed, replace(passed, checked=(CheckedAxis(text, (1, 2)),))],
        modules=ModuleTree((root, replace(blamed, status=Status.CULPRIT))),
        passes=PassLog((PassRecord(text, text, 0, 0.1, before, after),)),
        bisections=[replace(search, finished=True)],
        diagnostics=Diagnostics((finding,)),
        notes=(text,),
        setup=text,
        versions={text: text},
    )
