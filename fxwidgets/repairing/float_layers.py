"""The solution for ``precision`` culprits: leaving their layers in float."""

from collections.abc import Sequence

from fxwidgets.fixes.attempts import AttemptLog
from fxwidgets.fixes.candidates import Candidate
from fxwidgets.fixes.search import FixStep
from fxwidgets.quantization.recipe import Recipe
from fxwidgets.quantization.source import in_float_source
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.fixes import AttemptResult
from fxwidgets.records.notation import counted
from fxwidgets.repairing.rounds import Solution

MAX_NAMED = 3


def in_float(recipe: Recipe, culprits: Sequence[Culprit], log: AttemptLog) -> Solution:
    """One for them all, since only together do they restore the SQNR."""
    layers = [each.layer for each in culprits if each.layer is not None]
    named = counted(len(layers), "layer")
    if len(layers) <= MAX_NAMED and all(layers):
        named = " and ".join(f"`{layer}`" for layer in layers)
    recipe, summary = recipe.leaving(layers), f"Leave {named} in float"
    candidate = Candidate(
        summary=summary,
        options={"quantizer": recipe},
        shown=(
            "# The export script defines this function.\n"
            f"quantizer = {in_float_source(recipe, 'quantizer')}"
        ),
        is_local=False,
    )
    attempt = log.add(culprits[0], summary, AttemptResult.KEPT)
    return Solution([FixStep(candidate, culprits, attempt)])
