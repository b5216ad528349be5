"""What is chosen on a machine with a GPU. No GPU is used: its presence is simulated."""

import sys

import onnxruntime
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from fxwidgets import minimize
from fxwidgets.running.isolation import can_fork
from fxwidgets.targets.onnx.session import providers_for
from fxwidgets.values.devices import model_device, on_device_of
from tests.exploring import explore

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@pytest.fixture
def cuda_provider(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])


@pytest.mark.parametrize("gpus", [0, 2])
def test_a_child_is_forked_only_where_there_is_no_gpu(gpus, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)

    assert can_fork() == (gpus == 0)


@pytest.mark.usefixtures("cuda_provider")
def test_the_provider_is_that_of_the_device_with_tf32_off():
    cuda = CUDA, {"device_id": "1", "use_tf32": "0"}

    assert providers_for(torch.device("cuda:1")) == [cuda, CPU]
    assert providers_for(torch.device("cpu")) == [CPU]


def test_a_device_with_no_provider_falls_back_and_says_so(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])

    with pytest.warns(UserWarning, match="on cuda:0, but .* run on the CPU"):
        assert providers_for(torch.device("cuda:0")) == [CPU]


def test_the_device_is_that_of_the_weights_or_else_of_the_inputs():
    with FakeTensorMode():
        first, second = torch.empty(1, device="cuda:0"), torch.empty(1, device="cuda:1")
    model = nn.Module()

    with on_device_of(model, [torch.ones(1), first]):
        assert model_device.get() == torch.device("cuda:0")
    model.register_buffer("scale", second)
    with on_device_of(model, [first]):
        assert model_device.get() == torch.device("cuda:1")
    assert model_device.get() == torch.device("cpu")


@pytest.mark.slow
@pytest.mark.usefixtures("cuda_provider")
def test_a_model_on_the_cpu_runs_there_though_cuda_is_offered(monkeypatch):
    asked, load = [], onnxruntime.InferenceSession

    def loading(source, options, providers):
        asked.append(providers)
        return load(source, options, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", loading)
    model, x = nn.Linear(2, 2).eval(), torch.ones(1, 2)

    assert explore(model, x, exporter="onnx").outcome == "ok"
    assert minimize(model, x, "onnx").culprits == []
    assert {*map(tuple, asked)} == {(CPU,)}
