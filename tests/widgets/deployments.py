"""Quantised and delegated reports from records alone, of any depth and wording."""

import math
from dataclasses import replace

from fxwidgets.records.bisections import Bisection, Item, Step
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.delegation import Delegation, PlacedOperator
from fxwidgets.records.differences import Difference
from fxwidgets.records.modules import ModuleTree, Status, with_delegation
from fxwidgets.records.noise import Noise, QuantizedTensor
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.records.report import Group, Outcome, Report
from tests.widgets.reports import layered, module

OUTLIER = QuantizedTensor(
    name="Its output", values=(0, 255), bulk=(0, 2.5), grid=(0, 255), step=1, sqnr=9
)
CLIPPED = QuantizedTensor(
    name="Its weight", values=(-8, 8), bulk=(-6, 6), grid=(-4, 3.5), step=0.5, sqnr=7
)


def judged(sqnr, min_sqnr=20.0, name="logits", **fields):
    """A result that is judged by its SQNR."""
    close = sqnr >= min_sqnr
    return Difference(name, close, 0.5, 2.0, sqnr=sqnr, min_sqnr=min_sqnr, **fields)


def noisy(layers, culprit=2, tensor=OUTLIER):
    """Alike layers, listed in the reverse of their call order. One ruins the output."""
    paths = [f"layers.{i}" for i in range(layers)]
    call = module("").calls[0]
    records = [module("", "Stack", status=Status.CONTAINS), module("layers", calls=())]
    for i, path in reversed([*enumerate(paths)]):
        own = 9.0 if i == culprit else 40 + 5 * math.sin(i)
        inherited = (38 if i < culprit else 9) - 5 * i / layers
        noise = Noise(own=own, inherited=inherited, gain=25.0 * (i == culprit))
        status = Status.CULPRIT if i == culprit else Status.EXPORTED_INSIDE
        calls = (replace(call, order=i + 1),)
        records.append(module(path, calls=calls, noise=noise, status=status))
    blamed = Culprit(
        kind=Kind.PRECISION,
        reason="must stay in float",
        module=paths[culprit],
        module_type="Layer",
        quantized=tensor,
    )
    wrong = judged(4.0, cosine=0.8, top1=0.5)
    steps = (
        Step((), "mismatch", 0.1, 0.5, f"none in float: {wrong}", differences=(wrong,)),
        Step(((culprit, culprit + 1),), "pass", 0.1, 0.1, differences=(judged(29.0),)),
    )
    items = tuple(Item(path, "Layer", path) for path in paths)
    search = Bisection("modules", "precision", "Layers", items, steps, [blamed])
    group = Group(input_sets=[0], outcome=Outcome.MISMATCH, differences=(wrong,))
    return Report(
        model="Stack",
        inputs=("x: f32[2, 8]",),
        outcome=Outcome.MISMATCH,
        compared=True,
        culprits=[blamed],
        groups=[replace(group, failure=str(wrong), compared=True)],
        modules=ModuleTree(tuple(records)),
        bisections=[replace(search, finished=True)],
    )


def delegated(layers=3, op="aten.tanh", back_end="XNNPACK"):
    """Each layer is a partition of three operators, and then a ``tanh`` left behind."""
    report = layered(layers)
    lowered = report.passes[0]
    operators = tuple(
        PlacedOperator(
            node=node.name,
            op=op if "tanh" in node.name else node.target.removesuffix(".default"),
            module=node.module,
            location=node.location,
            partition=None if "tanh" in node.name else int(node.name.split("_")[1]),
        )
        for node in lowered.after.nodes[1:-1]
    )
    found = Delegation(
        partitions=(back_end,) * layers, operators=operators, pass_index=2
    )
    start = PassRecord("trace", "export", 0, 0.1, lowered.before, lowered.before)
    return replace(
        report,
        groups=[replace(report.groups[0], delegation=found)],
        modules=with_delegation(report.modules, [found]),
        passes=PassLog((start, *report.passes)),
    )
