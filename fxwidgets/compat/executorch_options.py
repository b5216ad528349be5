"""The arguments that made a configuration, partitioner or pass of ExecuTorch."""

import inspect
from enum import Enum
from typing import Any

from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

_XNNPACK_FLAGS = ("force_non_static_weights_for_f32_linear", "enable_bf16")


def own_arguments(value: Any) -> dict[str, Any] | None:
    """The keywords that are not defaults; ``None`` if the object does not keep all."""
    given = _arguments(value)
    if given is None:
        return None
    parameters = inspect.signature(type(value)).parameters
    defaults = {name: each.default for name, each in parameters.items()}
    if all(defaults.get(name) is not inspect.Parameter.empty for name in given):
        defaults = _arguments(type(value)()) or {}
    return {k: v for k, v in given.items() if not _is_same(v, defaults.get(k))}


def _arguments(value: Any) -> dict[str, Any] | None:
    cls = type(value)
    is_known = any(base.__module__.startswith("executorch.") for base in cls.__mro__)
    if not is_known or isinstance(value, Enum) or hasattr(value, "_schema"):
        return None
    if cls.__init__ is XnnpackPartitioner.__init__:
        return _xnnpack_arguments(value)
    parameters = inspect.signature(cls).parameters.values()
    if any(each.name not in vars(value) for each in parameters):
        return None
    return {each.name: vars(value)[each.name] for each in parameters}


def _xnnpack_arguments(partitioner: Any) -> dict[str, Any]:
    """It keeps them only in the configs that it made from them."""
    configs = [*partitioner.target_partitioner_configs.values()]
    enabled = {kind for each in configs for kind in each.enabled_precision_types}
    supported = {kind for each in configs for kind in each.supported_precision_types()}
    precisions = sorted(enabled, key=lambda kind: kind.value)
    classes = [type(each) for each in configs]
    return {
        "configs": None if classes == ALL_PARTITIONER_CONFIGS else classes,
        "config_precisions": None if enabled == supported else precisions,
        "per_op_mode": partitioner.per_op_mode,
        **{flag: any(getattr(c, flag) for c in configs) for flag in _XNNPACK_FLAGS},
    }


def _is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if isinstance(first, dict):
        return _is_same([*first.items()], [*second.items()])
    if (arguments := _arguments(first)) is not None:
        return _is_same(arguments, _arguments(second))
    return (first == second) is True
