"""Graphs and back ends with faults whose places are known."""

import torch
from torch import fx, nn

from fxwidgets.values.nested import mapped


def faithful(graph_module, example_inputs):
    return graph_module


class _Faulty(fx.Interpreter):
    def __init__(self, graph_module, wrong, crashing):
        super().__init__(graph_module)
        self.extra_traceback = False
        self.wrong, self.crashing = wrong, crashing

    def run_node(self, node):
        if not node.op.startswith("call"):
            return super().run_node(node)
        if node.name in self.crashing:
            raise NotImplementedError(f"no kernel for {node.name}")
        result = super().run_node(node)
        if node.name not in self.wrong:
            return result
        if str(getattr(node.target, "overloadpacket", node.target)).endswith("_"):
            return result.add_(self.wrong[node.name])
        return mapped(lambda value: value + self.wrong[node.name], result)


def backend(wrong=(), crashing=(), *, by=1):
    """A back end that adds ``by`` to the named nodes' results, or raises at them."""

    def planted(graph_module, example_inputs):
        return _Faulty(graph_module, dict.fromkeys(wrong, by), crashing).run

    return planted


def wrong_together(*names):
    """A back end that gets the last of these nodes wrong if it is given them all."""

    def fusing(graph_module, example_inputs):
        given = {n.name for n in graph_module.graph.nodes if n.op.startswith("call")}
        wrong = names[-1:] if given.issuperset(names) else ()
        return backend(wrong)(graph_module, example_inputs)

    return fusing


def chain():
    """``sin``, ``cos``, ``exp`` and ``tanh``, one after another."""
    return fx.symbolic_trace(lambda x: torch.tanh(torch.exp(torch.cos(torch.sin(x)))))


class Step(nn.Module):
    """A module whose code is one function."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(function):
    """A seeded model in which module ``"1"`` calls ``function``."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(8, 8), Step(function), nn.Identity()).eval()


def sample(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def found(search):
    return [culprit.node for culprit in search.culprits]
