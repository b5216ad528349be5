"""The options that decide what a run can find."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What ``compare_reports`` must know of a run's options. Values are short text.

    Attributes:
        exporter_kwargs: Those that can change which faults an export has.
        dynamic_shapes: The specification, if the user gave one.
        probe: Whether sizes other than the inputs' were to be tried.
        quantizer: ``int8``, or the name of the user's, if the graph was quantised.
        reference: The name of the model that results were compared with, if another.
    """

    exporter_kwargs: Mapping[str, str] = field(default_factory=dict)
    dynamic_shapes: str | None = None
    probe: bool = True
    quantizer: str | None = None
    reference: str | None = None
