"""Write the last section of ``docs/models.md``: the same models under ExecuTorch.

Name models to print only their rows.
"""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from traceback import format_exception
from typing import Any

import torch
import transformers
from torch.utils._pytree import tree_leaves

import fxwidgets
from scripts.models import (
    EXECUTORCH_HEADING,
    PAGE,
    arguments,
    culprits_by_line,
    verdict,
)
from scripts.zoo import ZOO

INTRODUCTION = """\
The tiny models and ResNet-50, with XNNPACK and executorch {version}. Each verdict is
repeated without fxwidgets: the export script is run, and its program is given every
input set in ExecuTorch's runtime. "Delegated" counts the first program's operators.

| Model | `"executorch"` | Delegated | Culprits and limits |
|---|---|---|---|
"""
NAMES = [n for n, (family, _) in ZOO.items() if family != "Pretrained" or "resnet" in n]


def row(name: str) -> str:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, inputs = ZOO[name][1]()
    start = time.perf_counter()
    report = fxwidgets.explore(model, inputs, exporter="executorch", progress=False)
    print(f"{report}\n{time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    assert all(found.rule != "internal-error" for found in report.diagnostics), name
    for number, group in enumerate(report.groups):
        outcome, error = plain_outcome(model, inputs, report, number)
        said = (group.failure or "").partition(": ")[2][:30]
        assert outcome == group.outcome, (name, outcome, error)
        assert outcome != "export_failed" or said in error, (name, said, error)
    findings = [finding(*each) for each in culprits_by_line(report)]
    findings += [limit.text for limit in report.limits]
    cells = [name, verdict(report), delegated(report), "; ".join(findings)]
    print(text := f"| {' | '.join(cells)} |", flush=True)
    return text


def finding(culprit: Any, modules: str) -> str:
    operator = f" (`{culprit.op}`)" if culprit.op else ""
    return f"{culprit.kind}{operator} in {modules}, {culprit.where or 'no line'}"


def delegated(report: fxwidgets.Report) -> str:
    if (found := report.groups[0].delegation) is None:
        return ""
    return f"{len(found.operators) - len(found.left_behind)} of {len(found.operators)}"


def plain_outcome(
    model: Any, inputs: list[Any], report: fxwidgets.Report, number: int
) -> tuple[str, str]:
    """What ExecuTorch alone makes of one group, and its error."""
    from executorch.runtime import Runtime

    group, stage = report.groups[number], "export_failed"
    exec(report.export_script(number), script := {})
    try:
        args, kwargs = arguments(inputs[group.example])
        lowered = script["export"](model, *args, **kwargs)
        stage, is_right = "run_failed", True
        program = Runtime.get().load_program(lowered.buffer)
        written = len(lowered.exported_program().graph_signature.user_inputs_to_mutate)
        for index in group.input_sets:
            args, kwargs = arguments(inputs[index])
            flat = [
                x.contiguous() if torch.is_tensor(x) else x
                for x in tree_leaves((args, kwargs))
            ]
            actual = program.load_method("forward").execute(flat)[written]
            with torch.no_grad():
                is_right &= torch.allclose(actual, model(*args, **kwargs)[0], atol=1e-4)
    except Exception as error:
        return stage, "".join(format_exception(error))
    return "ok" if is_right else "mismatch", ""


def main() -> None:
    if names := sys.argv[1:]:
        for name in names:
            row(name)
        return
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rows = "".join(f"{each}\n" for each in pool.map(row, NAMES))
    earlier = PAGE.read_text().partition(EXECUTORCH_HEADING)[0]
    introduction = INTRODUCTION.format(version=version("executorch"))
    PAGE.write_text(earlier + EXECUTORCH_HEADING + introduction + rows)


if __name__ == "__main__":
    main()
