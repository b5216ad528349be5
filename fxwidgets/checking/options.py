"""The options of a run."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fxwidgets.checking.patches import Patch
from fxwidgets.values.comparing import Tolerance


@dataclass(frozen=True, kw_only=True)
class Options:
    """See ``explore`` for what each one means."""

    exporter: str | Callable[..., Any] = "fx"
    exporter_kwargs: Mapping[str, Any] = field(default_factory=dict)
    artifact: str | os.PathLike[str] | None = None
    dynamic_shapes: Any = "infer"
    passes: Sequence[Any] = ()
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
        return Tolerance(self.atol, self.rtol)

    @property
    def is_isolated(self) -> bool:
        return self.isolate or self.timeout is not None

    @property
    def infers_shapes(self) -> bool:
        return isinstance(self.dynamic_shapes, str)
