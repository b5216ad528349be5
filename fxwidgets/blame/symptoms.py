"""Whether two exports fail for the same reason."""

import re

from rapidfuzz import fuzz

from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.messages import explanation
from fxwidgets.diagnostics import root_cause
from fxwidgets.records.report import Outcome

# Two messages of one fault differ in the names and sizes that they quote.
_MIN_SIMILARITY = 70
_COMPARED_LENGTH = 80


def fails_alike(first: ExportResult, second: ExportResult) -> bool:
    """Whether they have the same outcome, and errors that say the same."""
    if first.outcome != second.outcome:
        return False
    if first.error is None or second.error is None:
        return first.error is second.error
    errors = root_cause(first.error), root_cause(second.error)
    one, other = (re.sub(r"\d+", "", explanation(e))[:_COMPARED_LENGTH] for e in errors)
    is_similar = fuzz.ratio(one, other) >= _MIN_SIMILARITY
    return type(errors[0]) is type(errors[1]) and is_similar


def shows_same_fault(whole: ExportResult, part: ExportResult) -> bool:
    """Whether ``part`` fails like ``whole``, or makes the value that it fails on."""
    return fails_alike(whole, part) or makes_bad_value(whole, part)


def makes_bad_value(whole: ExportResult, part: ExportResult) -> bool:
    """Whether ``part`` gives a wrong shape or dtype, and ``whole`` fails to run."""
    is_malformed = any(difference.problem for difference in part.differences)
    return whole.outcome == Outcome.RUN_FAILED and is_malformed
