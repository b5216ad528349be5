"""Completing a culprit with what no locator needs to know of."""

from dataclasses import replace

from fxwidgets.blame.line_traces import call_site
from fxwidgets.blame.locators.boundary import definition
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.eager.models import name_of
from fxwidgets.faults.culprits import with_location
from fxwidgets.records.culprits import Culprit


def with_details(search: ModuleSearch, culprit: Culprit) -> Culprit:
    if culprit.module is None or culprit.module not in search.modules:
        return culprit
    module = search.modules[culprit.module]
    culprit = replace(culprit, module_type=name_of(module))
    # A library module exported alone has no user frame, so use its call site.
    if culprit.line is None and culprit.module and definition(module) is None:
        input_sets = search.request.eager_input_sets.values()
        site = call_site(search.runner, culprit.module, input_sets)
        return with_location(culprit, site)
    return culprit
