"""A run restores the model's state, wherever it is kept and however it changes."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.utils import parametrizations, parametrize

from tests.exploring import explore

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = torch.arange(6.0).reshape(2, 3)


class Holder(nn.Module):
    def __init__(self, state, change):
        super().__init__()
        self.state, self.change = state, change

    def forward(self, x):
        self.change(self.state)
        return x + 1


@dataclass(slots=True)
class Slotted:
    calls: int
    total: torch.Tensor

    def step(self):
        self.calls += 1
        self.total.add_(1)


def with_gradient():
    layer = nn.Linear(3, 3)
    layer.weight.grad = torch.ones(3, 3)
    return layer


def backward(layer):
    with torch.enable_grad():
        layer(X).sum().backward()


def normalise_once(layer):
    if not parametrize.is_parametrized(layer):
        parametrizations.weight_norm(layer)


def add_in_torchscript(total):
    torch.jit.CompilationUnit("def add(t: Tensor):\n  t.add_(1)\n").add(total)


def add_in_a_thread(total):
    thread = threading.Thread(target=total.add_, args=(1,))
    thread.start()
    thread.join()


def quantised(scale):
    return torch.quantize_per_tensor(torch.full((3,), 2 * scale), scale, 0, torch.qint8)


def values(tensor):
    return tensor.to_dense().tolist()


def statistics(norm):
    return norm.running_mean.tolist(), norm.num_batches_tracked.item()


# How to make the state, change it and read it.
CASES = {
    "transposed": (lambda: X[:, :2].clone(), torch.Tensor.t_, values),
    "module in a list": (
        lambda: [nn.BatchNorm1d(3)],
        lambda held: held[0](X),
        lambda held: statistics(held[0]),
    ),
    "weight of a module in a list": (
        lambda: [nn.Linear(3, 3)],
        lambda held: held[0].weight.data.mul_(0.5),
        lambda held: values(held[0].weight),
    ),
    "gradient added to": (with_gradient, backward, lambda m: values(m.weight.grad)),
    "gradient zeroed": (
        with_gradient,
        lambda layer: layer.zero_grad(set_to_none=False),
        lambda layer: values(layer.weight.grad),
    ),
    "gradient hook": (
        with_gradient,
        lambda layer: layer.weight.register_hook(torch.zeros_like),
        lambda layer: len(layer.weight._backward_hooks or ()),
    ),
    "class": (with_gradient, normalise_once, type),
    "sparse": (X.to_sparse, lambda sparse: sparse.mul_(2), values),
    "compressed": (X.to_sparse_csr, lambda sparse: sparse.values().mul_(2), values),
    "nested": (
        lambda: torch.nested.nested_tensor([X[0], X[0, :2]]),
        lambda nested: nested.mul_(2),
        lambda nested: [*map(values, nested.unbind())],
    ),
    "quantised": (
        lambda: quantised(0.5),
        lambda tensor: tensor.copy_(quantised(4.0)),
        lambda tensor: values(tensor.dequantize()),
    ),
    "TorchScript": (X.clone, add_in_torchscript, values),
    "thread": (X.clone, add_in_a_thread, values),
    "slots": (lambda: Slotted(0, torch.zeros(1)), Slotted.step, repr),
    "order": (lambda: OrderedDict(a=0, b=0), lambda d: d.move_to_end("a"), list),
    "frozen on meta": (
        lambda: nn.Linear(3, 3, device="meta"),
        lambda layer: layer.requires_grad_(False),
        lambda layer: layer.weight.requires_grad,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_a_call_changes_is_put_back(name):
    make, change, read = CASES[name]
    state = make()
    before = read(state)

    explore(Holder(state, change), X)

    assert read(state) == before
    change(state)
    assert read(state) != before


def test_a_module_that_is_an_input_is_put_back():
    norm = nn.BatchNorm1d(3)

    report = explore(lambda x, layer: layer(x), (X, norm))

    assert report.outcome == "ok"
    assert statistics(norm) == ([0, 0, 0], 0)


def test_real_buffers_are_put_back_after_a_run_on_fake_inputs():
    norm = nn.BatchNorm1d(3)

    explore(norm, FakeTensorMode().from_tensor(X))

    assert statistics(norm) == ([0, 0, 0], 0)
