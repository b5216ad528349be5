"""What a search for a faulty operator is given, besides the export itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fxwidgets.bisection.reference import DEFAULT_BUDGET
from fxwidgets.checking.target import Target
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.records.events import Listener, ignore
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.inputs import InputSet


@dataclass(frozen=True)
class Inquiry:
    """The inputs and options of the run that met a fault.

    Attributes:
        input_sets: By their index in the report. The first was exported from.
        memory_budget: The bytes of captured values to hold at once.
        has_data: False on the meta device, where nothing can be run.
    """

    input_sets: Mapping[int, InputSet]
    target: Target
    tolerance: Tolerance = field(default_factory=Tolerance)
    memory_budget: int = DEFAULT_BUDGET
    listen: Listener = ignore
    diagnostics: DiagnosticLog = field(default_factory=DiagnosticLog)
    has_data: bool = True
