"""Run the reproducer of every culprit of every faulty case in the tables.

    python -m scripts.reproducers [--keep FOLDER] [part of a case's name ...]

Each runs in a process that is forked from one which has imported only torch and ONNX,
and in which neither fxwidgets nor the tests can be imported. It must fail for the
culprit's own reason: with the same kind of error, through the same line of the model,
or by a comparison of results.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import fxwidgets
from fxwidgets.diagnostics import root_cause
from fxwidgets.records.culprits import Culprit
from tests import export_cases, field_cases, more_cases

SERVER = """
import json, os, runpy, sys, traceback
import torch, torch._dynamo, torch.onnx._internal.exporter._core, onnx, onnxscript

torch.set_num_threads(1)
sys.modules["fxwidgets"] = sys.modules["tests"] = None  # Importing them now raises.
answers = os.fdopen(os.dup(1), "w")
for line in sys.stdin:
    path = line.strip()
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        if status:
            print(json.dumps({"types": ["crash"], "text": ""}), file=answers, flush=True)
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
    if culprit.exception is None:
        differs = types[0] == "AssertionError" and any(d in text for d in DIFFERENCES)
        return None if differs else said
    if type(root_cause(culprit.exception)).__name__ not in types:
        return said
    guilty = (
        culprit.excerpt
        and culprit.excerpt.lines[culprit.line - culprit.excerpt.first_line]
    )
    code = (guilty or "").partition("#")[0].strip().replace('"', "'")
    was_seen = code in (culprit.traceback or "").replace('"', "'")
    return (
        None if code in text.replace('"', "'") or not was_seen else f"{said}, elsewhere"
    )


def faulty_cases(names: list[str]) -> Iterator[tuple[str, object, dict]]:
    for table in (export_cases, more_cases, field_cases):
        for case in table.CASES:
            options = dict(getattr(case, "options", {}))
            if hasattr(case, "exporter"):
                options["exporter"] = case.exporter
            name = f"{table.__name__.removeprefix('tests.')}.{case.name}"
            if case.outcome != "ok" and any(part in name for part in names or [""]):
                yield name, case, options


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path, help="a folder for the scripts and logs")
    given, runner, problems = parser.parse_args(), Runner(), []
    with tempfile.TemporaryDirectory() as temporary:
        for name, case, options in faulty_cases(given.names):
            quiet = {"progress": False, "decompose": False}
            report = fxwidgets.explore(*case.build(), **quiet | options)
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
