"""Finding the user's specification of shapes among the options, and checking it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn
from torch.export import AdditionalInputs, ShapesCollection

from fxwidgets.checking.options import Options
from fxwidgets.checking.target import Target
from fxwidgets.compat.dynamic_shapes import collection_entries
from fxwidgets.compat.pytrees import leaves, unregistered
from fxwidgets.eager.declarations import (
    CollectedShapes,
    declare,
    option_name,
)
from fxwidgets.values.inputs import InputSet, grouped

_FORMS = (str, dict, tuple, list, ShapesCollection, AdditionalInputs, type(None))


def one_specification(
    options: Options, target: Target
) -> tuple[Options, Target, list[str]]:
    """Keep only the specification that the exporter reads, with a note on any other."""
    given = {} if options.infers_shapes else {"dynamic_shapes": options.dynamic_shapes}
    kwargs, ignored = dict(options.exporter_kwargs), []
    if "dynamic_shapes" in kwargs:
        ignored += [
            "The option `dynamic_shapes`, which `exporter_kwargs` has too,"
        ] * bool(given)
        given = {"dynamic_shapes": kwargs.pop("dynamic_shapes")}
    if (own := target.specification()) and given.get("dynamic_shapes") is not None:
        if own.overrides_dynamic_shapes:
            ignored.append(f"`dynamic_shapes`, given together with `{own.option}`,")
        else:
            ignored.append(f"`{own.option}`, given together with `dynamic_shapes`,")
            del kwargs[own.option]
    options = replace(options, exporter_kwargs=kwargs, **given)
    notes = [f"{each} has no effect." for each in ignored]
    return options, target.with_options(kwargs), notes


def checked_shapes(
    model: nn.Module, input_sets: Sequence[InputSet], options: Options, target: Target
) -> Any:
    """The run's ``dynamic_shapes``, in a form that ``declare`` takes, or ``"infer"``.

    Raises:
        ValueError: If the exporter would refuse it.
    """
    given = options.dynamic_shapes
    if not isinstance(given, _FORMS) or (options.infers_shapes and given != "infer"):
        raise ValueError(
            'dynamic_shapes must be "infer", None or a torch.export specification, '
            f"not {given!r}."
        )
    if not options.infers_shapes and not target.takes_axis_names:
        _refuse_names(given, target)
    if own := target.specification():
        given = own
    elif isinstance(given, ShapesCollection):
        given = CollectedShapes(given, model, input_sets)
    elif options.infers_shapes:
        return given
    if not options.patches:  # One may rewrite the inputs, or register their classes.
        _check_fit(model, input_sets, given)
    return given


def _refuse_names(given: Any, target: Target) -> None:
    spec = collection_entries(given) if isinstance(given, ShapesCollection) else given
    if name := next((leaf for leaf in leaves(spec) if isinstance(leaf, str)), None):
        raise ValueError(
            f"dynamic_shapes names an axis with the string {name!r}, which "
            f"{target.title} refuses. Write torch.export.Dim({name!r})."
        )


def _check_fit(model: nn.Module, input_sets: Sequence[InputSet], given: Any) -> None:
    errors = []
    for group in grouped(input_sets):
        if unregistered(input_sets[group[0]][:]):
            return  # A fault of the model, or a cache that the run will register.
        try:
            declare(model, {i: input_sets[i] for i in group}, given)
        except Exception as error:
            errors.append(error)
        else:
            return
    option = option_name(given)
    problem = str(errors[0]).partition("\nFor more information")[0]
    raise ValueError(f"{option} fits none of the input sets. {problem}") from None
