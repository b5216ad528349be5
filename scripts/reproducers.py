"""Run the reproducer of every culprit of the faulty test cases and library models.

    python -m scripts.reproducers [--keep FOLDER] [part of a case's name ...]

Each runs in a process that is forked from one which has imported only torch and ONNX,
and in which neither fxwidgets nor the tests can be imported. It must fail for the
culprit's own reason: with the same kind of error, through the same line of the model,
or by a comparison of results.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from torch import nn

import fxwidgets
from fxwidgets.diagnostics import root_cause
from fxwidgets.records.culprits import Culprit
from scripts.zoo import ZOO
from tests import export_cases, field_cases, more_cases, reported_cases, tiny_models

SERVER = """
import json, os, runpy, sys, traceback
import torch, torch._dynamo, torch.onnx._internal.exporter._core, onnx, onnxscript

torch.set_num_threads(1)
sys.modules["fxwidgets"] = sys.modules["tests"] = None  # Importing them now raises.
answers = os.fdopen(os.dup(1), "w")
for line in sys.stdin:
    path = line.strip()
    if pid := os.fork():
        if os.waitpid(pid, 0)[1]:
            print('{"types": ["crash"], "text": ""}', file=answers, flush=True)
        continue
    log = os.open(path + ".log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1), os.dup2(log, 2), os.chdir(os.path.dirname(path))
    types, text = [], ""
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        text = traceback.format_exc()
        print(text, flush=True)
        while error is not None:
            types.append(type(error).__name__)
            error = error.__cause__ or error.__context__
    print(json.dumps({"types": types, "text": text}), file=answers, flush=True)
    os._exit(0)
"""
DIFFERENCES = ("not close", "not equal", "do not match", "outputs, not")


class Runner:
    """The server that forks a process for each script."""

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-c", SERVER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen(command, text=True, **pipes)

    def run(self, script: Path) -> tuple[list[str], str]:
        """The names of the exception and its causes, and the traceback."""
        print(script, file=self._server.stdin, flush=True)
        answer = json.loads(self._server.stdout.readline())
        return answer["types"], answer["text"]

    def close(self) -> None:
        self._server.communicate()


def problem(culprit: Culprit, runner: Runner, folder: Path) -> str | None:
    """What is wrong with the culprit's reproducer, if anything."""
    script = culprit.reproducer()
    if not script or "# Fill in" in script:
        return "it has none" if not script else "it has something to fill in"
    folder.mkdir(parents=True, exist_ok=True)
    types, text = runner.run(culprit.save_reproducer(folder / "bug.py")[0])
    if not types:
        return "it passes"
    said = f"it raises {' from '.join(types)}: {text.strip().splitlines()[-1:]}"[:300]
    if culprit.kind == "crash":
        return None if types == ["crash"] else said
    if culprit.exception is None:
        differs = types[0] == "AssertionError" and any(d in text for d in DIFFERENCES)
        return None if differs else said
    if type(root_cause(culprit.exception)).__name__ not in types:
        return said
    return None if _passes_line(culprit, text) else f"{said}, at another line"


def _passes_line(culprit: Culprit, traceback: str) -> bool:
    """Whether a traceback shows the culprit's line, if the original one did."""

    def plain(code: str) -> str:
        return re.sub(r"#.*|[ ()'\"]", "", code)

    if hasattr(nn, culprit.module_type or ""):
        return True  # The line of a stock layer is its caller's.
    excerpt = culprit.excerpt
    guilty = plain(excerpt.lines[culprit.line - excerpt.first_line]) if excerpt else ""
    # A lambda has a line of its own in the script.
    lambdas = re.findall(r"=(lambda.+)", plain(traceback))
    is_shown = guilty in plain(traceback) or any(each in guilty for each in lambdas)
    return is_shown or guilty not in plain(culprit.traceback or "")


class Checked(nn.Module):
    """Wraps a layer of Llama, and plants a fault on what it returns."""

    def __init__(self, inner: nn.Module, fault: Callable) -> None:
        super().__init__()
        self.inner, self.fault = inner, fault

    def forward(self, x):
        return self.fault(self.inner(x))


def planted(path: str, fault: Callable | type) -> Callable:
    """Builds a Llama with a fault in that module of each layer."""

    def build():
        model = tiny_models.llama()
        for layer in model.model.layers:
            if isinstance(fault, type):
                getattr(layer, path).__class__ = fault
            else:
                setattr(layer, path, Checked(getattr(layer, path), fault).eval())
        return model, tiny_models.token_sets()

    return build


def library_cases() -> Iterator[tuple[str, Callable, dict]]:
    """The transformers models that fail, and a Llama with faults planted in it."""
    onnx, traced = {"exporter": "onnx"}, {"exporter": "torch_script"}
    for name, options in (
        ("T5ForConditionalGeneration", onnx),
        ("MixtralForCausalLM", onnx),
        ("Qwen2MoeForCausalLM", onnx),
        ("MambaForCausalLM", {}),
        ("MambaForCausalLM", onnx),
    ):
        yield f"{name}.{options.get('exporter', 'fx')}", ZOO[name][1], options
    yield "llama_attention", planted("self_attn", tiny_models.CheckedAttention), {}
    yield "llama_size_branch", planted("mlp", lambda x: x if x.shape[1] < 8 else -x), {}
    yield "llama_cummax", planted("mlp", lambda x: x.cummax(1).values), onnx
    yield "llama_random", planted("mlp", lambda x: x + random.random()), {}
    yield "llama_traced", planted("mlp", lambda x: x), traced


def faulty_cases() -> Iterator[tuple[str, Callable, dict]]:
    for table in (export_cases, more_cases, field_cases, reported_cases):
        for case in table.CASES:
            options = dict(getattr(case, "options", {}))
            if hasattr(case, "exporter"):
                options["exporter"] = case.exporter
            name = f"{table.__name__.removeprefix('tests.')}.{case.name}"
            if case.outcome != "ok":
                yield name, case.build, options
    for name, build, options in library_cases():
        yield f"transformers.{name}", build, options


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path, help="a folder for the scripts and logs")
    given, runner, problems = parser.parse_args(), Runner(), []
    with tempfile.TemporaryDirectory() as temporary:
        for name, build, options in faulty_cases():
            if not any(part in name for part in given.names or [""]):
                continue
            quiet = {"progress": False, "decompose": False}
            report = fxwidgets.explore(*build(), **quiet | options)
            if not report.culprits:
                problems.append("it has no culprit")
                print(f"FAIL {name}: {problems[-1]}", flush=True)
            for index, culprit in enumerate(report.culprits):
                folder = (given.keep or Path(temporary)).resolve() / f"{name}.{index}"
                problems.append(found := problem(culprit, runner, folder))
                label = f"{name} {culprit.module} ({culprit.kind})"
                print(
                    f"FAIL {label}: {found}" if found else f"ok   {label}", flush=True
                )
    runner.close()
    print(f"{problems.count(None)} of {len(problems)} reproducers show their fault.")
    return int(any(problems))


if __name__ == "__main__":
    sys.exit(main())
