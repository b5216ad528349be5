"""The faulty modules in the screenshots."""

import torch
import torch.nn.functional as F


class PeakLimiter(torch.nn.Module):
    def forward(self, x):
        peak = x.abs().max()
        if peak > 1.0:
            x = x / peak
        return x


class NeighbourSum(torch.nn.Module):
    def forward(self, x):
        plane = x.unsqueeze(1)
        total = F.avg_pool2d(plane, 3, 1, 1, divisor_override=1)
        return total.squeeze(1).tanh()


class PadsToFour(torch.nn.Module):
    def forward(self, x):
        padded = x
        if x.shape[1] % 4:
            padded = F.pad(x, (0, 0, 0, 4 - x.shape[1] % 4))
        return x - padded.mean(1, keepdim=True)


class LoudChannel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(16))
        self.mix = torch.nn.Linear(16, 16)
        with torch.no_grad():
            self.mix.weight.copy_(torch.arange(256.0).sin().view(16, 16) / 3)
            self.mix.bias.zero_()
            self.gain[3] = 300
            self.mix.weight[:, 3] /= 300

    def forward(self, x):
        return self.mix(x * self.gain)
