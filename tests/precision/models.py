"""Small models to quantise, and plain torchao as the independent measure."""

from itertools import pairwise

import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.quantization.utils import compute_error


def mlp(depth=4, outliers=(), channel=0):
    """Linear layers at 0, 2, 4... Each of ``outliers`` gives the next a huge input.

    The next ignores that input, so in float the model is as tame as any.
    """
    torch.manual_seed(0)
    widths = [16, *[32] * (depth - 1), 4]
    layers = [m for a, b in pairwise(widths) for m in (nn.Linear(a, b), nn.ReLU())]
    model = nn.Sequential(*layers[:-1]).requires_grad_(False).eval()
    for linear in model[::2]:
        nn.init.kaiming_normal_(linear.weight)
    for index in outliers:
        model[index].bias[channel], model[index + 2].weight[:, channel] = 1000, 0
    return model


def rows(count=64, seed=0):
    return torch.randn(count, 16, generator=torch.Generator().manual_seed(seed))


def x86_quantizer(*in_float, **config):
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(**config))
    for path in in_float:
        quantizer.set_module_name_qconfig(path, None)
    return quantizer


def xnnpack_quantizer():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    return xnnpack.XNNPACKQuantizer().set_global(config)


@torch.no_grad()
def converted(model, x, quantizer):
    graph = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    graph(x)
    return convert_pt2e(graph)


@torch.no_grad()
def plain_sqnr(model, x, quantizer):
    return float(compute_error(model(x), converted(model, x, quantizer)(x)))
