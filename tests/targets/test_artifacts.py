"""``artifact=``: files that plain torch wrote. ``test_aoti.py`` checks a package."""

import random
import re
import shutil

import onnx
import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torch.export import Dim

import fxwidgets
from tests.exploring import explore, is_marked
from tests.scripts import run_reproducer

SETS = [torch.linspace(-2, 2, 8 * n).view(n, 8).sin() for n in (3, 5)]
FILES = ["model.onnx", "external.onnx", "model.pt2", "model.pte"]
WITH_GRAPHS = ["model.onnx", "model.pt2"]


class Squash(nn.Module):
    def forward(self, x):
        return x.sin().tanh()


class Edited(nn.Module):
    def forward(self, x):
        x = x.sin()
        return x.sigmoid()  # <- fault


def net(middle=Squash):
    torch.manual_seed(0)
    layers = nn.Linear(8, 64), middle(), nn.Linear(64, 2)
    return nn.Sequential(*layers).requires_grad_(False).eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    shapes = ({0: Dim("batch", max=16)},)
    program = torch.export.export(net(), (SETS[0],), dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")
    translated = torch.onnx.export(net(), (SETS[0],), dynamic_shapes=shapes)
    translated.save(folder / "model.onnx", external_data=False)
    translated.save(folder / "external.onnx", external_data=True)
    lowered = to_edge_transform_and_lower(program).to_executorch()
    (folder / "model.pte").write_bytes(lowered.buffer)
    return folder


@pytest.mark.parametrize("name", FILES)
def test_a_right_file_is_ok_at_other_sizes_with_no_export(folder, name, monkeypatch):
    monkeypatch.setattr(torch.export, "export", lambda *_, **__: 1 / 0)
    report = explore(net(), SETS, artifact=folder / name)

    assert (report.outcome, report.compared, report.limits) == ("ok", True, [])
    assert len(report.groups[0].checked[0].sizes) > 2
    assert any(re.search(r"It takes `.*: f32\[.*8\]`", n) for n in report.notes)


def test_the_opset_is_the_files(folder):
    (opset,) = onnx.load(folder / "model.onnx").opset_import
    report = explore(net(), SETS, artifact=folder / "model.onnx")

    assert report.versions["opset"] == str(opset.version)


@pytest.mark.parametrize("name", WITH_GRAPHS)
def test_code_that_changed_since_the_export_is_blamed(folder, name, tmp_path):
    (found,) = explore(net(Edited), SETS, artifact=folder / name).culprits

    assert (found.module, found.op, is_marked(found)) == ("1", "aten.sigmoid", True)
    assert "not close" in run_reproducer(found, tmp_path).stderr


@pytest.mark.parametrize("name", [*WITH_GRAPHS, "external.onnx"])
def test_each_module_with_other_weights_is_blamed(folder, name):
    model = net()
    model[0].weight[3] += 0.5
    model[2].bias += 0.5
    report = explore(model, SETS, artifact=folder / name)

    assert [(each.module, each.kind) for each in report.culprits] == [
        ("0", "changed-weights"),
        ("2", "changed-weights"),
    ]


def test_a_file_with_no_metadata_says_that_it_cannot_blame(folder, tmp_path):
    stripped = onnx.load(folder / "model.onnx")
    for node in stripped.graph.node:
        del node.metadata_props[:]
    onnx.save(stripped, tmp_path / "stripped.onnx")

    for path, why in [
        (tmp_path / "stripped.onnx", "no node metadata"),
        (folder / "model.pte", "is compiled"),
    ]:
        report = explore(net(Edited), SETS, artifact=path)
        assert (report.outcome, report.culprits) == ("mismatch", [])
        assert why in str(report)


class Longer(nn.Module):
    def forward(self, x):
        return -x if x.shape[0] > 8 else x  # <- fault


def test_a_probe_finds_the_branch_that_the_file_lacks(tmp_path):
    path, axes = tmp_path / "traced.onnx", {"x": {0: "batch"}}
    options = {"input_names": ["x"], "dynamic_axes": axes, "dynamo": False}
    with pytest.warns(Warning, match="."):
        torch.onnx.export(Longer().eval(), (SETS[0],), path, **options)

    (limit,) = explore(Longer().eval(), SETS, artifact=path).limits

    assert (limit.effect, is_marked(limit)) == ("wrong", True)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (torch.ones(3, 8).double(), "another dtype"),
        (torch.ones(2, 3, 8), "has 2 axes"),
        (torch.ones(3, 9), "axis 1 (fixed at|at most) 8"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(folder, name, inputs, message):
    with pytest.raises(ValueError, match=f"does not fit {name}.*({message})"):
        explore(net(), inputs, artifact=folder / name)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_anywhere_is_refused(folder, name, tmp_path):
    data, path = (folder / name).read_bytes(), tmp_path / name
    for length in random.Random(0).sample(range(8, len(data) - 16), 20):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            explore(net(), SETS, artifact=path)


@pytest.mark.parametrize(
    ("name", "text"), [("model.onnx", b"line "), ("model.pt2", b"archive_format")]
)
def test_a_file_with_damaged_text_is_refused(folder, name, text, tmp_path):
    data = (folder / name).read_bytes().replace(text, b"\xaa" * len(text))
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match="truncated or damaged"):
        explore(net(), SETS, artifact=tmp_path / name)


def test_external_data_that_is_missing_or_short_is_named(folder, tmp_path):
    path = shutil.copy(folder / "external.onnx", tmp_path)
    with pytest.raises(FileNotFoundError, match=r"external.onnx.data, which is miss"):
        explore(net(), SETS, artifact=path)
    (tmp_path / "external.onnx.data").write_bytes(b"0" * 100)
    with pytest.raises(ValueError, match="truncated: it has 100 bytes"):
        explore(net(), SETS, artifact=path)


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda path: None, FileNotFoundError, "names no file"),
        (lambda path: path.mkdir(), IsADirectoryError, "is a directory"),
        (lambda path: path.touch(), ValueError, "is empty"),
        (lambda path: path.write_text("<html>404"), ValueError, "a web page"),
        (lambda path: path.write_text("hello"), ValueError, "no format"),
        (lambda path: torch.save(net().state_dict(), path), ValueError, "torch.save"),
    ],
)
def test_what_is_no_export_is_refused(write, error, message, tmp_path):
    write(tmp_path / "model.onnx")
    with pytest.raises(error, match=message):
        explore(net(), SETS, artifact=tmp_path / "model.onnx")


def test_the_format_is_read_from_the_content(folder, tmp_path):
    path = shutil.copy(folder / "model.pt2", tmp_path / "model.onnx")

    assert explore(net(), SETS, artifact=path).outcome == "ok"


def test_what_needs_an_export_is_refused(folder):
    path = folder / "model.onnx"
    with pytest.raises(TypeError, match="nothing is exported"):
        explore(net(), SETS, artifact=path, quantizer="int8")
    with pytest.raises(TypeError, match="A repair takes an export"):
        fxwidgets.repair(net(), SETS, artifact=path)
