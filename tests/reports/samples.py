"""Reports of real runs, for the tests of saving, comparing and Markdown."""

from functools import cache

import torch
from torch import nn

from fxwidgets import explore

INPUTS = [torch.linspace(-2, 2, rows * 4).reshape(rows, 4) for rows in (2, 3)]


class Limiter(nn.Module):
    def forward(self, x):
        if x.abs().max() > 1:
            return x / 2
        return x


class Wave(nn.Module):
    def forward(self, x):
        return x.sin()


def network(middle, width=4):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, width), middle, nn.Linear(width, 2)).eval()


def sine_to_cosine(module):
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.sin.default:
            node.target = torch.ops.aten.cos.default


def explored(model, **options):
    return explore(model, INPUTS, progress=False, **options)


@cache
def healthy():
    return explored(network(Wave()))


@cache
def branching():
    return explored(network(Limiter()))


@cache
def miscompiled():
    return explored(network(Wave()), passes=[sine_to_cosine])
