"""What recording and diffing cost. Run as ``python -m benchmarks.passes [PART ...]``.

The parts are ``diff``, ``growth``, ``transform``, ``export`` and ``onnx``. With none
named, all run.
"""

import difflib
import logging
import operator
import sys
import tracemalloc
from functools import partial

import torch
import transformers
from torch import fx

from benchmarks.measuring import seconds, show
from fxwidgets import Transform, diff_graphs, record_passes, run_passes
from tests.tiny_models import built, llama, token_sets

LAYERS = 12


def llama_case():
    return llama(LAYERS, use_cache=False), (), token_sets()[0]


def recorded(export):
    """Record an export, source lines included, and ask which passes did something."""
    with record_passes() as log:
        export()
    changed = [record for record in log if record.changed]
    assert any(node.location for node in changed[-1].after.nodes)


def export():
    run = partial(torch.export.export, *llama_case())
    on, off = seconds(partial(recorded, run), run, repeats=7)
    show("torch.export, recording on / off", on, off, at_most=1.2)


def onnx():
    model, args, kwargs = llama_case()
    run = partial(torch.onnx.export, model, args, kwargs=kwargs, verbose=False)
    on, off = seconds(partial(recorded, run), run, repeats=3)
    show("ONNX export, recording on / off", on, off, at_most=1.2)


def diff():
    before = torch.export.export(*llama_case())
    after = before.run_decompositions()

    def as_text():
        texts = (
            p.graph_module.print_readable(print_output=False) for p in (before, after)
        )
        old, new = (text.splitlines() for text in texts)
        difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()

    theirs, ours = seconds(as_text, partial(diff_graphs, before, after), repeats=9)
    show("print_readable + difflib / diff_graphs", theirs, ours, at_least=3)


def residual_graph(blocks, *, edited):
    """Like blocks, with no provenance; ``edited`` puts a node more in every tenth."""
    graph = fx.Graph()
    x = graph.placeholder("x")
    for block in range(blocks):
        y = graph.call_function(torch.relu, (x,))
        y = graph.call_function(operator.mul, (y, 2))
        if edited and block % 10 == 5:
            y = graph.call_function(torch.relu, (y,))
        x = graph.call_function(operator.add, (x, graph.call_function(torch.sin, (y,))))
    graph.output(x)
    return graph


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth():
    large, small = (
        partial(diff_graphs, *(residual_graph(n, edited=e) for e in (False, True)))
        for n in (2_500, 250)
    )
    assert len(large().added) == 250
    what = "diff_graphs, 10,000 / 1,000 nodes"
    show(f"{what}, time", *seconds(large, small), at_most=15)
    peaks = (peak_bytes(run) / 1e6 for run in (large, small))
    show(f"{what}, memory", *peaks, unit="MB", at_most=15)


class ViewToReshape(Transform):
    def call_function(self, node):
        self.diagnose("visited", node.format_node, level=logging.DEBUG)
        if node.target is not torch.ops.aten.view.default:
            return None
        self.diagnose("rewritten", lambda: f"{node.name} became a reshape.")
        return node.graph.call_function(torch.ops.aten.reshape.default, node.args)


def transform():
    config = transformers.GPT2Config(use_cache=False)
    model = built(transformers.GPT2LMHeadModel, config)
    module = torch.export.export(model, (), token_sets()[0]).module()
    nodes = len(module.graph.nodes)
    for level in ("WARNING", "INFO", "DEBUG"):
        verbosity, logs = getattr(logging, level), []

        def run(verbosity=verbosity, logs=logs):
            logs.append(run_passes(module, [ViewToReshape], verbosity=verbosity))

        (whole,) = seconds(run, repeats=3)
        alone = sorted(log[0].seconds for log in logs[1:])[1]
        print(
            f"A Transform on GPT-2 ({nodes:,} nodes) at {level}: {nodes / alone:,.0f} "
            f"nodes/s; {nodes / whole:,.0f} with run_passes's copies and checks",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (diff, growth, transform, export, onnx)}
    for name in sys.argv[1:] or parts:
        parts[name]()
