"""Checking AOTInductor's options and its compiler, before anything runs."""

import io
import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

from fxwidgets.compat import aoti

CONFIGS, PATH = "inductor_configs", "package_path"


def check_options(configs: object, path: object) -> None:
    """Raise what a compile would only raise later, where the model would be blamed."""
    if not isinstance(configs, Mapping | None):
        raise TypeError(
            f"{CONFIGS} must be a dict such as {{'max_autotune': True}}, "
            f"not {configs!r}."
        )
    _check_settings(configs or {})
    _check_path(path)
    if not aoti.has_compiler(configs or {}):
        raise FileNotFoundError(
            "AOTInductor needs a C++ compiler, and Inductor finds none. Install one, "
            "such as g++, or name yours in the environment variable CXX before torch "
            'is imported. exporter="fx" checks the capture with no compiler.'
        )


def has_own_pass(configs: object) -> bool:
    """Whether these settings, which may be unchecked, hold a function to run."""
    return isinstance(configs, Mapping) and any(map(callable, configs.values()))


def _check_settings(configs: Mapping[str, object]) -> None:
    known = aoti.setting_names()
    for name in configs.keys() - known:
        near = get_close_matches(str(name), known, n=1)
        raise TypeError(
            f"Inductor has no setting {name!r} (in {CONFIGS})."
            + (f" Did you mean {near[0]!r}?" if near else "")
        )
    if configs.get("aot_inductor.output_path"):
        raise ValueError(
            f"{CONFIGS} cannot hold 'aot_inductor.output_path'. Give {PATH} instead."
        )
    on_disk = aoti.setting("aot_inductor.package_constants_on_disk_format", configs)
    in_library = aoti.setting("aot_inductor.package_constants_in_so", configs)
    if not in_library and on_disk != "binary_blob":
        raise ValueError(
            "With 'aot_inductor.package_constants_in_so' off, the package is loaded "
            "without its weights and cannot be run. Leave it on, or pass a function "
            "as `exporter` that calls `load_constants` on the model that it returns."
        )


def _check_path(path: object) -> None:
    if path is None:
        return
    if isinstance(path, io.IOBase):
        if not (path.readable() and path.writable() and path.seekable()):
            raise ValueError(
                f"The package is read back from {PATH}, so open the file as 'w+b'."
            )
    elif not isinstance(path, str | os.PathLike) or Path(path).suffix != ".pt2":
        raise ValueError(f"{PATH} must be a buffer, or end in .pt2, unlike {path!r}.")
    elif not Path(path).parent.is_dir():
        raise FileNotFoundError(
            f"{PATH} is in {str(Path(path).parent)!r}, and there is no such folder."
        )
