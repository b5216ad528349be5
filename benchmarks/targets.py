"""A healthy verdict under each deployment target, against its bare pipeline."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.export import Dim

from benchmarks.measuring import seconds, show
from fxwidgets import explore
from tests import tiny_models

Inputs = list[dict[str, torch.Tensor]]

SHAPES = {"input_ids": {0: Dim.DYNAMIC(max=6), 1: Dim.DYNAMIC(max=18)}}


def captured(model: Any, inputs: Inputs) -> torch.export.ExportedProgram:
    return torch.export.export(model, (), inputs[0], dynamic_shapes=SHAPES)


@torch.no_grad()
def compare(model: Any, inputs: Inputs, logits: Callable[[torch.Tensor], Any]) -> None:
    for each in inputs:
        actual = torch.as_tensor(logits(each["input_ids"]))
        torch.testing.assert_close(actual, model(**each).logits, atol=1e-4, rtol=1e-3)


def bare_executorch(model: Any, inputs: Inputs, _: Path) -> None:
    edge = to_edge_transform_and_lower(
        captured(model, inputs), partitioner=[XnnpackPartitioner()]
    )
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    method = program.load_method("forward")
    compare(model, inputs, lambda ids: method.execute([ids])[0])


def bare_aoti(model: Any, inputs: Inputs, folder: Path) -> None:
    path = torch._inductor.aoti_compile_and_package(
        captured(model, inputs), package_path=str(folder / "model.pt2")
    )
    package = torch._inductor.aoti_load_package(path)
    compare(model, inputs, lambda ids: package(input_ids=ids).logits)


def bare_file(model: Any, inputs: Inputs, path: Path) -> None:
    session = onnxruntime.InferenceSession(path)
    compare(model, inputs, lambda ids: session.run(None, {"input_ids": ids.numpy()})[0])


def verdict(model: Any, inputs: Inputs, **options: Any) -> None:
    report = explore(model, inputs, progress=False, **options)
    assert (report.outcome, report.compared) == ("ok", True), report


def exporter(name: str, bare: Callable[..., None], folder: Path) -> None:
    model, inputs = tiny_models.llama(2, use_cache=False), tiny_models.token_sets()
    ours, baseline = seconds(
        lambda: verdict(model, inputs, exporter=name),
        lambda: bare(model, inputs, folder),
        repeats=3,
    )
    show(f'explore under "{name}" / its bare pipeline', ours, baseline, at_most=1.3)


def artifact(folder: Path) -> None:
    model, inputs = tiny_models.llama(12, use_cache=False), tiny_models.token_sets()
    path = folder / "model.onnx"
    torch.onnx.export(captured(model, inputs), f=path, verbose=False)
    ours, unprobed, baseline = seconds(
        lambda: verdict(model, inputs, artifact=path),
        lambda: verdict(model, inputs, artifact=path, probe=False),
        lambda: bare_file(model, inputs, path),
    )
    show("explore of an ONNX file / loading and comparing it", ours, baseline)
    show("the same, with probe=False", unprobed, baseline)


PARTS = {
    "executorch": partial(exporter, "executorch", bare_executorch),
    "aoti": partial(exporter, "aoti", bare_aoti),
    "artifact": artifact,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary:
            PARTS[part](Path(temporary))
