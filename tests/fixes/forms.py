"""Ways in which people write each fault. Every module takes a (batch, length, 8)."""

import copy
import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

FX, ONNX, SCRIPT = "fx", "onnx_dynamo", "torch_script"
REPAIRED, DECLINED = [], []


def repaired(*exporters):
    def register(cls):
        REPAIRED.extend((cls.__name__, each) for each in exporters or [FX])
        return cls

    return register


def declined(reason, exporter=FX):
    def register(cls):
        DECLINED.append((cls.__name__, exporter, reason))
        return cls

    return register


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(8, 8) for _ in range(3))
        self.stack = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
        self.flag = True


# Branches


@repaired(FX, SCRIPT)
class Chain(Layers):
    def forward(self, x):
        level = x.abs().mean()
        if level > 2:
            # Loud.
            y = x / level
        elif level > 0.5:
            y = x.tanh()  # The usual case.
        else:
            y = 2 * x
        return y + 1


@repaired(FX, ONNX)
class SeveralVariables(Layers):
    def forward(self, x):
        gain, y = x.std(), x.cos()
        if x.mean() > 0:
            x, y = self.a(y), self.b(x)
            gain = gain * x.mean()
        else:
            extra = x.sin()
            y = y + extra
        return gain * x + y


@repaired(FX, SCRIPT)
class EarlyReturns(Layers):
    def forward(self, x):
        if x.abs().max() < 0.5:
            return x
        x = x.tanh() * 3
        if x.mean() > 0:
            if self.flag:
                return x * 2
            x = x + 1
        return x - 1


@repaired()
class ReturnsInsideStaticIf(Layers):
    def forward(self, x):
        if self.flag:
            y = x * 2
            if y.mean() > 0:
                return y
            x = y.cos()
        return x + 1


@repaired()
class ReturnsTuples(Layers):
    def split(self, x):
        if x.mean() > 0:
            return x.relu(), None, {"gate": x.sigmoid()}
        return x.tanh(), None, {"gate": x.cos()}

    def forward(self, x):
        y, _, more = self.split(x)
        return y * more["gate"]


@repaired(FX, SCRIPT)
class Ternaries(Layers):
    def forward(self, x):
        return x * (2.0 if x.mean() > 0 else 0.5 if x.std() > 2 else -1.0)


@repaired(FX, ONNX)
class Logic(Layers):
    def forward(self, x, mask=None):
        if (x.mean() > 0 and not x.std() > 3) or x.min() > 0:
            x = x.sin()
        if mask is None or mask.any():
            x = x + 1
        return x


@repaired()
class LogicAsAValue(Layers):
    def forward(self, x):
        is_odd = x.mean() > 0 and x.max() > 1
        return x * is_odd


@repaired()
class ChainedComparison(Layers):
    def forward(self, x):
        if 0.5 < x.std() < 2:
            x = x.exp()
        return x


@repaired(FX, SCRIPT)
class ThroughItem(Layers):
    def forward(self, x):
        norm = x.norm().item()
        limit = max(math.sqrt(norm), 1e-3)
        if limit > 3.5:
            x = x * (3.5 / limit)
        return x


@repaired()
class AllClose(Layers):
    def forward(self, x):
        return x + 1 if torch.allclose(x, x.relu()) else x


@repaired()
class InPlace(Layers):
    def forward(self, x):
        y = x * 2
        if y.max() > 5:
            y /= y.max()
            y.clamp_(min=-0.5)
            y[:, 0] = 0
        return y


def limit_peak(x, peak=1.0):
    if x.abs().max() > peak:
        return x / x.abs().max()
    return x


@repaired()
class Helper(Layers):
    def forward(self, x):
        return limit_peak(self.a(x)) + limit_peak(x, peak=4)


@repaired()
class PrivateAndSuper(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.__gain = 3

    @torch.no_grad()
    def forward(self, x, *, shift: float = 0.5) -> torch.Tensor:
        """Doc."""
        y = super().forward(x)
        if y.mean() > 0: y = y * self.__gain  # noqa: E701  # fmt: skip
        return y + shift


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@repaired()
class Lambdas(nn.Sequential):
    def __init__(self):
        def layer(k):
            return Apply(lambda t: t * k if t.mean() > 0 else t - k)

        super().__init__(layer(2), layer(3))


@repaired(FX, ONNX)
class SideThatRaises(Layers):
    def forward(self, x):
        square = x.flatten(0, 1).T @ x.flatten(0, 1) * x.mean().sign()
        index = (x.abs().max() * 2).long()
        if index < 8:
            return x + square.index_select(0, index[None])
        return x - 1


@repaired(FX, ONNX, SCRIPT)
class SizeBranches(Layers):
    def forward(self, x):
        batch, length, _ = x.shape
        if length > 6 and batch != 5:
            x = self.a(x)
        elif length % 2:
            x = -x
        return x


@repaired(FX, ONNX, SCRIPT)
class PadsToFour(Layers):
    def forward(self, x):
        if x.shape[1] % 4:
            x = F.pad(x, (0, 0, 0, 4 - x.shape[1] % 4))
        return x.mean(1)


@repaired()
class RaisesOnNan(Layers):
    def forward(self, x):
        if x.isnan().any():
            raise ValueError(f"NaN in {type(self).__name__}")
        return x + 1


@repaired()
class AssertsInABranch(Layers):
    def forward(self, x):
        if x.mean() > 0:
            assert x.max() < 1e3
            x = x.exp()
        return x


@repaired()
class ShortCircuits(Layers):
    def forward(self, x):
        chosen = x[x > 0.4]
        if chosen.numel() > 0 and chosen.max() > 1:
            return x * 2
        return x


@repaired()
class GuardsAnIndex(Layers):
    def forward(self, x):
        at = (x.abs().max() * 2).long()
        return x + (self.a.weight[at] if at < 8 else self.a.bias)


@repaired()
class OrOfNumbers(Layers):
    def forward(self, x):
        return x / ((x > 1).sum() or 1)


@repaired(SCRIPT)
class IntegerMask(Layers):
    def forward(self, x):
        mask = (x > -1).long()
        return x if mask.all() else x * mask


# Loops


@repaired(FX, ONNX)
class Halves(Layers):
    def forward(self, x):
        steps = 0
        while x.abs().max() > 1 and steps < 20:
            x = x / 2
            steps += 1
        return x + steps


@repaired()
class Converges(Layers):
    def forward(self, x):
        for step in range(30):
            new = x * 0.5 + 0.01 * step
            if (new - x).abs().max() < 0.1:
                break
            x = new
        return x


@repaired()
class DoWhile(Layers):
    def forward(self, x):
        while True:
            x = x * 0.5
            if x.norm() < 1:
                return x
        return x


@repaired(FX, SCRIPT)
class ExitsEarly(Layers):
    def forward(self, x):
        for layer in self.stack:
            x = layer(x)
            logits = self.c(x)
            if logits.abs().max() > 1.5:
                break
        return logits


@repaired()
class SkipsLayers(Layers):
    def forward(self, x):
        for layer in self.stack:
            if x.mean() < 0:
                continue
            x = x + layer(x)
        return x


@repaired(FX, ONNX)
class Recurrence(Layers):
    def forward(self, x):
        state = x.new_zeros(x.shape[0], 8)
        states = []
        for t in range(x.shape[1]):
            state = (self.a(state) + x[:, t]).tanh()
            states.append(state)
        return torch.stack(states, dim=1)


@repaired()
class FillsATensor(Layers):
    def forward(self, x):
        out, total = torch.zeros_like(x), x[:, 0] * 0
        for t in range(x.size(1)):
            total = 0.5 * total + x[:, t]
            out[:, t] = total
        return out


@repaired()
class OverRows(Layers):
    def forward(self, x):
        total = x.new_zeros(x.shape[0], 8)
        for frame in x.unbind(1):
            total = total.tanh() + frame
        return total


@repaired(FX, ONNX, SCRIPT)
class PicksALayer(Layers):
    def forward(self, x):
        choice = x.mean((0, 1))[:3].argmax().item()
        return self.stack[choice](x) * [1.0, 2.0, 3.0][choice]


@repaired()
class LoopThatItsBranchGuards(Layers):
    def forward(self, x):
        step = x.mean()
        if step > 0.01:
            while x.max() < 4:
                x = x + step
        return x


# Sizes


@repaired(FX, ONNX, SCRIPT)
class SizeArithmetic(Layers):
    def forward(self, x):
        count = int(np.prod(x.shape[:2]))
        half = math.ceil(len(x) / 2)
        return x / math.sqrt(x.shape[1]) * half + float(count) / math.log(
            x.shape[1] + 1
        )


@repaired()
class MemoisedByHand(Layers):
    def __init__(self):
        super().__init__()
        self.ramps = {}

    def forward(self, x):
        length = x.shape[1]
        if length not in self.ramps:
            self.ramps[length] = torch.arange(length)[:, None] / length
        return x + self.ramps[length]


@repaired()
class MemoisedMethod(Layers):
    @functools.cache  # noqa: B019
    def ramp(self, length):
        return torch.arange(length)[:, None] * 0.1

    def forward(self, x):
        return x + self.ramp(x.shape[1])


@repaired()
class Copies(Layers):
    def forward(self, x):
        return copy.copy(x) @ self.a.weight.data


@repaired()
class ConvertsALayer(Layers):
    def forward(self, x):
        self.a = self.a.to(x.dtype)
        return self.a(x)


@repaired()
class DividesWithTorch(Layers):
    def forward(self, x):
        pairs = torch.div(x.size(1), 2, rounding_mode="trunc")
        return x * 2 if pairs > 2 else x


@repaired(SCRIPT)
class SizesOnTwoLines(Layers):
    def forward(self, x):
        batch = len(x)
        length = int(x.shape[1])
        return x.reshape(batch * length, -1) * math.log(x.shape[1], 4)


# Registrations


@dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor | None = None


@repaired(FX, ONNX)
class ReturnsADataclass(Layers):
    def forward(self, x):
        return Pair(x.sin())


class Box:
    def __init__(self, content):
        self.content = content


@repaired()
class ReturnsAnObject(Layers):
    def forward(self, x):
        return Box(x.sin())


@repaired(SCRIPT)
class PlainDict(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = {}
        for name in "ab":
            self.heads[name] = nn.Linear(8, 8)

    def forward(self, x):
        return self.heads["a"](x) * self.heads["b"](x)


@repaired(SCRIPT)
class Checkpoints(Layers):
    def forward(self, x):
        return checkpoint(self.a, x, use_reentrant=True)


# Operators


@repaired(ONNX, SCRIPT)
class RunningMinimum(Layers):
    def forward(self, x):
        values, indices = (2 * x).round().cummin(1)
        return values + indices


@repaired(ONNX)
class MeansInPlace(Layers):
    def forward(self, x):
        group = (torch.arange(8) // 3).expand_as(x)
        return x.cos().scatter_reduce_(2, group, x, reduce="mean", include_self=False)


@repaired(ONNX)
class StockPool(Layers):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=2)

    def forward(self, x):
        return self.pool(x[:, None])


@repaired(ONNX)
class DoubleConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(8, 8, 3, padding=1, dtype=torch.float64)

    def forward(self, x):
        return self.conv(x.double().transpose(1, 2)).float()


@repaired(ONNX)
class ChoosesBetweenMasks(Layers):
    def forward(self, x):
        keep = x > 0
        if x.mean() > 0:
            keep = x > 1
        return x * keep


@repaired(ONNX, SCRIPT)
class InvertsAWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        shifted = self.weight + 8 * torch.eye(8)
        return x @ torch.linalg.inv(shifted)


@repaired(SCRIPT)
class NeedsDecomposing(Layers):
    def forward(self, x):
        return torch.fliplr(F.softplus(x))


# What must be left alone


@declined("changes Python state")
class Counts(Layers):
    def forward(self, x):
        if x.mean() > 0:
            self.hits = getattr(self, "hits", 0) + 1
        return x


@declined("side effect")
class Prints(Layers):
    def forward(self, x):
        if x.mean() > 0:
            print("positive")
            x = -x
        return x


LOG = []


def noted(x):
    LOG.append(1)
    return x * 2


@declined("Python state `LOG`")
class EffectInAHelper(Layers):
    def forward(self, x):
        if x.mean() > 100:
            x = noted(x)
        return x


@declined("random numbers")
class Draws(Layers):
    def forward(self, x):
        return x + torch.randn_like(x) if x.mean() > 0 else x


@declined("other code holds too")
class WritesToItsInput(Layers):
    def forward(self, x):
        if x.mean() > 0:
            x += 1
        return x


@declined("from outside it")
class UpdatesABuffer(Layers):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        if x.mean() > 0:
            x = x + self.seen.add_(1)
        return x


@declined("inside a `try`")
class Catches(Layers):
    def forward(self, x):
        try:
            if x.mean() > 0:
                x = x + 1
        except KeyError:
            return x
        return x


@declined("so it is state")
class RemembersAnInput(Layers):
    def __init__(self):
        super().__init__()
        self.first = {}

    def forward(self, x):
        if x.shape[1] not in self.first:
            self.first[x.shape[1]] = x.mean(0)
        return x - self.first[x.shape[1]]


@declined("cannot record a loop", SCRIPT)
class TracedWhile(Layers):
    def forward(self, x):
        while x.abs().sum() > 40:
            x = x / 2
        return x
