"""Advice on changing a line of an installed library without editing it."""

from dataclasses import replace

from fxwidgets.compat.code_objects import compiled_functions, line_range
from fxwidgets.compat.sources import namespaces, source_of
from fxwidgets.faults.catalogue import AS_AN_OPTION
from fxwidgets.records.culprits import Culprit, Kind

# The kinds whose advice is to rewrite the line, and not to change an option or input.
_REWRITTEN = frozenset(
    {Kind.VALUE_BRANCH, Kind.VALUE_AS_SIZE, Kind.DATA_DEPENDENT_SIZE, Kind.ESCAPE}
    | {Kind.SPECIALISED, Kind.SIZE_BRANCH, Kind.CONTROL_FLOW, Kind.AUTOGRAD}
    | {Kind.TENSOR_TYPE, Kind.PYTHON_STATE, Kind.TRACED_CONSTANT, Kind.LOST_WRITE}
    | {Kind.UNTRACEABLE, Kind.VIEW_LAYOUT, Kind.NO_TRANSLATION, Kind.NO_RUNTIME_KERNEL}
    | {Kind.OPERATOR_CRASH, Kind.WRONG_OPERATOR, Kind.SIZE_AS_TENSOR}
)


def with_patch_advice(culprit: Culprit) -> Culprit:
    """Add how to follow the advice for a line in a library, if that takes a patch."""
    advice, file, line = culprit.advice, culprit.file, culprit.line
    if not (advice and file and line) or culprit.kind not in _REWRITTEN:
        return culprit
    if "patches=" in advice or AS_AN_OPTION in advice:
        return culprit
    return replace(culprit, advice=f"{advice}\n{_how_to_patch(file, line)}")


def _how_to_patch(file: str, line: int) -> str:
    start = "This line is in an installed library. Instead of editing it there,"
    name = _function_at(file, line)
    if not name or not (targets := _patch_targets(file, name)):
        return f"{start} swap in your own version of the code with `patches=`."
    patches = ", ".join(f'lambda: mock.patch("{each}", fixed)' for each in targets)
    return (
        f"{start} write your version of `{name}` as `fixed`, import `mock` from "
        f"`unittest`, and pass `patches=[{patches}]`."
    )


def _function_at(file: str, line: int) -> str | None:
    """The qualified name of the outermost function that has the line."""
    source = source_of(file)
    if source.has_changed_at(line):
        return None
    functions = compiled_functions("".join(filter(None, source.lines)))
    name = next((f.co_qualname for f in functions if line in line_range(f)), None)
    return name if name and "<" not in name else None


def _patch_targets(file: str, name: str) -> list[str]:
    """A function that is not a method must be patched wherever it was imported."""
    homes = [space for space in namespaces(file) if name.split(".")[0] in space]
    if homes and "." not in name:
        function = homes[0][name]
        homes = [space for space in namespaces() if space.get(name) is function]
    return sorted({f"{space['__name__']}.{name}" for space in homes})
