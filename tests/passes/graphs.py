"""Small models and graph edits for the tests of passes."""

from pathlib import Path

import torch
from torch import nn


class Floor(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(x).relu()
        return x + y.sin()


class Tower(nn.Module):
    def __init__(self, height=2):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.floors = nn.Sequential(*(Floor() for _ in range(height)))

    def forward(self, x):
        return self.floors(x)


class Branching(nn.Module):
    """Has a subgraph for a ``no_grad`` region and one for each arm of a ``cond``."""

    def forward(self, x):
        with torch.no_grad():
            y = x.tanh()
        silu = nn.functional.silu
        return torch.cond(x.sum() > 0, lambda a: silu(a), lambda a: a.exp(), (y,))


def exported(model, *args, **options):
    return torch.export.export(model, args, **options)


def calls(module, target):
    return module.graph.find_nodes(op="call_function", target=target)


def retarget(module, old, new):
    for node in module.graph.nodes:
        if node.target == old:
            node.target = new


def line_of(text):
    """The number of the first line of this file that holds ``text``."""
    lines = Path(__file__).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)
