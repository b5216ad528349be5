"""Operators written with others that ONNX has. A diff or a script has a copy of each.

Each takes what it replaces, and then the arguments of that.
"""

import math
from typing import Any

import torch


def _in_dtype(
    lacking: Any, working: Any, function: Any, *args: Any, **kwargs: Any
) -> Any:
    """Call `function` with each tensor of dtype `lacking` cast, and cast back after."""

    def cast(value: Any, old: Any, new: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return type(value)([cast(each, old, new) for each in value])
        return value.to(new) if torch.is_tensor(value) and value.dtype == old else value

    given = [*args, *kwargs.values()]
    given += [
        part for each in given if isinstance(each, (tuple, list)) for part in each
    ]
    if not any(torch.is_tensor(each) and each.dtype == lacking for each in given):
        return function(*args, **kwargs)
    kept = 1 if function is torch.where else 0  # Its condition stays boolean.
    args = args[:kept] + cast(args[kept:], lacking, working)
    kwargs = {name: cast(value, lacking, working) for name, value in kwargs.items()}
    return cast(function(*args, **kwargs), working, lacking)


def _layer_in_dtype(layer: Any, dtype: Any, input: Any) -> Any:
    """Call a layer with its weights and its input cast, and cast the result back."""
    tensors = {**dict(layer.named_parameters()), **dict(layer.named_buffers())}
    cast = {k: t.to(dtype) for k, t in tensors.items() if t.dtype == input.dtype}
    return torch.func.functional_call(layer, cast, input.to(dtype)).to(input.dtype)


def _of_booleans(function: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """`any` or `all`, of a tensor that ONNX needs to be boolean."""
    return function(input != 0, *args, **kwargs)


def _promoted(function: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    """Join tensors after casting them to the dtype that torch would promote them to."""
    dtype = tensors[0].dtype
    for each in tensors:
        dtype = torch.promote_types(dtype, each.dtype)
    return function([each.to(dtype) for each in tensors], *args, **kwargs)


def _cumulative(function: Any, input: Any, dim: int) -> Any:
    """`torch.cummax` or `torch.cummin`, as a reduction over each prefix."""
    last = input.transpose(dim, -1)
    at = torch.arange(last.shape[-1], device=input.device)
    is_before = at <= at[:, None]
    prefixes = torch.where(is_before, last[..., None, :], last[..., None, :1])
    is_max = function.__name__ == "cummax"
    values = prefixes.amax(-1) if is_max else prefixes.amin(-1)
    is_reached = (last == values) | (last != last)
    indices = torch.where(is_before & is_reached[..., None, :], at, 0).amax(-1)
    result = torch.return_types.cummax if is_max else torch.return_types.cummin
    return result((values.transpose(dim, -1), indices.transpose(dim, -1)))


def _scatter_mean(
    function: Any,
    input: Any,
    dim: int,
    index: Any,
    src: Any,
    reduce: str,
    include_self: bool = True,
) -> Any:
    """`scatter_reduce`, with a mean as a sum over a count."""
    if reduce != "mean":
        return function(input, dim, index, src, reduce, include_self=include_self)
    total = torch.zeros_like(input).scatter_add(dim, index, src)
    count = torch.zeros_like(input).scatter_add(dim, index, torch.ones_like(src))
    if include_self:
        total, count = total + input, count + 1
    mode = None if input.is_floating_point() else "floor"
    mean = torch.div(total, count.clamp(min=1), rounding_mode=mode)
    return torch.where(count > 0, mean, input)


def _with_masked_rows(
    function: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Attention that gives zeros, as torch does, where the mask hides every key."""
    result = function(query, key, value, attn_mask, *args, **kwargs)
    if attn_mask is None:
        return result
    is_visible = attn_mask if attn_mask.dtype == torch.bool else attn_mask > -math.inf
    return torch.where(is_visible.any(-1, keepdim=True), result, 0)


def _with_divisor(
    function: Any,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    """Average pooling with `divisor_override`, from windows that are all whole."""
    if divisor_override is None:
        return function(
            input, kernel_size, stride, padding, ceil_mode, count_include_pad
        )
    rank = int(function.__name__[-2])
    kernel, stride, padding = (
        [each] * rank if isinstance(each, int) else [*each] * (rank // len(each))
        for each in (kernel_size, stride or kernel_size, padding)
    )
    if ceil_mode:  # As far as a last window can overhang: none starts in the padding.
        over = [min(stride[i] - 1, kernel[i] - padding[i] - 1) for i in range(rank)]
        input = torch.nn.functional.pad(input, [n for i in over[::-1] for n in (0, i)])
    return function(input, kernel, stride, padding) * (
        math.prod(kernel) / divisor_override
    )


def _adaptive(
    function: Any, input: Any, output_size: Any, return_indices: bool = False
) -> Any:
    """Adaptive pooling by a mask for each axis, which holds for every size."""
    if return_indices:
        return function(input, output_size, return_indices)
    name = function.__name__.removesuffix("_with_indices")
    rank = int(name[-2])
    bins = [output_size] * rank if isinstance(output_size, int) else output_size
    for axis, count in enumerate(bins, -rank):
        if count is not None:
            last = input.transpose(axis, -1)
            size = input.shape[axis]
            at = torch.arange(size, device=input.device)
            own = torch.arange(count, device=input.device)[:, None]
            inside = ((at + 1) * count > own * size) & (at * count < (own + 1) * size)
            if "max" in name:
                last = torch.where(inside, last[..., None, :], -math.inf).amax(-1)
            else:
                weights = inside.to(input.dtype)
                last = last @ (weights / weights.sum(1, keepdim=True)).T
            input = last.transpose(axis, -1)
    return input


def _by_batch_statistics(
    function: Any,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """`batch_norm`, written out for a layer that keeps no running statistics."""
    if running_mean is not None:
        return function(
            input, running_mean, running_var, weight, bias, training, momentum, eps
        )
    axes, shape = [0, *range(2, input.dim())], [-1] + [1] * (input.dim() - 2)
    centred = input - input.mean(axes, keepdim=True)
    result = centred / ((centred * centred).mean(axes, keepdim=True) + eps).sqrt()
    result = result if weight is None else result * weight.view(shape)
    return result if bias is None else result + bias.view(shape)
