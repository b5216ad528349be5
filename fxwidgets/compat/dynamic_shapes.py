"""How torch reads a ``dynamic_shapes`` specification."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.export import Dim, ShapesCollection, dynamic_shapes
from torch.utils import _pytree as pytree

SIZE_OBLIVIOUS = "torch.fx.experimental._config.patch(backed_size_oblivious=True)"


def with_ints_wrapped(value: Any) -> Any:
    """As torch does first. Each int becomes an object with an ``id`` of its own."""
    return pytree.tree_map_only(int, dynamic_shapes._IntWrapper, value)


def without_names(spec: Any) -> Any:
    """``spec`` with ``Dim.DYNAMIC`` for each string, as ONNX's exporter reads it."""
    if not pytree.tree_any(lambda leaf: isinstance(leaf, str), spec):
        return spec
    return pytree.tree_map_only(str, lambda _: Dim.DYNAMIC, spec)


def entries_by_leaf(arguments: dict[str, Any], spec: Any) -> dict[int, Any]:
    """What ``spec`` says of each tensor and wrapped int, by ``id``.

    Raises:
        Exception: Whatever torch raises if the specification does not fit.
    """
    entries: dict[int, Any] = {}

    def note(_: object, leaf: Any, entry: Any) -> None:
        entries[id(leaf)] = entry

    dynamic_shapes._check_dynamic_shapes(arguments, without_names(spec))
    if spec:
        tree = arguments if isinstance(spec, dict) else type(spec)(arguments.values())
        dynamic_shapes._tree_map_with_path(note, tree, spec, tree_name="inputs")
    return entries


def spec_of_entries(arguments: dict[str, Any], entries: Mapping[int, Any]) -> Any:
    """The inverse of ``entries_by_leaf``."""
    return dynamic_shapes._tree_map_with_path(
        lambda _, leaf: entries.get(id(leaf)), arguments
    )


def collection_entries(collection: ShapesCollection) -> dict[int, Any]:
    """What it says of each tensor, by ``id``."""
    return dict(collection._shapes)


def linear_form(dim: Dim) -> tuple[Dim, int, int]:
    """The root, factor and offset of a ``Dim``, which may be a derived one."""
    if not isinstance(dim, dynamic_shapes._DerivedDim):
        return dim, 1, 0
    return dim.root, dim.fn(1) - dim.fn(0), dim.fn(0)


def with_max(dims: Sequence[Any], high: int) -> list[Any]:
    """Hints or names with this ``max``, or ``Dim``s whose common root has it."""
    roots = (linear_form(dim)[0] for dim in dims if isinstance(dim, Dim))
    bounded = {r.__name__: Dim(r.__name__, min=r.min, max=high) for r in roots}

    def replacement(dim: Any) -> Any:
        if not isinstance(dim, Dim):
            hint = without_names(dim)
            return getattr(Dim, hint.type.name)(min=hint.min, max=high)
        root, factor, offset = linear_form(dim)
        new = bounded[root.__name__]
        return new if dim is root else new * factor + offset

    return [*map(replacement, dims)]


def converted_axes(
    forward: Callable[..., Any], args: Any, kwargs: Any, options: Mapping[str, Any]
) -> Any:
    """The ``dynamic_shapes`` that ``torch.onnx.export`` makes of ``dynamic_axes``."""
    from torch.onnx._internal.exporter import _dynamic_shapes

    with warnings.catch_warnings(action="ignore"):  # The export gives them.
        return _dynamic_shapes.from_dynamic_axes_to_dynamic_shapes(
            forward,
            args,
            kwargs,
            dynamic_axes=options["dynamic_axes"],
            input_names=options.get("input_names"),
            output_names=set(options.get("output_names") or ()),
        )[0]
