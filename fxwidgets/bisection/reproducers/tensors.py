"""The failing values of a script: inline when small, else in a file beside it."""

import io
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fxwidgets.bisection.reproducers.graph_text import attribute_name, literal
from fxwidgets.values.nested import has_data, size_in_bytes, tensors_in

MAX_INLINE_ELEMENTS = 2_048
MAX_INLINE_WHEN_IRRELEVANT = 32
MAX_FILE_BYTES = 1 << 26


@dataclass(frozen=True)
class WrittenValues:
    """Source that binds ``values``, and the file that it reads, if any."""

    source: str
    imports: tuple[str, ...] = ()
    file: bytes | None = None


def written_values(
    values: dict[str, Any], file_name: str, *, matter: bool
) -> WrittenValues:
    """Source for a dictionary of values.

    Args:
        matter: Whether the fault may depend on the numbers, and not only on types.
    """
    tensors = tensors_in(values)
    modules = any(isinstance(value, torch.nn.Module) for value in values.values())
    if not modules:
        if not matter or not all(map(has_data, tensors)):
            return WrittenValues(_dictionary(values, MAX_INLINE_WHEN_IRRELEVANT))
        if sum(tensor.numel() for tensor in tensors) <= MAX_INLINE_ELEMENTS:
            return WrittenValues(_dictionary(values, MAX_INLINE_ELEMENTS))
    similar = _dictionary(values, MAX_INLINE_WHEN_IRRELEVANT)
    if size_in_bytes(values) > MAX_FILE_BYTES:
        comment = "# The failing values are too large to keep. These are like them."
        return WrittenValues(f"{comment}\n{similar}")
    saved = io.BytesIO()
    torch.save(values, saved)
    options = ", weights_only=False" if modules else ""
    source = (
        f"# Culprit.save_reproducer() writes the failing values beside this script.\n"
        f'saved = Path(globals().get("__file__", "script")).with_name({file_name!r})\n'
        f"if saved.exists():\n"
        f"    values = torch.load(saved{options})\n"
        f"else:\n"
        f'    print(f"{{saved}} is missing, so the values are only similar.")\n'
        f"{textwrap.indent(similar, '    ')}"
    )
    return WrittenValues(source, ("from pathlib import Path",), saved.getvalue())


def _dictionary(values: dict[str, Any], most: int) -> str:
    entries = [f"{name!r}: {_value(value, most)}," for name, value in values.items()]
    wrapped = [
        textwrap.fill(
            entry,
            88,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_long_words=False,
            break_on_hyphens=False,
        )
        if entry.count("'") == 2  # Wrapping would break a string that has spaces.
        else f"    {entry}"
        for entry in entries
    ]
    seed = ["torch.manual_seed(0)"] if any("torch.rand" in e for e in entries) else []
    return "\n".join([*seed, "values = {", *wrapped, "}"])


def _value(value: Any, most: int) -> str:
    if isinstance(value, torch.nn.Module):
        name = attribute_name(type(value).__name__)
        stock = getattr(torch.nn, name, None) is type(value) and "\n" not in repr(value)
        bare = repr(value).replace("\n", " ")
        return f"torch.nn.{bare}.train({value.training})" if stock else "None"
    if isinstance(value, list | tuple) and tensors_in(value):
        return f"[{', '.join(_value(item, most) for item in value)}]"
    if isinstance(value, dict):
        items = (f"{literal(k)}: {_value(v, most)}" for k, v in value.items())
        return f"{{{', '.join(items)}}}"
    if not isinstance(value, torch.Tensor):
        return literal(value)
    exact = has_data(value) and 0 < value.numel() <= most
    text = _exactly(value) if exact else _similar(value)
    stays = value.device.type in ("cpu", "meta")
    return text if stays else f'{text}.to("{value.device}")'


def _exactly(tensor: torch.Tensor) -> str:
    numbers = tensor.flatten().tolist()
    if tensor.dtype == torch.float32:  # The shortest digits that give the same float32.
        numbers = [float(str(np.float32(number))) for number in numbers]
    shape = list(tensor.shape)
    if len(numbers) > 1 and len({repr(number) for number in numbers}) == 1:
        return f"torch.full({shape}, {literal(numbers[0])}, dtype={tensor.dtype})"
    order = sorted(range(len(shape)), key=lambda axis: -tensor.stride()[axis])
    text = f"torch.tensor({literal(numbers)}, dtype={tensor.dtype}).reshape({shape})"
    if tensor.is_contiguous() or 0 in tensor.stride() or order == sorted(order):
        return text
    back = [order.index(axis) for axis in range(len(shape))]
    return f"{text}.permute({order}).contiguous().permute({back})"


def _similar(tensor: torch.Tensor) -> str:
    """Random values of the same type and range."""
    shape, dtype = list(tensor.shape), tensor.dtype
    known = has_data(tensor) and tensor.numel() > 0
    if dtype.is_complex:
        return f"torch.randn({shape}, dtype={dtype})"
    if dtype.is_floating_point:
        positive = known and bool((tensor.float() >= 0).all())
        text = f"torch.{'rand' if positive else 'randn'}({shape})"
        return text if dtype == torch.float32 else f"{text}.to({dtype})"
    low, high = (
        (int(tensor.long().min()), int(tensor.long().max())) if known else (0, 0)
    )
    return f"torch.randint({low}, {high + 1}, {shape}).to({dtype})"
