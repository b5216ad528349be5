"""What the C++ source in an AOTInductor package says of the model's inputs.

Nothing else in a package has their types, and reading this runs none of its code.
"""

import math
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import torch

from fxwidgets.compat.dims import DeclaredDim

_WRAPPER = re.compile(r"data/aotinductor/model/[^/]*wrapper\.cpp$")
_CHECK = re.compile(r"void check_input_\d+\(.*?^}", re.DOTALL | re.MULTILINE)
_DTYPE = re.compile(r"_expected_dtype = aoti_torch_dtype_(\w+)\(")
_FIXED = re.compile(r"if \((\d+) != \w+_(size|stride)\[(\d+)\]\)")
_BOUND = re.compile(r"if \(\w+_size\[(\d+)\] ([<>]) (\d+)\)")


@dataclass(frozen=True)
class PackageInput:
    """A tensor that a package takes.

    Attributes:
        dim_order: Its axes, from the largest stride to the smallest.
    """

    dtype: torch.dtype
    shape: tuple[int | DeclaredDim, ...]
    dim_order: tuple[int, ...]


class PackageSource:
    """The source of the model that ``aoti_load_package`` would load.

    Attributes:
        in_spec, out_spec: The serialised pytree of its arguments, and of its result.

    Raises:
        LookupError: If the package has no such source.
    """

    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            names = [*filter(_WRAPPER.search, archive.namelist())]
            text = archive.read(names[0]).decode(errors="replace") if names else ""
        specs = dict(re.findall(r'\b(in|out)_spec_ = R"\((.*)\)";', text))
        if len(specs) < 2:
            raise LookupError("it has no source for a model named 'model'")
        self.in_spec, self.out_spec = specs["in"], specs["out"]
        self.inputs = [*map(_input, filter(_DTYPE.search, _CHECK.findall(text)))]


def _input(check: str) -> PackageInput:
    """From the function that checks an input under AOTI_RUNTIME_CHECK_INPUTS."""
    fixed = {(what, int(axis)): int(n) for n, what, axis in _FIXED.findall(check)}
    bounds = {(sign, int(axis)): int(n) for axis, sign, n in _BOUND.findall(check)}
    axes = range(max((axis + 1 for _, axis in (*fixed, *bounds)), default=0))

    def size(axis: int) -> int | DeclaredDim:
        low, high = bounds.get(("<", axis), 0), bounds.get((">", axis), math.inf)
        dynamic = DeclaredDim(low=low if low > 2 else 0, high=high)
        return fixed.get(("size", axis), dynamic)

    order = sorted(axes, key=lambda axis: -fixed.get(("stride", axis), math.inf))
    dtype = getattr(torch, _DTYPE.findall(check)[0])
    return PackageInput(dtype, (*map(size, axes),), (*order,))
