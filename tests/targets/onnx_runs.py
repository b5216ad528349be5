"""Exploring a model under ONNX, and running what a culprit offers as a reproducer."""

import runpy

import pytest

from fxwidgets import explore
from tests.bisection.planted import around, sample

INPUTS = [sample(2, 4, 8), sample(3, 6, 8, seed=1)]


def explored(model, inputs=INPUTS, *, exporter="onnx", **exporter_kwargs):
    """The report on a module, or on a function inside a small model."""
    model = model if hasattr(model, "forward") else around(model)
    report = explore(
        model,
        inputs,
        exporter=exporter,
        exporter_kwargs=exporter_kwargs,
        progress=False,
    )
    assert not [d for d in report.diagnostics if d.rule == "internal-error"]
    return report


def blamed(report):
    return [(culprit.kind, culprit.module, culprit.op) for culprit in report.culprits]


def line_of(culprit):
    return culprit.excerpt.lines[culprit.line - culprit.excerpt.first_line].strip()


def assert_reproduces(culprit, folder, message="not close"):
    script, *_ = culprit.save_reproducer(folder / "reproducer.py")
    with pytest.raises(Exception, match=message):
        runpy.run_path(str(script))
