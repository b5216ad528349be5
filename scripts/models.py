"""Write ``docs/models.md``: verdicts on transformers models, and their check."""

import multiprocessing
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from traceback import format_exception
from typing import Any

import pytest
import torch
import transformers

import fxwidgets
from scripts.zoo import ZOO, tokens

PAGE = Path(__file__).parents[1] / "docs/models.md"
EXECUTORCH_HEADING = "\n## ExecuTorch\n\n"
EXPORTERS = {"fx": torch.export.export, "onnx": torch.onnx.export}
UNREGISTERED = re.compile(
    r"(\w+) in pytree is not registered|failed to resolve \S+\.(\w+)\.default"
)

INTRODUCTION = """\
# Verdicts on transformers models

`make models` writes this page. It was made with {versions}.

Each model has its default attention and cache. The tiny ones have two layers and random
weights. Each has input sets of two batch sizes and lengths; a decoder has the prefill
and decode calls of `generate`. `scripts/zoo.py` builds them.

Each failure is repeated with plain torch, on the same inputs and dynamic shapes. So is
each [limit](probes.md), on its `inputs`, or by loading the saved program in a new
process. The script stops unless plain torch does what the report says.

"Repair" has what [`repair`](repair.md) makes of each failure. Where that is `ok`, its
export script is run, and its program is compared with the unpatched model on new ids.

| Model | Family | Programs | `"fx"` | `"onnx"` | Repair | Limits |
|---|---|---|---|---|---|---|
"""


@dataclass(frozen=True)
class Row:
    cells: str
    failures: list[str]
    fixes: list[str]
    versions: dict[str, str]


def explored(name: str) -> Row:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    family, build = ZOO[name]
    model, inputs = build()
    verdicts, failures, limits, repairs, fixes = [], [], [], [], []
    for exporter in EXPORTERS:
        report = fxwidgets.explore(model, inputs, exporter=exporter, progress=False)
        assert all(found.rule != "internal-error" for found in report.diagnostics), name
        verdicts.append(verdict(report))
        if report.outcome != "ok":
            confirm(model, inputs, exporter, report)
            failures += culprit_rows(name, exporter, report)
        failures += decomposition_rows(name, report)
        limits += confirmed_limits(model, inputs, exporter, report)
        if "**" in verdicts[-1]:
            repaired = confirmed_repair(model, inputs, exporter)
            repairs.append(f'`"{exporter}"`: {verdict(repaired)}')
            fixes.append(repair_row(name, exporter, repaired))
    print(name, *verdicts, *repairs, *limits, flush=True)
    cells = [name, family, str(len(report.groups)), *verdicts]
    cells += ["; ".join(repairs), "; ".join(limits) or "none"]
    return Row(f"| {' | '.join(cells)} |", failures, fixes, dict(report.versions))


def confirmed_repair(model: Any, inputs: list[Any], exporter: str) -> fxwidgets.Report:
    """Raise unless each script of an ``ok`` repair works in plain torch."""
    report = fxwidgets.repair(model, inputs, exporter=exporter, progress=False)
    assert all(found.rule != "internal-error" for found in report.diagnostics), report
    for number, group in enumerate(report.groups if report.outcome == "ok" else ()):
        exec(report.export_script(number), script := {})
        args, kwargs = arguments(inputs[group.example])
        program = script["export"](model, *args, **kwargs)
        if exporter == "fx" and verdict(report).endswith(")"):
            program = program.run_decompositions()
        runnable = program.module() if exporter == "fx" else program
        args, kwargs = arguments(inputs[group.input_sets[-1]])
        kwargs["input_ids"] = tokens(kwargs["input_ids"].shape)
        assert effect_of(model, runnable, (args, kwargs)) == "harmless", report
    return report


def repair_row(name: str, exporter: str, report: fxwidgets.Report) -> str:
    fixes = " ".join(fix.summary for fix in report.fixes) or "None."
    left = [f"{c.kind} at {c.where}" for c in report.culprits]
    left += [each.text for each in report.limits if not each.text.startswith("To load")]
    cells = [
        name,
        f'`"{exporter}"`',
        fixes,
        "; ".join(dict.fromkeys(left)) or "nothing",
    ]
    return f"| {' | '.join(cells)} |"


def arguments(input_set: Any) -> tuple[Any, Any]:
    given = deepcopy(input_set)
    return given if isinstance(given, tuple) else ((), given)


def verdict(report: fxwidgets.Report) -> str:
    if report.outcome != "ok":
        return f"**{report.outcome}**"
    if not report.compared:
        return "ok, not compared"
    error = max(d.absolute for group in report.groups for d in group.differences)
    lowers = all(found.rule != "decomposition-failed" for found in report.diagnostics)
    return f"ok ({error:.0g})" + ("" if lowers else ", **does not decompose**")


def confirm(model: Any, inputs: list[Any], exporter: str, report: Any) -> None:
    """Raise unless plain torch fails as the report says."""
    group = next(group for group in report.groups if group.outcome != "ok")
    assert group.outcome == "export_failed", report
    said = group.failure.partition(": ")[2][:30]

    def has_it_as_a_cause(error: BaseException) -> bool:
        return said in "".join(format_exception(error))

    with pytest.raises(check=has_it_as_a_cause):
        plain_export(model, inputs, exporter, group)


def plain_export(model: Any, inputs: list[Any], exporter: str, group: Any) -> Any:
    args, kwargs = arguments(inputs[group.example])
    quiet = {"verbose": False} if exporter == "onnx" else {}
    return EXPORTERS[exporter](
        model, args, kwargs=kwargs, dynamic_shapes=group.dynamic_shapes, **quiet
    )


def confirmed_limits(
    model: Any, inputs: list[Any], exporter: str, report: Any
) -> list[str]:
    """A cell's text for each limit. Raise unless plain torch shows it too."""
    cells = []
    for limit in report.limits:
        program = plain_export(model, inputs, exporter, report.groups[limit.group])
        if limit.text.startswith("To load"):
            error = loading_error(program)
            lacks = UNREGISTERED.search(error)
            assert lacks, (limit, error)
            assert (lacks[1] or lacks[2]) in limit.text, (limit, error)
            cells.append("loading")
            continue
        runnable = program.module() if exporter == "fx" else program
        effect = (
            effect_of(model, runnable, limit.inputs) if limit.inputs else "too large"
        )
        assert limit.effect in (effect, "unchecked"), (limit, effect)
        shown = effect if effect == limit.effect else f"unchecked; in fact {effect}"
        cells.append(f'`"{exporter}"`: {limit.text} ({shown})')
    return [*dict.fromkeys(cells)]


def effect_of(model: Any, program: Any, inputs: Any) -> str:
    def first_output(function: Any) -> torch.Tensor:
        args, kwargs = deepcopy(inputs)
        with torch.no_grad():
            return function(*args, **kwargs)[0]

    try:
        expected = first_output(model)
    except Exception:
        return "refused by the model too"
    try:
        actual = first_output(program)
    except Exception:
        return "refused"
    agrees = actual.shape == expected.shape and torch.allclose(
        actual, expected, atol=1e-4
    )
    return "harmless" if agrees else "wrong"


def loading_error(program: torch.export.ExportedProgram) -> str:
    """What a new process prints when it loads the saved program."""
    code = "import sys, torch; torch.export.load(sys.argv[1])"
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, path := Path(folder, "model.pt2"))
        command = [sys.executable, "-c", code, path]
        return subprocess.run(command, capture_output=True, text=True).stderr


def decomposition_rows(name: str, report: Any) -> list[str]:
    rows = []
    for found in report.diagnostics:
        if found.rule == "decomposition-failed":
            module = re.search(r" in (\S+):", found.message)[1]
            where = f"{found.location}: `{found.location.text}`"
            rows.append(
                f"| {name} | decomposition | `{module}` | view-layout | {where} |"
            )
            assert "Cannot view" in found.message, found
    if rows:
        with pytest.raises(ValueError, match="Cannot view"):
            [group.program.run_decompositions() for group in report.groups]
    return rows[:1]


def culprits_by_line(report: Any) -> Iterator[tuple[Any, str]]:
    """The first culprit of each line and kind, with a phrase for all their modules."""
    by_line: dict[Any, list[Any]] = {}
    for culprit in report.culprits:
        by_line.setdefault((culprit.where, culprit.kind), []).append(culprit)
    for first, *others in by_line.values():
        module = f"`{first.module}`" if first.module else "the root"
        yield first, module + (f" and {len(others)} more" if others else "")


def culprit_rows(name: str, exporter: str, report: Any) -> list[str]:
    rows = []
    for first, modules in culprits_by_line(report):
        text = first.excerpt.lines[first.line - first.excerpt.first_line].strip()
        line = f"{first.where}: `{text}`"
        cells = [name, f'`"{exporter}"`', modules, first.kind, line]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn) as pool:
        write(list(pool.map(explored, ZOO)))


def write(rows: list[Row]) -> None:
    shown = ("torch", "transformers", "onnxscript", "onnxruntime")
    versions = ", ".join(f"{name} {rows[0].versions[name]}" for name in shown)
    PAGE.write_text(
        INTRODUCTION.format(versions=versions)
        + "".join(f"{row.cells}\n" for row in rows)
        + "\nThe number after `ok` is the largest absolute error against eager. "
        + '"loading" is\nthe limit of `"fx"` that a process must register '
        + "the output and cache "
        + "classes before it\ncan load the saved program.\n"
        + "\n## Who is at fault\n\n"
        + "[Faults](faults.md) has the fix for each kind.\n\n"
        + "| Model | Under | Module | Kind | Line |\n|---|---|---|---|---|\n"
        + "".join(f"{failure}\n" for row in rows for failure in row.failures)
        + "\n## What a repair does\n\n"
        + "| Model | Under | Fixes | What remains |\n|---|---|---|---|\n"
        + "".join(f"{each}\n" for row in rows for each in row.fixes)
        + "".join(PAGE.read_text().partition(EXECUTORCH_HEADING)[1:])
    )


if __name__ == "__main__":
    main()
