"""The faulty models in the screenshots."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH = 64


class PeakLimiter(nn.Module):
    def forward(self, x):
        peak = x.abs().max()
        if peak > 1.0:
            x = x / peak
        return x


class NeighbourSum(nn.Module):
    def forward(self, x):
        plane = x.unsqueeze(1)
        total = F.avg_pool2d(plane, 3, 1, 1, divisor_override=1)
        return total.squeeze(1).tanh()


class Block(nn.Module):
    def __init__(self, mixer=None):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.mixer = mixer or nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.mixer(self.norm(x))


class SpeechNet(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.embed = nn.Linear(80, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(mixer), *(Block() for _ in range(4)))
        self.head = nn.Linear(WIDTH, 32)

    def forward(self, frames):
        return self.head(self.blocks(self.embed(frames)))


def limited():
    torch.manual_seed(0)
    return SpeechNet(PeakLimiter()).eval()


def pooled():
    torch.manual_seed(0)
    return SpeechNet(NeighbourSum()).eval()


def clips():
    return [torch.randn(2, 50, 80), torch.randn(3, 120, 80)]
