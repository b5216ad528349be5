"""The ``quantizer`` option, checked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.passes.wrapping import pass_name
from fxwidgets.quantization.layers import leaving_in_float

QUANTIZATION_PACKAGE = "torchao"

_WANTED = 'quantizer must be "int8", a PT2E Quantizer, or a function that makes one'


@dataclass(frozen=True)
class Recipe:
    """How to quantise.

    Attributes:
        source: A quantizer, or a function that makes one.
        is_default: Whether it is the target's own, for ``"int8"``.
        in_float: The names of the layers to leave out.
    """

    source: Any
    is_default: bool = False
    in_float: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return "int8" if self.is_default else pass_name(self.source)

    @property
    def is_made(self) -> bool:
        """Whether ``source`` is the quantizer itself."""
        from torchao.quantization.pt2e.quantizer import Quantizer

        return isinstance(self.source, Quantizer)

    def quantizer(self) -> Any:
        made = self.source if self.is_made else self.source()
        return leaving_in_float(made, self.in_float) if self.in_float else made

    def leaving(self, names: Iterable[str]) -> "Recipe":
        """The same recipe, with these layers in float too."""
        return replace(self, in_float=(*dict.fromkeys([*self.in_float, *names]),))


def int8_quantizer() -> Any:
    """Static int8 for x86: activations by tensor, and weights by channel."""
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    class Int8Quantizer(x86.X86InductorQuantizer):  # type: ignore[misc]
        def annotate(self, model: Any) -> Any:
            # It takes all the calls of one module, such as a ResNet block's `relu`, for
            # one call, and raises. A strict export tells them apart in this way.
            for node in model.graph.nodes:
                stack = node.meta.get("nn_module_stack", {})
                for call, (_, kind) in [*stack.items()][-1:]:
                    if "@" in call and str(kind).startswith("torch.nn.modules."):
                        source = call, resolve_name(kind)
                        node.meta.setdefault("source_fn_stack", [source])
            return super().annotate(model)

    config = x86.get_default_x86_inductor_quantization_config()
    return Int8Quantizer().set_global(config)


def checked_recipe(given: object, default: Callable[[], Any]) -> Recipe:
    """The recipe for the option's value. ``default`` makes the target's int8 quantizer.

    Raises:
        TypeError, ValueError: If the value is no quantizer, and makes none.
        ImportError: If torchao is missing.
    """
    if isinstance(given, Recipe):
        return given
    if isinstance(given, str) and given != "int8":
        raise ValueError(f"{_WANTED}, not {given!r}.")
    if find_spec(QUANTIZATION_PACKAGE) is None:
        raise ModuleNotFoundError(
            f"quantizer needs {QUANTIZATION_PACKAGE}. "
            'Install it with: pip install "fxwidgets[quantization]"'
        )
    with DiagnosticLog().capturing():  # It warns of GPU kernels that PT2E never uses.
        import_module("torchao.quantization.pt2e.quantize_pt2e")
    if isinstance(given, str):
        return Recipe(default, is_default=True)
    recipe = Recipe(given)
    if recipe.is_made:
        return recipe
    if not callable(given):
        raise TypeError(f"{_WANTED}, not {_described(given)}")
    try:
        made = given()
    except TypeError as error:
        raise TypeError(f"{_WANTED} when called with no argument: {error}") from error
    if not Recipe(made).is_made:
        raise TypeError(f"{_WANTED}. {recipe.title}() returned {_described(made)}")
    return recipe


def _described(value: object) -> str:
    """The end of a sentence, with advice for the settings of the other flows."""
    cls = type(value)
    if cls.__module__.startswith(QUANTIZATION_PACKAGE) and cls.__name__.endswith(
        "Config"
    ):
        return (
            f"a {cls.__name__}. If that is for `quantize_`, quantise a copy of the "
            "model with it, and explore the copy with `reference=model`."
        )
    return "None." if value is None else f"a {cls.__name__}."
