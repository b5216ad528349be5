"""A toy speech model, with a slot in each block for a module of your own."""

import torch
from torch import Tensor, nn

FEATURES = 10
WIDTH = 16
LABELS = 5


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.act = nn.SiLU()
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down(self.act(self.up(x)))
        return y


class Block(nn.Module):
    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.mixer = mixer
        self.feed_forward = FeedForward()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mixer(self.norm(x))
        y: Tensor = x + self.feed_forward(x)
        return y


class SpeechNet(nn.Module):
    """Gives each frame of a clip a score for each label."""

    def __init__(self, mixers: list[nn.Module]) -> None:
        super().__init__()
        self.embed = nn.Linear(FEATURES, WIDTH)
        self.blocks = nn.Sequential(*map(Block, mixers))
        self.head = nn.Linear(WIDTH, LABELS)

    def forward(self, frames: Tensor) -> Tensor:
        scores: Tensor = self.head(self.blocks(self.embed(frames)))
        return scores


def speech_net(*mixers: nn.Module | None) -> nn.Module:
    """A model in eval mode with a block for each mixer, and the same weights each time.

    Args:
        mixers: Each takes and returns ``[batch, frames, WIDTH]``. ``None`` stands for
            a linear layer.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        filled = [nn.Linear(WIDTH, WIDTH) if m is None else m for m in mixers]
        return SpeechNet(filled).eval()


def clips(*sizes: tuple[int, int]) -> list[Tensor]:
    """An input set for each (batch, frames); by default a short and a long one."""
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(*size, FEATURES, generator=generator)
        for size in sizes or ((2, 12), (3, 40))
    ]
