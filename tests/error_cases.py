"""Models with such large values that errors far above ``atol`` are only rounding."""

import torch
from torch import nn

from fxwidgets import explore


class Gain(nn.Module):
    """Its values reach 1e6, and cancel to nearly 0 where ``tanh`` is 0.5."""

    def forward(self, x):
        return (x.tanh() - 0.5) * 1e6


class Offset(nn.Module):
    def forward(self, x):
        return x + 2e6


class NeighbourSum(nn.Module):
    """ONNX's translation gives a ninth of it."""

    def forward(self, x):
        return nn.functional.avg_pool2d(x, 3, 1, 1, divisor_override=1)


def loud(*between, **options):
    """The ONNX report of ``Gain``, these modules and ``Offset``."""
    near_zero = torch.tensor(0.5).atanh() + 1e-7 * torch.arange(-32, 32)
    x = torch.cat([near_zero, torch.linspace(-2, 2, 192)]).reshape(1, 16, 16)
    model = nn.Sequential(Gain(), *between, Offset()).eval()
    return explore(model, x, exporter="onnx", progress=False, **options)
