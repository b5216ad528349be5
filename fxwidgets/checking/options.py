"""The options of a run."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fxwidgets.checking.patches import Patch
from fxwidgets.quantization.recipe import Recipe
from fxwidgets.values.comparing import Tolerance

DEFAULT_MIN_SQNR = 20.0


@dataclass(frozen=True, kw_only=True)
class Options:
    """See ``explore`` for what each one means."""

    exporter: str | Callable[..., Any] = "fx"
    exporter_kwargs: Mapping[str, Any] = field(default_factory=dict)
    artifact: str | os.PathLike[str] | None = None
    dynamic_shapes: Any = "infer"
    passes: Sequence[Any] = ()
    quantizer: Any = None
    reference: Any = None
    min_sqnr: float | None = None
    decompose: bool = True
    atol: float | None = None
    rtol: float | None = None
    check: bool = True
    probe: bool = True
    patches: Sequence[Patch] = ()
    flops: bool = False
    verbosity: int = logging.INFO
    memory_budget: int = 1 << 30
    progress: bool = True
    isolate: bool = False
    timeout: float | None = None

    @property
    def tolerance(self) -> Tolerance:
        """For a program against the model. With a reference, it may be either kind."""
        is_asked = (self.quantizer, self.reference, self.min_sqnr) != (None,) * 3
        if is_asked and self.atol is None and self.rtol is None:
            return Tolerance(min_sqnr=self.least_sqnr)
        return Tolerance(self.atol, self.rtol)

    @property
    def least_sqnr(self) -> float:
        return DEFAULT_MIN_SQNR if self.min_sqnr is None else float(self.min_sqnr)

    @property
    def recipe(self) -> Recipe | None:
        """``quantizer``, once the job has checked it."""
        recipe: Recipe | None = self.quantizer
        return recipe

    @property
    def rewrites_graph(self) -> bool:
        """Whether the model is captured first, and the target exports that graph."""
        return bool(self.passes) or self.quantizer is not None

    @property
    def is_isolated(self) -> bool:
        return self.isolate or self.timeout is not None

    @property
    def infers_shapes(self) -> bool:
        return isinstance(self.dynamic_shapes, str)
