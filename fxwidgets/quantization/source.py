"""The steps of quantisation, as statements of a script."""

from fxwidgets.faults.scripts.layout import bracketed_compactly
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.quantization.layers import leaving_in_float
from fxwidgets.quantization.recipe import Recipe

_IMPORT = (
    "from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e"
)
_CALIBRATE = """\
with torch.no_grad():
    for call in calibration or [(args, kwargs)]:
        call = copy.deepcopy(call)
        model(*call[0], **call[1])"""


def quantizing_statements(script: Script, recipe: Recipe, *, is_stateful: bool) -> str:
    """Statements that quantise the graph ``model``. They read ``calibration``."""
    script.imports |= {"import copy", _IMPORT}
    if recipe.is_made:
        lines = [f"quantizer = {script.callable_source(recipe.source, 'my_quantizer')}"]
    else:
        lines = [f"quantizer = {script.callable_source(recipe.source, 'make')}()"]
    if recipe.in_float:
        lines.append(f"quantizer = {in_float_source(recipe, 'quantizer')}")
        script.name_of(leaving_in_float, "")
    if is_stateful:
        lines.append("state = [(each, each.clone()) for each in model.buffers()]")
    lines += ["model = prepare_pt2e(model, quantizer)", _CALIBRATE]
    if is_stateful:
        lines.append("for buffer, value in state:\n    buffer.copy_(value)")
    return "\n".join([*lines, "model = convert_pt2e(model)"])


def in_float_source(recipe: Recipe, quantizer: str) -> str:
    """An expression for ``quantizer`` with the recipe's layers left in float."""
    names = [*map(repr, recipe.in_float)]
    return bracketed_compactly(f"leaving_in_float({quantizer}, [", names, "])")
