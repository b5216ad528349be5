"""``repair`` as the tests call it, and its results put to use in plain torch."""

import copy
import importlib.util
import shutil
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import onnxruntime
import torch
from torch.utils._pytree import tree_leaves

import fxwidgets
from fxwidgets.compat.registrations import registered_for_now
from fxwidgets.values.nested import tensors_in
from tests.exploring import quietly

ROOT = Path(__file__).parents[2]


def repair(model, inputs, **options):
    return quietly(fxwidgets.repair, model, inputs, **options)


@contextmanager
def scripted(report, model, *args, **kwargs):
    """The script's program, as a function. Its registrations end with the block."""
    script, made = report.export_script(), {"__name__": "not_importable"}
    assert "fxwidgets" not in script
    assert "Fill in" not in script, script

    def export():
        exec(script, made)
        with warnings.catch_warnings(action="ignore"):
            made["program"] = made["export"](model, *args, **kwargs)

    with registered_for_now(export):
        yield as_function(made["program"])


def as_function(program):
    if isinstance(program, torch.export.ExportedProgram):
        return program.module()
    if callable(program) and not isinstance(program, torch.onnx.ONNXProgram):
        return program
    proto = getattr(program, "model_proto", program)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [each.name for each in session.get_inputs()]

    def call(*args, **kwargs):
        given = (each.numpy() for each in tree_leaves((args, kwargs)))
        outputs = session.run(None, dict(zip(names, given, strict=False)))
        return [torch.from_numpy(each) for each in outputs]

    return call


def assert_agree(function, model, *args, **kwargs):
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        expected = model(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        actual = function(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    scale = max(1, *(t.float().abs().max().item() for t in tensors_in(expected)))
    torch.testing.assert_close(
        tensors_in(actual), tensors_in(expected), atol=1e-4 * scale, rtol=1e-3
    )


def git_apply(report, folder):
    for fix in report.fixes:
        if fix.diff:
            command = ["git", "apply", "-"]
            subprocess.run(command, input=fix.diff.encode(), cwd=folder, check=True)


def with_diffs_applied(report, source, folder):
    """A copy of one of the tests' files, imported after ``git apply``."""
    file = folder / Path(source).relative_to(ROOT)
    file.parent.mkdir(parents=True)
    shutil.copy(source, file)
    git_apply(report, folder)
    return imported(file)


def imported(file):
    name = f"{file.stem}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
