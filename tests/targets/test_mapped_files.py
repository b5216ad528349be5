"""Windows refuses to remove a file that a process has mapped."""

import os
import tempfile

import pytest
import torch

from fxwidgets.targets.onnx import session, torch_script
from tests.exploring import explore


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"exporter": "torch_script"}, {"model.data", "model.onnx"}),
        ({"isolate": True}, {"module", "stack"}),
    ],
)
def test_a_folder_that_cannot_be_removed_does_not_spoil_the_verdict(
    monkeypatch, tmp_path, options, kept
):
    def refuse(path, **_):
        raise PermissionError(13, "The file is being used by another process", path)

    monkeypatch.setattr(session, "EXTERNAL_DATA_BYTES", 0)
    monkeypatch.setattr(torch_script, "_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as windows:
        windows.setattr(os, "unlink", refuse)
        report = explore(torch.nn.Linear(32, 32).eval(), torch.ones(2, 32), **options)

    assert (report.outcome, report.compared) == ("ok", True)
    assert {file.name for file in tmp_path.glob("fxwidgets-*/*")} >= kept
