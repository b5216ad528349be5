"""Node searches against torch's minimizer, and the ONNX search against a bare export.

Run with ``python -m benchmarks.bisection``.
"""

import contextlib
import io
import time

import torch
from onnxscript import opset18 as op
from torch import fx
from torch.fx.passes import net_min_base

import fxwidgets
from benchmarks.measuring import seconds, show
from fxwidgets.diagnostics import DiagnosticLog
from tests.tiny_models import llama, token_sets

FAULTY_NODE = "silu_8"  # In the ninth layer.


class Logits(torch.nn.Module):
    """Torch's minimizer needs positional tensors in and one tensor out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids=input_ids).logits


class Faulty(fx.Interpreter):
    def run_node(self, node):
        result = super().run_node(node)
        is_faulty = node.name == FAULTY_NODE and node.op == "call_function"
        return result + 1 if is_faulty else result


class TorchMinimizer(net_min_base._MinimizerBase):
    def __init__(self, graph, inputs, method):
        settings = net_min_base._MinimizerSettingBase(traverse_method=method)
        super().__init__(graph, inputs, self.compare, settings)

    @staticmethod
    def compare(expected, actual, names):
        try:
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
        except AssertionError:
            return 1.0, False
        return 0.0, True

    def run_a(self, mod, inputs, report_idx=-1):
        return mod(*inputs)

    def run_b(self, mod, inputs, report_idx=-1):
        return Faulty(mod).run(*inputs)


def llama_graph():
    """A 12-layer Llama as a graph module, less the checks that return nothing."""
    inputs = (token_sets()[0]["input_ids"],)
    with torch.no_grad():
        program = torch.export.export(Logits(llama(12, use_cache=False)), inputs)
    graph = program.module(check_guards=False)
    for node in graph.graph.nodes:
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            graph.graph.erase_node(node)
    output = graph.graph.output_node()
    output.args = tuple(output.args[0])
    graph.graph.set_codegen(fx.graph.CodeGen())
    graph.recompile()
    return graph, inputs


def node_searches():
    graph, inputs = llama_graph()
    torch_found = {}

    def ours(method):
        search = fxwidgets.minimize(
            graph, inputs, lambda g, _: Faulty(g).run, method=method
        )
        assert [culprit.node for culprit in search.culprits] == [FAULTY_NODE]

    def torchs(method):
        with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
            culprits = TorchMinimizer(graph, inputs, method).minimize()
        torch_found[method] = sorted(node.name for node in culprits)

    slow, fast = seconds(lambda: torchs("binary"), lambda: ours("binary"), repeats=3)
    show("Binary search, net_min_base over minimize", slow, fast, at_least=2)

    (fast,) = seconds(lambda: ours("sequential"), repeats=3)
    start = time.perf_counter()
    torchs("sequential")  # Once: it takes about a minute.
    slow = time.perf_counter() - start
    show("Sequential search, net_min_base over minimize", slow, fast, at_least=50)
    print(f"minimize found {FAULTY_NODE} both ways; net_min_base found {torch_found}")


def quick_gelu(x):
    return op.Mul(x, op.Sigmoid(op.Mul(x, op.CastLike(1.702, x))))


def onnx_search():
    model, inputs = llama(2, use_cache=False), token_sets()[0]
    options = {"custom_translation_table": {torch.ops.aten.silu.default: quick_gelu}}

    def bare():
        with DiagnosticLog().capturing():
            torch.onnx.export(model, (), kwargs=inputs, verbose=False, **options)

    def explore():
        report = fxwidgets.explore(
            model, inputs, exporter="onnx", exporter_kwargs=options, progress=False
        )
        assert [culprit.op for culprit in report.culprits] == ["aten.silu"] * 2

    whole, export = seconds(explore, bare, repeats=3)
    show("A wrong silu in ONNX, explore over a bare export", whole, export, at_most=5)


if __name__ == "__main__":
    node_searches()
    onnx_search()
