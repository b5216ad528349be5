"""Models with no weights, or with more than can be copied."""

import tempfile

import onnxruntime
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import fxwidgets
from tests import export_cases as cases
from tests import tiny_models
from tests.exploring import explore, is_marked
from tests.export_cases import Net, seeded

healthy = seeded(lambda: Net(None))


@pytest.mark.slow
@pytest.mark.parametrize("without_data", [lambda: torch.device("meta"), FakeTensorMode])
def test_a_model_without_weights_is_exported_and_blamed(without_data):
    with without_data():
        good = Net(None).eval()
        bad = Net(cases.FiniteCheck(), None, cases.PairSwap()).eval()
    inputs = healthy()[1]

    report = explore(good, inputs, decompose=True)

    assert (report.outcome, report.compared) == ("ok", False)
    assert "results were not compared" in str(report)
    assert "placeholders were used" not in str(report)
    assert report.modules["head"].calls[0].outputs[0].dims == ("batch", "seq", "3")
    culprits = explore(bad, inputs).culprits
    assert [c.module for c in culprits] == ["blocks.0.mixer", "blocks.2.mixer"]
    assert all(map(is_marked, culprits))


def test_without_weights_a_size_that_the_program_refuses_is_still_found():
    model, inputs = seeded(lambda: Net(cases.LongInputDamper()))()

    report = explore(model.to("meta"), inputs)

    assert report.outcome == "run_failed"
    assert [culprit.module for culprit in report.culprits] == ["blocks.0.mixer"]


@pytest.mark.slow
def test_a_decoder_on_the_meta_device_exports_to_onnx():
    with torch.device("meta"):
        model = tiny_models.llama(1)

    report = explore(model, tiny_models.token_sets(), exporter="onnx")

    assert (report.outcome, report.compared) == ("ok", False)


def test_the_program_shares_the_models_weights():
    model, inputs = healthy()

    weights = explore(model, inputs).program.state_dict

    assert weights["head.weight"].data_ptr() == model.head.weight.data_ptr()


@pytest.mark.slow
def test_large_onnx_weights_go_through_a_folder_that_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = nn.Linear(4200, 4200).eval()
    seen = []
    load = onnxruntime.InferenceSession

    def loading(source, *arguments):
        seen.extend(path.name for path in tmp_path.glob("fxwidgets-*/*"))
        return load(source, *arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", loading)

    report = explore(model, torch.ones(2, 4200), exporter="onnx")

    assert (report.outcome, report.compared) == ("ok", True)
    assert "model.data" in seen
    assert not list(tmp_path.glob("fxwidgets-*"))


def test_a_part_that_was_left_on_meta_and_is_never_called_does_not_matter():
    model, inputs = healthy()
    model.spare = nn.Linear(2, 2, device="meta")

    report = explore(model, inputs)

    assert (report.outcome, report.compared) == ("ok", True)


def test_a_run_inside_a_fake_mode_is_like_one_outside_it():
    with FakeTensorMode():
        model, x = nn.Linear(3, 2), torch.ones(4, 3)
        report, tree = explore(model, x), fxwidgets.trace_modules(model, x)

    assert (report.outcome, report.compared) == ("ok", False)
    assert tree[""].calls[0].outputs[0].shape == (4, 2)
    assert not tree[""].note
