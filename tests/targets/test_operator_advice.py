"""Following the advice on an operator or a pass, under each exporter that gives it.

ONNX's own cases are in ``test_onnx_operators`` and ``test_onnx_passes``, and ties in
``tests/bisection/test_ties``.
"""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import fx

from fxwidgets.faults import catalogue
from fxwidgets.targets.onnx.advice import advice, tracer_advice
from tests.bisection.planted import Step, backend, sample
from tests.exploring import explore

aten = torch.ops.aten

X = sample(2, 4, 8)


def exporting_for(candidate):
    def exporter(module, args, *, kwargs, dynamic_shapes):
        program = torch.export.export(module, args, kwargs)
        return candidate(program.module(), args)

    return {"exporter": exporter}


def compiling_with(candidate):
    return {"exporter": "inductor", "exporter_kwargs": {"backend": candidate}}


def refusing_sin(graph_module, example_inputs):
    if any(node.name == "sin" for node in graph_module.graph.nodes):
        raise NotImplementedError("no kernel for sin")
    return graph_module


def by_cosine(x):
    return (x - torch.pi / 2).cos()


def left_to_eager(x, sine=torch.compiler.disable(lambda x: x.sin())):  # noqa: B008
    return sine(x)


class Doubled(torch.autograd.Function):
    """Its translation multiplies shapes that do not fit, which onnxruntime refuses."""

    @staticmethod
    def forward(ctx, x):
        return x + x

    @staticmethod
    def symbolic(g, x):
        return g.op("MatMul", x, x)


SCRIPT = {"exporter": "torch_script"}
OTHER_OPERATORS, DISABLE = "with other operators", "`@torch.compiler.disable`"

# The kind, words of the advice, the options, and the function before and after.
REWRITES = {
    "traced, no translation": (
        *("no-translation", OTHER_OPERATORS, SCRIPT),
        *(torch.asinh, lambda x: (x + (x * x + 1).sqrt()).log()),
    ),
    "traced, no kernel": (
        *("no-runtime-kernel", "`.to(torch.float32)`", SCRIPT),
        lambda x: x.double().tan().float(),
        lambda x: x.double().to(torch.float32).tan().double().float(),
    ),
    "traced, crash": (
        *("operator-crash", OTHER_OPERATORS, SCRIPT),
        *(Doubled.apply, lambda x: x + x),
    ),
    "traced, wrong": (
        *("wrong-operator", "", SCRIPT),
        lambda x: F.avg_pool2d(x[None], 2, divisor_override=1),
        lambda x: F.avg_pool2d(x[None], (2, 2), (2, 2), (0, 0)) * 4 / 1,
    ),
    "compiled, crash": (
        *("operator-crash", DISABLE, compiling_with(refusing_sin)),
        *(torch.sin, left_to_eager),
    ),
    "callable, crash": (
        *("operator-crash", OTHER_OPERATORS, exporting_for(refusing_sin)),
        *(torch.sin, by_cosine),
    ),
    "callable, wrong": (
        *("wrong-operator", OTHER_OPERATORS, exporting_for(backend(["sin"]))),
        *(torch.sin, by_cosine),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", REWRITES.values(), ids=REWRITES)
def test_rewriting_an_operator_as_advised_gives_ok(case):
    kind, words, options, faulty, fixed = case
    (culprit,) = explore(Step(lambda x: faulty(x) + 1), X, **options).culprits
    assert culprit.kind == kind
    assert words in culprit.advice
    torch.testing.assert_close(fixed(X), faulty(X))
    assert explore(Step(lambda x: fixed(x) + 1), X, **options).outcome == "ok"


def in_float64(graph_module, example_inputs):
    return lambda *xs: [y.float() for y in graph_module(*(x.double() for x in xs))]


def exporting_in_float64(module, args, *, kwargs, dynamic_shapes):
    program = torch.export.export(module, args, kwargs).module()
    return lambda *xs: fx.node.map_aggregate(
        program(*fx.node.map_aggregate(xs, torch.Tensor.double)), torch.Tensor.float
    )


ROUNDING = {
    "onnx": {"exporter": "onnx"},
    "torch_script": SCRIPT,
    "torch.compile": compiling_with(in_float64),
    "callable": {"exporter": exporting_in_float64},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", ROUNDING.values(), ids=ROUNDING)
def test_raising_the_tolerance_as_advised_for_rounding_gives_ok(options):
    model = Step(lambda x: F.layer_norm(x + 30000, (8,)))
    (culprit,) = explore(model, X, **options).culprits
    assert culprit.kind == "rounding"
    assert "raise `atol` and `rtol`" in culprit.advice
    report = explore(model, X, atol=0.05, rtol=0.05, **options)
    assert report.outcome == "ok", report


def doubling_by(factor, *, misplaced=False):
    """A pass that turns ``x + x`` into ``x * factor``."""

    def double(graph_module):
        graph = graph_module.graph
        for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
            x = node.args[0]
            with graph.inserting_before(x) if misplaced else graph.inserting_after(x):
                product = graph.call_function(aten.mul.Tensor, (x, factor))
            node.replace_all_uses_with(product)
        graph_module.recompile()

    return double


PASS_EXPORTERS = {
    "fx": {},
    "onnx": {"exporter": "onnx"},
    "torch_script": SCRIPT,
    "torch.compile": compiling_with("eager"),
    "callable": exporting_for(backend()),
}


@pytest.mark.slow
@pytest.mark.parametrize("options", PASS_EXPORTERS.values(), ids=PASS_EXPORTERS)
def test_correcting_a_pass_as_advised_gives_ok(options):
    model = Step(lambda x: (y := x.sin()) + y)

    def with_pass(*args, **kwargs):
        passes = [doubling_by(*args, **kwargs)]
        return explore(model, X, passes=passes, probe=False, **options)

    (wrong,), (failed,) = with_pass(3).culprits, with_pass(2, misplaced=True).culprits
    assert (wrong.kind, failed.kind) == ("wrong-pass", "failed-pass")
    assert "its rewrite holds" in wrong.advice
    assert "graph.inserting_after" in failed.advice
    assert with_pass(2).outcome == "ok"


@pytest.mark.parametrize("rank", [2, 3])
def test_the_advised_average_pooling_gives_the_same_results(rank):
    pool = getattr(aten, f"avg_pool{rank}d").default
    settings = itertools.product((2, 3, 4), (1, 2, 5), (0, 1), *[(False, True)] * 2)
    for kernel, stride, padding, ceil_mode, counts_padding in settings:
        kernels = [*[3] * (rank - 1), kernel]
        options = kernels, [stride], [padding], ceil_mode, counts_padding, 5
        graph = fx.Graph()
        node = graph.call_function(pool, (graph.placeholder("x"), *options))
        text = advice(catalogue.WRONG_OPERATOR, node, {})
        assert tracer_advice(catalogue.WRONG_OPERATOR, node) == text
        (source,) = re.findall(r"`(F\..*?)`", text)
        for size in (4, 5, 6, 7):
            x = sample(1, *[size] * rank)
            actual = eval(source, {"F": F, "x": x})
            torch.testing.assert_close(actual, pool(x, *options))
