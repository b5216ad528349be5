"""The ``exporter_kwargs``, by the call that takes each."""

from collections.abc import Collection, Mapping
from typing import TypeVar

T = TypeVar("T")

CAPTURE = ("strict",)
"""Of ``torch.export.export``."""

EDGE = (
    *("partitioner", "transform_passes", "compile_config"),
    *("constant_methods", "generate_etrecord"),
)
"""Of ``to_edge_transform_and_lower``."""

PROGRAM = ("config",)
"""Of ``to_executorch``."""


def chosen(options: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: value for name, value in options.items() if name in names}
