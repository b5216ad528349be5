"""Models that notebook cells import: some fail, and some wait for the test."""

import time
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.utils._pytree import tree_map

from fxwidgets.records.events import Found
from fxwidgets.widgets import explorer as explorer_module
from tests.export_cases import CASES

IMPORTS = """
    import ipywidgets, torch, fxwidgets
    from fxwidgets import ExportExplorer, GraphView, PassView
    from fxwidgets.widgets.views import ReportView
    from tests.browser.scenes import *
    from tests.passes import stories
"""


def case(name):
    """The model and the input sets of an export case."""
    return next(each for each in CASES if each.name == name).build()


def wait_for(file):
    """Hold the cell until the test has made ``file``, or interrupts."""
    while not Path(file).exists():
        time.sleep(0.02)


def held_exporter(file):
    """``torch.export``, once ``file`` exists."""

    def held(module, args, **settings):
        wait_for(file)
        return torch.export.export(module, args, **settings)

    return held


def held_decomposition(file):
    """A patch under which ``run_decompositions`` starts by waiting for ``file``."""
    original = torch.export.ExportedProgram.run_decompositions

    def held(*args, **kwargs):
        wait_for(file)
        return original(*args, **kwargs)

    return mock.patch.object(torch.export.ExportedProgram, "run_decompositions", held)


def shifted(module, args, shift=0, **settings):
    """An exporter that is wrong by ``shift``."""
    program = torch.export.export(module, args, **settings).module()
    return lambda *inputs: tree_map(lambda t: t + shift, program(*inputs))


class PadsToFour(nn.Module):
    def forward(self, x):
        if x.shape[1] % 4:
            x = nn.functional.pad(x, (0, 4 - x.shape[1] % 4))
        return x.mean(1)


class Limiter(nn.Module):
    def forward(self, x):
        peak = x.abs().max()
        if peak > 1.0:
            x = x / peak
        return x


class Logging(nn.Module):
    """No rewrite can keep the side effect in its branch."""

    def __init__(self):
        super().__init__()
        self.log = []

    def forward(self, x):
        if x.sum() > 0:
            self.log.append("positive")
            x = x * 2
        return x


def chain(*layers):
    """The layers in turn, and two input sets whose lengths are multiples of four."""
    sets = [torch.linspace(-2, 3, a * b).view(a, b) for a, b in ((2, 8), (3, 16))]
    return nn.Sequential(*layers).eval(), sets


class HoldsProbes(nn.Module):
    """Waits for ``file`` when it gets a length that is in no input set."""

    def __init__(self, file):
        super().__init__()
        self.file = file

    def forward(self, x):
        if not torch.compiler.is_exporting() and x.shape[1] not in (8, 16):
            wait_for(self.file)
        return x.tanh()


def padding(first):
    """A model whose export holds only for lengths that are multiples of four."""
    model = nn.Sequential(first, PadsToFour()).eval()
    return model, [torch.ones(2, 8), torch.ones(3, 16)]


class Faulty(nn.Module):
    def forward(self, x):
        return x + 1


def silent_exporter(file, *, free_exports):
    """Fails on any model that runs a ``Faulty``, and gives no hint of which module.

    So only a search can find it. After some exports it waits for ``file``.
    """
    exports = []

    def silent(module, args, **settings):
        exports.append(module)
        if len(exports) > free_exports:
            wait_for(file)
        program = torch.export.export(module, args, **settings)
        if any(n.target == torch.ops.aten.add.Tensor for n in program.graph.nodes):
            raise RuntimeError("Something went wrong.")
        return program

    return silent


def haystack():
    layers = [Faulty() if place == 5 else nn.Tanh() for place in range(8)]
    return nn.Sequential(*layers).eval(), torch.ones(2, 3)


def held_repair(file):
    """A patch under which a repair waits for ``file`` after each attempt."""
    original = explorer_module.run_repair

    def held(job, listen, shown):
        def hold(event):
            listen(event)
            if isinstance(event, Found) and event.fields.get("attempts"):
                wait_for(file)

        return original(job, hold, shown)

    return mock.patch.object(explorer_module, "run_repair", held)
