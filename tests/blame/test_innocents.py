"""Faults beside code that looks guilty: a literal, a caller, an unrelated read."""

import time

import pytest
import torch
from torch import nn

from tests.exploring import explore, is_marked
from tests.field_cases import WIDTH, Gate, Net, seeded

pytestmark = pytest.mark.slow


class AddsAtIndices(nn.Module):
    def forward(self, x):
        indices = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3])
        return torch.zeros_like(x).index_add(2, indices, x)  # <- fault


class ReadsClock(nn.Module):
    def forward(self, x):
        phase = time.perf_counter() * 1e6 % 1000  # <- fault
        return x * phase


def by_peak(module, args, output):
    return output / output.abs().max().item()  # <- fault


def by_batch(module, args):
    return (args[0] / len(args[0]),)  # <- fault


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(WIDTH, WIDTH)
        self.inner.register_forward_hook(by_peak)

    def forward(self, x):
        return self.inner(x)


class PreHooked(Hooked):
    def __init__(self):
        super().__init__()
        self.inner = Gate()
        self.inner.register_forward_pre_hook(by_batch)


class CallsForward(nn.Module):
    class Inner(nn.Module):
        def forward(this, x):  # Not "self".
            return x if x.max() > 0 else -x  # <- fault

    def __init__(self):
        super().__init__()
        self.inner = self.Inner()

    def forward(self, x):
        return self.inner.forward(x)


class BranchesThenReads(nn.Module):
    def forward(self, x):
        if x.shape[1] > 6:  # <- fault
            x = x.sin()
        return x + 0 * x.max().item()


class LooksUpLength(nn.Module):
    def forward(self, x):
        return x if 9 in torch.arange(x.shape[1]) else -x  # <- fault


class HasTwoGuards(nn.Module):
    def forward(self, x):
        x = x / len(x)  # <- fault
        return x.sin() if x.shape[1] > 6 else x  # <- fault


@pytest.mark.parametrize(
    ("core", "exporter", "module", "kinds"),
    [
        (AddsAtIndices, "torch_script", "", ["wrong-operator"]),
        (ReadsClock, "fx", "", ["python-state"]),
        (ReadsClock, "torch_script", "", ["python-state"]),
        (Hooked, "torch_script", ".inner", ["traced-constant"]),
        (PreHooked, "torch_script", ".inner", ["specialised"]),
        (CallsForward, "fx", ".inner", ["value-branch"]),
        (BranchesThenReads, "torch_script", "", ["size-branch"]),
        (LooksUpLength, "torch_script", "", ["value-branch"]),
        (HasTwoGuards, "fx", "", ["specialised", "size-branch"]),
    ],
)
def test_only_the_guilty_lines_are_blamed(core, exporter, module, kinds):
    culprits = explore(*seeded(lambda: Net(core()))(), exporter=exporter).culprits

    found = [(each.module, each.kind, is_marked(each)) for each in culprits]
    assert found == [(f"stages.1.core{module}", kind, True) for kind in kinds]
