"""What a ``Dim``, a hint such as ``Dim.AUTO``, or a name says about an axis."""

import math
from dataclasses import dataclass
from typing import Any

from torch.export import Dim

from fxwidgets.compat.dynamic_shapes import linear_form


@dataclass(frozen=True)
class DeclaredDim:
    """The axis has size ``scale * root + offset``, with the root within its range.

    Attributes:
        root: The name of the root ``Dim``. Axes with one root change together.
        has_range: Whether the export is meant to hold from ``low`` to ``high``.
        must_vary: Whether it is an error for the export to specialise the axis.
    """

    root: str | None = None
    scale: int = 1
    offset: int = 0
    low: int = 0
    high: float = math.inf
    has_range: bool = False
    must_vary: bool = False


def declared_dim(dim: Any) -> DeclaredDim:
    """Read one entry of a specification; ``None`` stands for an inferred axis."""
    if dim is None:
        return DeclaredDim()
    if isinstance(dim, DeclaredDim):
        return dim
    if isinstance(dim, str):
        return DeclaredDim(dim if dim.isidentifier() else None, must_vary=True)
    root: Any
    root, scale, offset = linear_form(dim)
    low = root.min or 0
    high = root.max if isinstance(root.max, int) else math.inf
    if isinstance(dim, Dim):
        return DeclaredDim(root.__name__, scale, offset, low, high, True, True)
    has_range = (root.min, root.max) != (None, None)
    return DeclaredDim(None, 1, 0, low, high, has_range, dim.type != Dim.AUTO.type)
