"""Completing a culprit with what no locator needs to know of."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from fxwidgets.blame.callers import Callers
from fxwidgets.blame.line_traces import call_site
from fxwidgets.blame.locators.boundary import definition
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.compat.stacks import is_library_file
from fxwidgets.eager.models import name_of
from fxwidgets.faults.culprits import with_location
from fxwidgets.faults.patch_advice import with_patch_advice
from fxwidgets.records.culprits import Culprit

# One eager run serves all the culprits of a search.
_callers: WeakKeyDictionary[ModuleSearch, Callers] = WeakKeyDictionary()


def with_details(search: ModuleSearch, culprit: Culprit) -> Culprit:
    if culprit.module is None or culprit.module not in search.modules:
        return culprit
    module = search.modules[culprit.module]
    culprit = replace(culprit, module_type=name_of(module))
    # A library module exported alone has no user frame, so use its call site.
    if culprit.line is None and culprit.module and definition(module) is None:
        input_sets = search.request.eager_input_sets.values()
        site = call_site(search.runner, culprit.module, input_sets)
        culprit = with_location(culprit, site)
    if culprit.file and is_library_file(culprit.file) and culprit.pass_name is None:
        return with_patch_advice(_with_caller(search, culprit))
    return culprit


def _with_caller(search: ModuleSearch, culprit: Culprit) -> Culprit:
    if culprit.caller is not None:
        return culprit
    if search not in _callers:
        with search.context.patched(), search.eager.export_flags():
            input_sets = search.request.input_sets.values()
            _callers[search] = Callers(search.runner, input_sets)
    place = culprit.module or "", culprit.file or "", culprit.line or 0
    return replace(culprit, caller=_callers[search].of(*place))
