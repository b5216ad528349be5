"""Which module of the model a file means by a path."""

import re
from collections.abc import Collection, Iterable

from torch import nn

from fxwidgets.records.modules import ancestors

_MAX_WRAPPERS = 3
_REPEATED_CALL = re.compile(r"_\d+(?=\.|$)")  # TorchScript's name for a later call.


def resolved_scopes(scopes: Iterable[str | None], model: nn.Module) -> dict[str, str]:
    """The ``named_modules()`` path for each scope. It is empty if none is a submodule.

    The file may be of a wrapper around the model, or of a part of it. A scope that the
    model lacks goes to its nearest ancestor.
    """
    own = {id(module): path for path, module in model.named_modules()}
    paths = {p: own[id(m)] for p, m in model.named_modules(remove_duplicate=False)}
    by_ending: dict[str, set[str]] = {}
    for path, canonical in paths.items():
        steps = path.split(".")
        for start in range(len(steps)):
            by_ending.setdefault(".".join(steps[start:]), set()).add(canonical)
    known = {
        end: min(each) for end, each in by_ending.items() if len(each) == 1
    } | paths
    names = {scope for scope in scopes if scope is not None}

    def count(depth: int) -> int:
        return sum(bool(_known_as(_inside(name, depth), known)) for name in names)

    depth = max(range(_MAX_WRAPPERS + 1), key=count)
    if not count(depth):
        return {}
    found = {}
    for name in names:
        inner = _inside(name, depth)
        nearest = sorted([inner, *ancestors(inner)], key=len, reverse=True)
        found[name] = known[
            next(filter(None, (_known_as(p, known) for p in nearest)), "")
        ]
    return found


def _inside(scope: str, depth: int) -> str:
    return ".".join(scope.split(".")[depth:])


def _known_as(scope: str, known: Collection[str]) -> str | None:
    spellings = scope, re.sub(r"_\d+$", "", scope), _REPEATED_CALL.sub("", scope)
    return next((each for each in spellings if each in known), None)
