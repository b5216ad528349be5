"""Small models with faults from public reports, each with a repair.

The format, the healthy surroundings and the meaning of an outcome are those of
``field_cases``. Each faulty class gives the cause and the address of a report of that
kind of fault; the models are not the reporters' own. The labels are model-labelled. The
outcomes were checked with torch 2.13.0, onnxscript 0.7.2 and onnxruntime 1.32.0 on CPU.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from tests.field_cases import (
    FAILED,
    FX,
    INDUCTOR,
    ONE,
    ONNX,
    REFUSED,
    SCRIPT,
    WIDTH,
    WRONG,
    Case,
    Gate,
    case,
)

# torch.export


class KeepsShortcut(nn.Module):
    """copy.copy rebuilds a tensor from its storage, which a fake tensor lacks.

    https://github.com/pytorch/pytorch/issues/171977
    """

    def __init__(self):
        super().__init__()
        self.body = Gate()

    def forward(self, x):
        shortcut = copy.copy(x)  # <- fault
        return self.body(x) - shortcut


class KeepsShortcutFixed(KeepsShortcut):
    def forward(self, x):
        return self.body(x) - x.clone()


class Likelihood(nn.Module):
    """A distribution validates its arguments by branching on their values.

    https://github.com/pytorch/pytorch/issues/135061
    """

    def __init__(self):
        super().__init__()
        self.spread = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        scale = F.softplus(self.spread(x)) + 0.1
        # Validation is the default only until Dynamo first runs in a process.
        belief = torch.distributions.Normal(x, scale, validate_args=True)  # <- fault
        return belief.entropy()


class LikelihoodFixed(Likelihood):
    def forward(self, x):
        scale = F.softplus(self.spread(x)) + 0.1
        return torch.distributions.Normal(x, scale, validate_args=False).entropy()


class Boxed(torch.Tensor):
    """A wrapper subclass that unwraps itself for each operator."""

    @staticmethod
    def __new__(cls, payload):
        return torch.Tensor._make_wrapper_subclass(cls, payload.shape)

    def __init__(self, payload):
        self.payload = payload

    def __tensor_flatten__(self):
        return ["payload"], None

    @staticmethod
    def __tensor_unflatten__(parts, context, size, stride):
        return Boxed(parts["payload"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        plain = [a.payload if isinstance(a, cls) else a for a in args]
        return func(*plain, **kwargs or {})


class BoxesActivations(nn.Module):
    """The tracer cannot follow an operator on a tensor subclass built in forward.

    https://github.com/pytorch/pytorch/issues/167007
    """

    def forward(self, x):
        boxed = Boxed(x.tanh())  # <- fault
        return torch.mul(x, boxed)  # <- fault


class BoxesActivationsFixed(nn.Module):
    def forward(self, x):
        return x * x.tanh()


class Forces(nn.Module):
    """torch.autograd.grad in forward: the tracer takes a saved result for a constant.

    https://github.com/pytorch/pytorch/issues/146719
    """

    def forward(self, x):
        with torch.enable_grad():
            at = x.detach().requires_grad_()
            energy = (at.square().sum(2) + 1).sqrt().sum()
            (slope,) = torch.autograd.grad(energy, at)  # <- fault
        return -slope


class ForcesFixed(nn.Module):
    def forward(self, x):
        return -x / (x.square().sum(2, keepdim=True) + 1).sqrt()


# The torch.export-based ONNX exporter


class PackedScale(nn.Module):
    """A view as another dtype reinterprets bits, which has no translation.

    https://github.com/pytorch/pytorch/issues/126921
    """

    def __init__(self):
        super().__init__()
        self.register_buffer("bits", torch.randn(WIDTH).view(torch.int32))

    def forward(self, x):
        return x * self.bits.view(torch.float32)  # <- fault


class PackedScaleFixed(PackedScale):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", self.bits.view(torch.float32).clone())

    def forward(self, x):
        return x * self.scale


class ComplexCovariance(nn.Module):
    """unsqueeze has a translation for real tensors, but none for complex ones.

    https://github.com/pytorch/pytorch/issues/126972
    """

    def forward(self, x):
        signal = torch.complex(x, x.tanh())
        column, row = signal.unsqueeze(3), signal.unsqueeze(2)  # <- fault
        return (column * row).real.mean(3)


class ComplexCovarianceFixed(nn.Module):
    def forward(self, x):
        real, imag = x.unsqueeze(3), x.tanh().unsqueeze(3)
        return (real * real.mT - imag * imag.mT).mean(3)


class HalfRate(nn.Module):
    """int() of a divided size keeps the example's value, and ONNX has no guard for it.

    https://github.com/pytorch/pytorch/issues/138853
    """

    def forward(self, x):
        frames = int(x.shape[1] / 2)  # <- fault
        coarse = F.interpolate(x[:, None], (frames, WIDTH), mode="bilinear")
        return x * coarse.amax(2)


class HalfRateFixed(nn.Module):
    def forward(self, x):
        frames = x.shape[1] // 2
        coarse = F.interpolate(x[:, None], (frames, WIDTH), mode="bilinear")
        return x * coarse.amax(2)


# The TorchScript-based ONNX exporter


class CountsPrefix(nn.Module):
    """A traced size is a tensor, so += also changes the other name for it.

    https://github.com/pytorch/pytorch/issues/56162
    """

    def forward(self, x):
        length = x.shape[1]
        total = length
        total += 3  # <- fault
        return x * (length / total)


class CountsPrefixFixed(nn.Module):
    def forward(self, x):
        length = x.shape[1]
        return x * (length / (length + 3))


class LeadingShare(nn.Module):
    """A traced size is a tensor, which the built-in round does not take.

    https://github.com/pytorch/vision/issues/4607
    """

    def forward(self, x):
        keep = round(x.shape[1] * 0.6)  # <- fault
        return x - x[:, :keep].mean(1, keepdim=True)


class LeadingShareFixed(nn.Module):
    def forward(self, x):
        keep = (x.shape[1] * 6 + 5) // 10
        return x - x[:, :keep].mean(1, keepdim=True)


class PerSampleFilter(nn.Module):
    """A convolution's kernel is computed, and its shape is unknown to the exporter.

    https://github.com/pytorch/pytorch/issues/105910
    """

    def __init__(self):
        super().__init__()
        self.taps = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x):
        batch, length, width = x.shape
        kernel = self.taps(x.mean(1)).view(batch * width, 1, -1)
        rows = x.transpose(1, 2).reshape(1, batch * width, length)
        rows = F.conv1d(rows, kernel, padding=1, groups=batch * width)  # <- fault
        return rows.view(batch, width, length).transpose(1, 2)


class PerSampleFilterFixed(PerSampleFilter):
    def forward(self, x):
        kernel = self.taps(x.mean(1)).view(-1, 1, WIDTH, 3)
        padded = F.pad(x, (0, 0, 1, 1))
        shifted = torch.stack([padded[:, :-2], x, padded[:, 2:]], 3)
        return (shifted * kernel).sum(3)


class MarksColumn(nn.Module):
    """An assignment through a mask and an integer reshapes its values wrongly.

    https://github.com/pytorch/pytorch/issues/159295
    """

    def forward(self, x):
        rows = x.flatten(0, 1).clone()
        chosen = rows[:, 1] > 0
        values = rows[:, 1][chosen]
        rows[chosen, 0] = values  # <- fault
        return rows.view_as(x)


class MarksColumnFixed(nn.Module):
    def forward(self, x):
        first = torch.where(x[..., 1:2] > 0, x[..., 1:2], x[..., :1])
        return torch.cat([first, x[..., 1:]], 2)


class Heading(nn.Module):
    """atan2 is translated through a quotient, which is NaN at the origin.

    https://github.com/pytorch/pytorch/issues/162570
    """

    def forward(self, x):
        north, east = x.relu(), x.flip(2).relu()
        return torch.atan2(north, east)  # <- fault


class HeadingFixed(nn.Module):
    def forward(self, x):
        north, east = x.relu(), x.flip(2).relu()
        return (north / east.clamp(min=1e-20)).atan()


# Inductor


@torch.library.custom_op("reported::column_major", mutates_args=())
def column_major(x: torch.Tensor) -> torch.Tensor:
    return x.tanh().mT.contiguous().mT


@torch.library.custom_op("reported::row_major", mutates_args=())
def row_major(x: torch.Tensor) -> torch.Tensor:
    return x.tanh().contiguous()


column_major.register_fake(lambda x: x.new_empty(x.shape))
row_major.register_fake(lambda x: x.new_empty(x.shape))


class CallsKernel(nn.Module):
    """A custom operator's fake kernel gives other strides than the real one.

    https://github.com/pytorch/pytorch/issues/149732
    """

    def forward(self, x):
        return column_major(x)  # <- fault


class CallsKernelFixed(nn.Module):
    def forward(self, x):
        return row_major(x)


@torch.library.custom_op("reported::clip_undeclared", mutates_args=())
def clip_undeclared(x: torch.Tensor) -> None:
    x.clamp_(-0.5, 0.5)


@torch.library.custom_op("reported::clip_declared", mutates_args=("x",))
def clip_declared(x: torch.Tensor) -> None:
    x.clamp_(-0.5, 0.5)


clip_undeclared.register_fake(lambda x: None)


class ClipsInPlace(nn.Module):
    """A custom operator does not declare that it writes, so its call is dropped.

    https://github.com/pytorch/pytorch/issues/129372
    """

    def forward(self, x):
        scaled = 2 * x
        clip_undeclared(scaled)  # <- fault
        return scaled


class ClipsInPlaceFixed(nn.Module):
    def forward(self, x):
        scaled = 2 * x
        clip_declared(scaled)
        return scaled


class RoundingResidual(nn.Module):
    """Inductor removes a cast to bfloat16 and back, and with it the rounding.

    https://github.com/pytorch/pytorch/issues/176565
    """

    def forward(self, x):
        coarse = x.to(torch.bfloat16).to(torch.float32)  # <- fault
        return 256 * (x - coarse)


class RoundingResidualFixed(nn.Module):
    def forward(self, x):
        bits = x.view(torch.int32)
        bits = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
        return 256 * (x - bits.view(torch.float32))


CASES: list[Case] = [
    case("shallow_copy", KeepsShortcut, KeepsShortcutFixed, FX, FAILED),
    case("distribution_validates", Likelihood, LikelihoodFixed, FX, FAILED),
    case("subclass_in_forward", BoxesActivations, BoxesActivationsFixed, FX, FAILED),
    case("grad_in_forward", Forces, ForcesFixed, FX, FAILED),
    case("view_as_dtype", PackedScale, PackedScaleFixed, ONNX, FAILED),
    case("complex_unsqueeze", ComplexCovariance, ComplexCovarianceFixed, ONNX, FAILED),
    case("int_of_divided_size", HalfRate, HalfRateFixed, ONNX, WRONG),
    case("size_updated_in_place", CountsPrefix, CountsPrefixFixed, SCRIPT, WRONG),
    case("round_of_size", LeadingShare, LeadingShareFixed, SCRIPT, FAILED),
    case("computed_kernel", PerSampleFilter, PerSampleFilterFixed, SCRIPT, FAILED),
    case("mask_and_integer_index", MarksColumn, MarksColumnFixed, SCRIPT, REFUSED),
    case("atan2_at_origin", Heading, HeadingFixed, SCRIPT, WRONG),
    case(
        "fake_kernel_strides",
        CallsKernel,
        CallsKernelFixed,
        INDUCTOR,
        FAILED,  # torch.compile's first call counts as its export.
        sizes=ONE,
    ),
    case(
        "undeclared_mutation",
        ClipsInPlace,
        ClipsInPlaceFixed,
        INDUCTOR,
        WRONG,
        sizes=ONE,
    ),
    case(
        "cast_round_trip",
        RoundingResidual,
        RoundingResidualFixed,
        INDUCTOR,
        WRONG,
        sizes=ONE,
    ),
]
