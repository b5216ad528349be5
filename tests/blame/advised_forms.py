"""Other ways to write the faults of ``advised``, each of which needs its own advice."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from tests.blame.advised import Advised


class RaisesOnNan(Advised):
    kind, words, exporters = "value-branch", "torch._check", ("fx",)

    def forward(self, x):
        if x.isnan().any():  # <- fault
            raise ValueError("NaN")
        return x.relu()

    def fixed(self, x):
        torch._check((~x.isnan().any()).item())
        return x.relu()


class AssertsClose(Advised):
    kind, words, exporters = "value-branch", "torch.isclose(a, b).all()", ("fx",)

    def forward(self, x):
        assert torch.allclose(x, x.abs() * x.sign())  # <- fault
        return x.relu()

    def fixed(self, x):
        torch._check(torch.isclose(x, x.abs() * x.sign()).all().item())
        return x.relu()


class CountsClasses(Advised):
    kind, words, exporters = "value-as-size", "`num_classes`", ("fx",)

    def forward(self, x):
        return F.one_hot((x > 0).long()).float()  # <- fault

    def fixed(self, x):
        return F.one_hot((x > 0).long(), num_classes=2).float()


class Logs(Advised):
    kind, words, exporters = "escape", "is_exporting()", ("fx",)

    def forward(self, x):
        print(f"mean {x.mean():.3f}")  # <- fault
        return x.relu()

    def fixed(self, x):
        if not torch.compiler.is_exporting():
            print(f"mean {x.mean():.3f}")
        return x.relu()


class ConvertsALayer(Advised):
    kind, words, exporters = "python-state", "Convert it before exporting", ("fx",)

    def __init__(self):
        super().__init__()
        self.act = torch.nn.PReLU()

    def forward(self, x):
        self.act = self.act.to(x.dtype)  # <- fault
        return self.act(x)

    def fixed(self, x):
        if not torch.compiler.is_exporting():
            self.act = self.act.to(x.dtype)
        return self.act(x)


class TakesLog(Advised):
    kind, words, exporters = "specialised", "Take it of a tensor", ("fx",)

    def forward(self, x):
        return x * math.log(x.shape[1])  # <- fault

    def fixed(self, x):
        return x * torch.full((), x.shape[1]).log()


class TakesNumpyRoot(Advised):
    kind, words, exporters = "specialised", "`np.sqrt` with plain", ("fx",)

    def forward(self, x):
        return x / np.sqrt(x.shape[1])  # <- fault

    def fixed(self, x):
        return x / x.shape[1] ** 0.5


class RepeatsInList(Advised):
    kind, words, exporters = "specialised", "`expand`", ("fx", "torch_script")

    def forward(self, x):
        mean = x.mean(1)
        return torch.stack([mean] * x.shape[1], 1)  # <- fault

    def fixed(self, x):
        return x.mean(1, keepdim=True).expand(-1, x.shape[1], -1)


class LoopsOverRows(Advised):
    kind, words, exporters = "specialised", "steps at once", ("fx", "torch_script")

    def forward(self, x):
        return torch.stack([row.softmax(0) for row in x])  # <- fault

    def fixed(self, x):
        return x.softmax(1)


class TakesSmaller(Advised):
    kind, words, exporters = "size-branch", "size as a tensor", ("torch_script",)

    def forward(self, x):
        count = min(6, x.size(1))  # <- fault
        return x / count

    def fixed(self, x):
        length = torch.ones(x.shape[1]).sum()
        return torch.where(length > 6, x / 6, x / length)


class RebuildsTensor(Advised):
    kind, words, exporters = "traced-constant", "the tensor itself", ("torch_script",)

    def forward(self, x):
        return x + torch.tensor(x.mean((0, 1)).tolist())  # <- fault

    def fixed(self, x):
        return x + x.mean((0, 1))
