"""Reading a saved ``ExportedProgram``."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from fxwidgets.compat.dims import DeclaredDim


def load_program(path: Path) -> ExportedProgram:
    """As ``torch.export.load``, which would only log the cause of a failure."""
    with zipfile.ZipFile(path) as archive:
        is_old = "version" in archive.namelist()
    with path.open("rb") as file:  # Torch refuses a path with another suffix.
        if is_old:
            return torch.export.load(file)
        programs = load_pt2(file).exported_programs
    if len(programs) != 1 and "model" not in programs:
        raise ValueError(f"It holds the programs {[*programs]}, and none is 'model'.")
    return programs.get("model") or next(iter(programs.values()))


def declared_axis(size: Any, ranges: Mapping[Any, Any]) -> int | DeclaredDim:
    """A size of a program's input, given its ``range_constraints``."""
    expression = sympy.sympify(size if isinstance(size, int) else size.node.expr)
    if expression.is_number:
        return int(expression)
    root, *others = expression.free_symbols
    offset, term = expression.as_coeff_Add()
    scale = term / root
    if others or not scale.is_Integer:
        return DeclaredDim(str(expression))
    if (bounds := ranges.get(root)) is None:
        return DeclaredDim(str(root), int(scale), int(offset))
    low = int(bounds.lower) if bounds.lower > 2 else 0  # Torch lets 0 and 1 through.
    high = int(bounds.upper) if bounds.upper.is_Integer else math.inf
    return DeclaredDim(str(root), int(scale), int(offset), low, high)
