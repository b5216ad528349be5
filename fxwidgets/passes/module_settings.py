"""The settings of a submodule that a graph calls, as text that a diff can compare."""

import inspect
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.fx_nodes import target_name
from fxwidgets.values.nested import has_data

_PLAIN = (bool, int, float, str, type(None), torch.dtype)
# A module that has one of these computes something else in training mode.
_MODE_DEPENDENT = frozenset({"p", "dropout", "track_running_stats"})


def settings_text(module: object) -> str:
    """Those that are not the default, as in ``stride=2``, and a digest of the rest."""
    if not isinstance(module, nn.Module):
        return ""
    inner = [
        (path, type(each).__name__, [*_settings(each)])
        for path, each in module.named_modules()
        if path
    ]
    parts = [*_settings(module), *_observed_range(module)]
    if inner:
        parts.append(f"children={zlib.crc32(repr(inner).encode()):08x}")
    # The node's target has those that a module with no weights prints.
    has_members = any((inner, [*module.parameters()], [*module.buffers()]))
    printed = "" if has_members else module.extra_repr()
    return ", ".join(part for part in parts if part not in printed)


def _settings(module: nn.Module) -> Iterator[str]:
    attributes, defaults = vars(module), _defaults(type(module))
    for name, value in attributes.items():
        if name == "training" and _MODE_DEPENDENT.isdisjoint(attributes):
            continue
        parts = value if isinstance(value, tuple | list) else [value]
        default = defaults.get(name, inspect.Parameter.empty)
        if name.startswith("_"):
            continue
        if inspect.isroutine(value):
            yield f"{name}={target_name(value)}"
        elif all(isinstance(part, _PLAIN) for part in parts):
            # What the constructor does not take is left out while it is off or zero.
            is_unset = name not in defaults and name != "training" and not any(parts)
            if not is_unset and any(part != default for part in parts):
                yield f"{name}={value!r}"


def _observed_range(module: nn.Module) -> Iterator[str]:
    """What a quantisation observer has seen, so that calibrating it is a change."""
    buffers = dict(module.named_buffers(recurse=False))
    ends = [buffers[name] for name in ("min_val", "max_val") if name in buffers]
    if len(ends) == 2 and all(has_data(end) and end.numel() for end in ends):
        low, high = float(ends[0].min()), float(ends[1].max())
        yield from [f"seen=({low:.4g}, {high:.4g})"] * (low <= high)


def _defaults(cls: type[nn.Module]) -> Mapping[str, Any]:
    parameters = inspect.signature(cls.__init__).parameters
    return {name: parameter.default for name, parameter in parameters.items()}
