"""Faulty modules, each beside the rewrite that its advice describes.

A rewrite is a method of the faulty class, so that both have the same weights.
"""

import copy
import functools
import math

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

from tests.field_cases import WIDTH, Snap
from tests.reported_cases import Boxed, clip_declared, clip_undeclared


class Advised(nn.Module):
    """``kind`` is expected under ``exporters``, with ``words`` in the advice."""

    exporters = ("fx", "onnx", "torch_script")

    def follow_advice(self):
        self.forward = self.fixed


class IfWithoutElse(Advised):
    kind, words = "value-branch", "torch.where"
    exporters = ("fx", "onnx", "torch_script", "strict", "compile")

    def forward(self, x):
        if x.abs().sum() > 90:  # <- fault
            x = x / 2
        return x

    def fixed(self, x):
        return torch.where(x.abs().sum() > 90, x / 2, x)


class IfWithoutElseByCond(IfWithoutElse):
    words, exporters = "lambda x: x.clone()", ("fx", "onnx")

    def fixed(self, x):
        return torch.cond(
            x.abs().sum() > 90, lambda x: x / 2, lambda x: x.clone(), (x,)
        )


class Asserts(Advised):
    kind, words, exporters = "value-branch", "torch._check", ("fx",)

    def forward(self, x):
        assert x.isfinite().all()  # <- fault
        return x.relu()

    def fixed(self, x):
        torch._check(x.isfinite().all().item())
        return x.relu()


class Halves(Advised):
    kind, words = "value-branch", "fixed number of times"
    exporters = ("fx", "onnx", "torch_script", "strict", "compile")

    def forward(self, x):
        while x.abs().sum() > 40:  # <- fault
            x = x / 2
        return x

    def fixed(self, x):
        for _ in range(4):
            x = torch.where(x.abs().sum() > 40, x / 2, x)
        return x


class DetectsCausal(Advised):
    kind, words, exporters = "value-branch", "`is_causal=True`", ("fx", "onnx")

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x, **hint):
        mask = torch.full((x.shape[1], x.shape[1]), -math.inf).triu(1)
        return self.encoder(x, mask, **hint)  # <- fault

    def fixed(self, x):
        return DetectsCausal.forward(self, x, is_causal=True)


class IndexesList(Advised):
    kind, words, exporters = (
        "value-as-size",
        "index_select",
        ("fx", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        return [x.sin(), x.cos()][int(x.argmax() % 2)]  # <- fault

    def fixed(self, x):
        index = (x.argmax() % 2).view(1)
        return torch.stack([x.sin(), x.cos()]).index_select(0, index)[0]


class SkipsEmpty(Advised):
    kind, words, exporters = (
        "data-dependent-size",
        "remove it",
        ("fx", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        chosen = x[x > 1]
        if chosen.numel() == 0:  # <- fault
            return x
        return x + chosen.sum()

    def fixed(self, x):
        return x + x[x > 1].sum()


class LoopsOverSelection(Advised):
    kind, words, exporters = (
        "data-dependent-size",
        "torch.where",
        ("fx", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        return x + sum(x[x > 1].unbind())  # <- fault

    def fixed(self, x):
        return x + torch.where(x > 1, x, 0).sum()


class ThroughNumpy(Advised):
    kind, words, exporters = (
        "escape",
        "Write the computation",
        ("fx", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        return x - float(np.nanmean(x.detach().numpy()))  # <- fault

    def fixed(self, x):
        return x - x.mean()


class ReadsItem(Advised):
    kind, words, exporters = "traced-constant", "drop `.item()`", ("torch_script",)

    def forward(self, x):
        return x / x.max().item()  # <- fault

    def fixed(self, x):
        return x / x.max()


class TakesLen(Advised):
    kind, words = "specialised", "in place of `len(x)`"
    exporters = "fx", "torch_script"

    def forward(self, x):
        return x.reshape(len(x), -1).tanh()  # <- fault

    def fixed(self, x):
        return x.reshape(x.shape[0], -1).tanh()


class TakesRoot(Advised):
    kind, words = "specialised", "`math.sqrt` with plain arithmetic"
    exporters = "fx", "torch_script"

    def forward(self, x):
        return x / math.sqrt(x.shape[1])  # <- fault

    def fixed(self, x):
        return x / x.shape[1] ** 0.5


class LoopsOverSteps(Advised):
    kind, words = "specialised", "all its steps at once"
    exporters = ("fx", "onnx", "torch_script", "strict")

    def forward(self, x):
        total = 0
        for step in range(x.shape[1]):  # <- fault
            total = total + x[:, step]
        return total

    def fixed(self, x):
        return x.sum(1)


@functools.cache
def ramp(length):
    return torch.arange(length)[:, None] / length


class CachesBySize(Advised):
    kind, words, exporters = "specialised", "no `lru_cache`", ("fx",)

    def forward(self, x):
        return x + ramp(x.shape[1])  # <- fault

    def fixed(self, x):
        return x + ramp.__wrapped__(x.shape[1])


class WantsInt(Advised):
    kind, words, exporters = "specialised", "Do not test its type", ("fx",)

    def forward(self, x):
        assert type(x.shape[1]) is int  # <- fault
        return x * x.shape[1]

    def fixed(self, x):
        return x * x.shape[1]


class AsksIfInt(Advised):
    kind, words = "export-branch", "not test their types"

    def forward(self, x):
        if isinstance(x.shape[1], int):  # <- fault
            return x * x.shape[1]
        return x

    fixed = WantsInt.fixed


class BranchesOnLength(Advised):
    kind, words, exporters = "size-branch", "torch.cond", ("fx", "onnx", "strict")

    def forward(self, x):
        if x.shape[1] > 6:  # <- fault
            x = x / 2
        return x.tanh()

    def fixed(self, x):
        sides = (lambda x: x / 2), (lambda x: x.clone())
        return torch.cond(x.shape[1] > 6, *sides, (x,)).tanh()


class BranchesOnLengthTraced(BranchesOnLength):
    words, exporters = "torch.ones(x.shape[i]).sum()", ("torch_script",)

    def fixed(self, x):
        return torch.where(torch.ones(x.shape[1]).sum() > 6, x / 2, x).tanh()


class CondReturnsOperand(Advised):
    kind, words, exporters = (
        "control-flow",
        "x.clone()",
        ("fx", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda t: t, torch.sin, (x,))  # <- fault

    def fixed(self, x):
        return torch.cond(x.sum() > 0, lambda t: t.clone(), torch.sin, (x,))


class TracedCond(Advised):
    kind, words, exporters = "control-flow", "torch.where", ("torch_script",)

    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.cos, torch.sin, (x,))  # <- fault

    def fixed(self, x):
        return torch.where(x.sum() > 0, x.cos(), x.sin())


class Differentiates(Advised):
    kind, words = "autograd", "Write the derivative"
    exporters = ("fx", "onnx", "torch_script", "strict")

    def forward(self, x):
        y = x.tanh()
        return torch.func.grad(lambda t: t.sin().sum())(y)  # <- fault

    def fixed(self, x):
        return x.tanh().cos()


class Vmaps(Advised):
    kind, words, exporters = "autograd", "whole batch", ("torch_script",)

    def forward(self, x):
        return torch.vmap(lambda row: row.softmax(-1))(x)  # <- fault

    def fixed(self, x):
        return x.softmax(-1)


class Checkpoints(Advised):
    kind, words, exporters = "autograd", "function directly", ("torch_script", "strict")

    def __init__(self):
        super().__init__()
        self.body = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=True)  # <- fault

    def fixed(self, x):
        return self.body(x)


class WrongSymbolic(Advised):
    kind, words, exporters = "autograd", "`forward` directly", ("torch_script",)

    def forward(self, x):
        y = Snap.apply(x.tanh())  # <- fault
        return y + 1

    def fixed(self, x):
        return (4 * x.tanh()).round() / 4 + 1


class Packs(Advised):
    kind, words, exporters = (
        "tensor-type",
        "Keep the batch padded",
        ("fx", "onnx", "torch_script"),
    )

    def forward(self, x):
        lengths = (x[..., 0] > -9).sum(1) - torch.arange(x.shape[0])
        packed = pack_padded_sequence(x, lengths, batch_first=True)  # <- fault
        padded, _ = pad_packed_sequence(packed, batch_first=True)  # <- fault
        return padded

    def fixed(self, x):
        lengths = (x[..., 0] > -9).sum(1) - torch.arange(x.shape[0])
        return x * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]


class Sparse(Advised):
    kind, words = "tensor-type", ".to_dense()"
    exporters = ("fx", "onnx", "torch_script", "strict")

    def __init__(self):
        super().__init__()
        self.links = torch.eye(WIDTH).roll(1, 0).to_sparse()

    def forward(self, x):
        return torch.sparse.mm(self.links, x.flatten(0, 1).T)  # <- fault

    def follow_advice(self):
        self.links = self.links.to_dense()
        super().follow_advice()

    def fixed(self, x):
        return self.links @ x.flatten(0, 1).T


class Nested(Advised):
    kind, words, exporters = (
        "tensor-type",
        "padded tensor",
        ("fx", "torch_script", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        rows = torch.nested.as_nested_tensor([x[0], x[1, :2]])  # <- fault
        return rows.to_padded_tensor(0.0)

    def fixed(self, x):
        is_real = torch.arange(x.shape[1]) < 2
        return torch.stack([x[0], x[1] * is_real[:, None]])


class PlainList(Advised):
    kind, words = "unregistered", "nn.ModuleList"
    # A strict export takes it from torch 2.14 on.
    exporters = ("torch_script", *["strict"] * (torch.__version__ < "2.14"))

    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(WIDTH, WIDTH)]

    def forward(self, x):
        return self.layers[0](x)  # <- fault

    def follow_advice(self):
        self.layers = nn.ModuleList(self.layers)


class PlainDict(Advised):
    kind, words, exporters = "unregistered", "nn.Parameter", ("torch_script",)

    def __init__(self):
        super().__init__()
        self.held = {"gain": torch.randn(WIDTH, requires_grad=True)}

    def forward(self, x):
        return x * self.held["gain"]  # <- fault

    def follow_advice(self):
        self.gain = nn.Parameter(self.held.pop("gain"))
        super().follow_advice()

    def fixed(self, x):
        return x * self.gain


class ReadsData(Advised):
    kind, words = "unregistered", "`.detach()` in place of `.data`"
    exporters = ("fx", "torch_script", "onnx", "strict")

    def forward(self, x):
        y = x.tanh()
        z = y.data  # <- fault
        return z + x

    def fixed(self, x):
        return x.tanh().detach() + x


class Copies(Advised):
    kind, words = "unregistered", "`.clone()` in place of `copy`"

    def forward(self, x):
        y = copy.copy(x.tanh())  # <- fault
        z = x.sin()
        return y + z

    def fixed(self, x):
        return x.tanh().clone() + x.sin()


class Counts(Advised):
    kind, words, exporters = "python-state", "register_buffer", ("fx", "strict")

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1  # <- fault
        return x * self.calls

    def follow_advice(self):
        del self.calls
        self.register_buffer("calls", torch.zeros(()))


class WritesData(Advised):
    kind, words, exporters = "lost-write", "new tensor", ("torch_script", "strict")

    def forward(self, x):
        y = x + 0
        y.data.mul_(3)  # <- fault
        return y

    def fixed(self, x):
        return x * 3


class OwnGenerator(Advised):
    kind, words = "python-state", "keep them in a buffer"

    def forward(self, x):
        generator = torch.Generator().manual_seed(0)
        return x + torch.randn(WIDTH, generator=generator)  # <- fault

    def follow_advice(self):
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("noise", torch.randn(WIDTH, generator=generator))
        super().follow_advice()

    def fixed(self, x):
        return x + self.noise


@torch.library.custom_op("advised::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


class CustomOperator(Advised):
    kind, words, exporters = "no-fake-kernel", "inside it directly", ("onnx",)

    def forward(self, x):
        return halve(x)  # <- fault

    def fixed(self, x):
        return x / 2


class Histogram(Advised):
    kind, words, exporters = (
        "no-fake-kernel",
        "other operators",
        ("fx", "onnx", "strict", "compile"),
    )

    def forward(self, x):
        return torch.histogram(x.detach(), 2, range=(-99, 99)).hist  # <- fault

    def fixed(self, x):
        return torch.stack([(x < 0).sum(), (x >= 0).sum()]).float()


class RunningPeak(Advised):
    kind, words, exporters = (
        "no-translation",
        "other operators",
        ("torch_script", "onnx"),
    )

    def forward(self, x):
        return x.abs().cummax(1).values  # <- fault

    def fixed(self, x):
        steps = torch.arange(x.shape[1])
        is_past = (steps[None] <= steps[:, None])[None, :, :, None]
        return (x.abs()[:, None] * is_past).max(2).values


class TracedIndex(IndexesList):
    kind, exporters = "traced-constant", ("torch_script",)


class TracedNumpy(ThroughNumpy):
    kind, exporters = "traced-constant", ("torch_script",)


class UntranslatedRoot(TakesRoot):
    kind, exporters = "no-translation", ("onnx",)


class TracedWantsInt(WantsInt):
    kind, words, exporters = "size-as-tensor", "not test its type", ("torch_script",)


class AddsToSize(Advised):
    kind, words, exporters = "size-as-tensor", "`n = n + k`", ("torch_script",)

    def forward(self, x):
        padded = length = x.size(1)
        padded *= 2  # <- fault
        return x * (padded - length)

    def fixed(self, x):
        padded = length = x.size(1)
        padded = padded * 2
        return x * (padded - length)


class Validates(Advised):
    kind, words, exporters = "value-branch", "`validate_args=False`", ("fx", "onnx")

    def forward(self, x, validate_args=True):
        return torch.distributions.Laplace(x, 1, validate_args).log_prob(-x)  # <- fault

    def fixed(self, x):
        return Validates.forward(self, x, validate_args=False)


class Boxes(Advised):
    kind, words, exporters = "tensor-type", "plain tensors", ("fx",)

    def forward(self, x):
        return x + Boxed(x.sin())  # <- fault

    def fixed(self, x):
        return x + x.sin()


class ClipsUndeclared(Advised):
    kind, words, exporters = "custom-operator", "`mutates_args`", ("compile",)

    def forward(self, x):
        clip_undeclared(y := x.sin())  # <- fault
        return y + x

    def fixed(self, x):
        clip_declared(y := x.sin())
        return y + x


def subclasses(cls=Advised):
    return [
        each for child in cls.__subclasses__() for each in (child, *subclasses(child))
    ]
