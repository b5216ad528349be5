"""The limits on saving an ``ExportedProgram``, and on loading it elsewhere."""

from collections.abc import Iterator

from torch.export import ExportedProgram

from fxwidgets.compat.saving import custom_operators, graph_error, pytree_classes
from fxwidgets.diagnostics import clipped, root_cause, summary
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.notation import listed


def saving_limits(program: ExportedProgram) -> Iterator[Limit]:
    """Serialise the program's structure, but not its weights."""
    classes = pytree_classes(program)
    errors = {cls: error for cls, error in classes.items() if error}
    for cls, error in errors.items():
        text = f"`torch.export.save` refuses the program, because of `{cls.__name__}`"
        yield _refusal(text, error)
    if failure := graph_error(program):
        yield _refusal("`torch.export.save` refuses the program's graph", failure)
    if names := [f"`{cls.__name__}`" for cls in classes if cls not in errors]:
        parts = [f"{listed(names, 'and')} as {'pytrees' if names[1:] else 'a pytree'}"]
        parts += [f"the operator `{name}`" for name in custom_operators(program)[:3]]
        yield Limit(
            text="To load the saved program, a process must first register "
            + ", and ".join(parts),
            effect=Effect.UNCHECKED,
            evidence="The program's signature names classes that torch does not "
            "register itself, and `torch.export.load` looks each one up.",
        )


def _refusal(text: str, error: BaseException) -> Limit:
    evidence = f"Serialising it raises {clipped(summary(root_cause(error)), 200)}"
    return Limit(text=text, effect=Effect.REFUSED, evidence=evidence)
