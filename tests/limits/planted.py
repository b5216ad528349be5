"""Modules that hold only at some sizes, and a check of a limit in plain torch."""

import io
import warnings

import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn


class Threshold(nn.Module):
    def __init__(self, most=64):
        super().__init__()
        self.most = most

    def forward(self, x):
        return x.sin() if x.shape[1] > self.most else x.cos()  # <- fault


class Padding(nn.Module):
    def __init__(self, multiple=4):
        super().__init__()
        self.multiple = multiple

    def forward(self, x):
        if extra := x.shape[1] % self.multiple:  # <- fault
            x = F.pad(x.transpose(1, -1), (0, self.multiple - extra)).transpose(1, -1)
        return x - x.mean(1, keepdim=True)


class Special(nn.Module):
    def __init__(self, size, axis=1):
        super().__init__()
        self.size, self.axis = size, axis

    def forward(self, x):
        return x.sin() if x.shape[self.axis] == self.size else x.cos()  # <- fault


class CausalIfSquare(nn.Module):
    def forward(self, q, k):
        scores = q @ k.transpose(1, 2)
        return scores.tril() if q.shape[1] == k.shape[1] else scores  # <- fault


def after_tanh(*modules):
    return nn.Sequential(nn.Tanh(), *modules).eval()


def sets(*sizes):
    return [torch.randn(size) for size in sizes or ((2, 8), (3, 16))]


def plain_program(model, args, exporter):
    """An export with axes 0 and 1 of each input dynamic, made with no fxwidgets."""
    shapes = tuple(dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for _ in args)
    if exporter == "fx":
        return torch.export.export(model, args, dynamic_shapes=shapes).module()
    if exporter == "onnx":
        program = torch.onnx.export(model, args, dynamic_shapes=shapes, verbose=False)
        return lambda *given: program(*given)[0]
    file, names = io.BytesIO(), [f"in{i}" for i in range(len(args))]
    axes = {name: {0: "batch", 1: f"{name}_seq"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, args, file, dynamo=False, input_names=names, dynamic_axes=axes
        )
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda *given: torch.from_numpy(
        session.run(None, {n: t.numpy() for n, t in zip(names, given, strict=True)})[0]
    )


def effect_of(model, program, args):
    """What a program does on inputs that the model runs."""
    expected = model(*args).detach()
    try:
        actual = program(*args)
    except Exception:
        return "refused"
    is_same = actual.shape == expected.shape and torch.allclose(
        actual, expected, atol=1e-4
    )
    return "agrees" if is_same else "wrong"
