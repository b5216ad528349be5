"""The operators at fault in a module that is known to fail."""

from fxwidgets.blame.case import Case, Finding
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.request import Scene


def operator_in_module(case: Case, experiment: Attempt, path: str) -> list[Finding]:
    """Export the module alone, and have the target look for the operator."""
    scene = Scene((path,), experiment.scene.cuts)
    alone = experiment if experiment.scene == scene else case.experiment(scene)
    if alone is None or not alone.failed:
        return []
    return case.context.target.find_operators(case, alone)
