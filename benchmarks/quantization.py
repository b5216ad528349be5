"""A healthy verdict at int8, and ranking the layers, against plain torchao."""

import time
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.utils import compute_error

from benchmarks.measuring import seconds, show
from fxwidgets import explore
from fxwidgets.precision.sensitivity import Sensitivity
from tests import tiny_models
from tests.precision.models import mlp, plain_sqnr, rows, x86_quantizer


@torch.no_grad()
def bare(model: Any, inputs: list[dict[str, torch.Tensor]]) -> None:
    """Export, quantise, export the result, and compare it with the model."""
    shapes = {"input_ids": dict.fromkeys((0, 1), Dim.DYNAMIC)}
    graph = torch.export.export(model, (), inputs[0], dynamic_shapes=shapes).module()
    graph = prepare_pt2e(graph, x86_quantizer())
    for each in inputs:
        graph(**each)
    graph = convert_pt2e(graph)
    program = torch.export.export(graph, (), inputs[0], dynamic_shapes=shapes).module()
    for each in inputs:
        assert compute_error(model(**each).logits, program(**each).logits) > 20


def healthy() -> None:
    model, inputs = tiny_models.llama(12, use_cache=False), tiny_models.token_sets()

    def verdict() -> None:
        options = {"quantizer": "int8", "decompose": False, "progress": False}
        report = explore(model, inputs, **options)
        assert report.outcome == "ok", report

    ours, baseline = seconds(verdict, lambda: bare(model, inputs), repeats=3)
    show("explore at int8 / the bare pipeline", ours, baseline, at_most=1.3)


def timed(method: Callable[..., Any], times: list[float]) -> Callable[..., Any]:
    def timing(*args: Any) -> Any:
        start = time.perf_counter()
        result = method(*args)
        times.append(time.perf_counter() - start)
        return result

    return timing


def ranking() -> None:
    model, x = mlp(12, outliers=[10]), rows()
    layers = [str(index) for index in range(0, 24, 2)]

    def once_for_each() -> None:
        ratios = {n: plain_sqnr(model, x, x86_quantizer(n)) for n in layers}
        assert max(layers, key=ratios.__getitem__) == "12"

    def verdict() -> None:
        report = explore(model, x, quantizer="int8", decompose=False, progress=False)
        assert [each.module for each in report.culprits] == ["12"], report

    ranks: list[float] = []
    gains: list[float] = []
    with (
        mock.patch.object(Sensitivity, "ranked", timed(Sensitivity.ranked, ranks)),
        mock.patch.object(Sensitivity, "gains", timed(Sensitivity.gains, gains)),
    ):
        baseline, whole = seconds(once_for_each, verdict)
    own = max(ranks[1:]) + max(gains[1:])
    show("quantising once for each layer / ranks and gains", baseline, own, at_least=5)
    show("the same / all of explore, with its two exports", baseline, whole)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    healthy()
    ranking()
