"""Which module and line make a probe fail."""

import ast
import linecache
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from fxwidgets.blame.eager_paths import EagerPath, follow
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.module_errors import module_errors
from fxwidgets.compat.errors import breaks_assertion, is_guard_failure
from fxwidgets.compat.fx_nodes import node_location, node_module
from fxwidgets.eager.places import Place
from fxwidgets.limits.conditions import Condition
from fxwidgets.limits.probing import Probe
from fxwidgets.records.source import Location
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.inputs import InputSet

# A module's error counts as rounding if the worst module's is this many times larger.
_ROUNDING_RATIO = 1e3
_MEASURE_ONLY = Tolerance(math.inf, 0)


@dataclass(frozen=True)
class Cause:
    """What is known of why a probe failed.

    Attributes:
        condition: The guard that the probe breaks there.
        freezes_value: Whether the tracer kept a value there as a constant.
        is_guess: Whether other lines could be the cause just as well.
    """

    place: Place | None = None
    condition: Condition | None = None
    freezes_value: bool = False
    is_guess: bool = False

    @property
    def key(self) -> Hashable:
        """The same for each layer and guard that repeats one cause."""
        return self.place and (self.place.location or self.place.modules)


class Causes:
    """Explains failed probes of one export."""

    def __init__(self, context: RunContext, result: ExportResult) -> None:
        self._context, self._result = context, result
        self._warned = {warning.place.location for warning in result.observer.warnings}

    @cached_property
    def example(self) -> EagerPath:
        """The path that the model takes on the example."""
        request = self._result.request
        return self._follow(request.eager_input_sets[request.example])

    @cached_property
    def frozen_values(self) -> list[Cause]:
        """Where the tracer made a constant of a value that depends on the inputs."""
        # The tracer has no warning for some reads, such as `torch.equal`.
        freezes = self._context.target.capture.freezes_values
        reads = self.example.reads if freezes or self._warned else {}
        return [
            Cause(place, freezes_value=True)
            for place in reads
            if (freezes or place.location in self._warned)
            and not only_raises(place.location)
        ]

    def of(self, probe: Probe, broken: Sequence[Condition]) -> Cause:
        """The cause, given the guards that the probe breaks, the user's own first."""
        assert probe.inputs is not None
        if broken and is_guard_failure(probe.error):
            return Cause(broken[0].guard.place, broken[0])
        for guard in self._result.observer.guards:
            if breaks_assertion(probe.error, guard.condition.expression):
                return Cause(guard.place)
        suspects = self._suspects(self._follow(probe.inputs), broken)
        if len(suspects) == 1:
            return suspects[0]
        wrong = self._wrong_modules(probe) if probe.error is None else {}
        # Errors are inherited, so only the modules before the cause are cleared.
        left = [s for s in suspects if s.place and wrong.get(s.place.modules[0], True)]
        if left:
            # Later lines often branch only because of the guarded one.
            rivals = [s for s in left if s.condition] if left[0].condition else left
            return replace(left[0], is_guess=len(rivals) > 1)
        if broken:
            return Cause(broken[0].guard.place, broken[0], is_guess=len(broken) > 1)
        program = self._result.program
        node = program and probe.error and program.failing_node(probe.error)
        if node and (path := node_module(node)) is not None:
            return Cause(Place((path,), path, node_location(node)))
        path = next((path for path in wrong if wrong[path]), None)
        return Cause(None if path is None else Place((path,), path, None))

    def _follow(self, input_set: InputSet) -> EagerPath:
        context = self._context
        with context.as_fixed(), context.target.capture.flags():
            return follow(context.runner, input_set)

    def _suspects(self, path: EagerPath, broken: Sequence[Condition]) -> list[Cause]:
        """The lines that act in another way than on the example, one cause for each."""
        changed = {place.location for place in self.example.changed_reads(path)}
        suspects = [c for c in self.frozen_values if c.key in changed]
        suspects += [Cause(c.guard.place, c) for c in broken if c.guard.is_direct]
        suspects += [Cause(place) for place in self.example.forks(path)]
        # A size that the tracer made a number shows only in its warning.
        warnings = () if suspects else self._result.observer.warnings
        suspects += [Cause(w.place) for w in warnings if "boolean" not in w.message]
        first: dict[Hashable, Cause] = {}
        for suspect in suspects:
            first.setdefault(suspect.key, suspect)
        return [*first.values()]

    def _wrong_modules(self, probe: Probe) -> dict[str, bool]:
        """Whether each module's result differs on the probe, in the order they end."""
        assert probe.inputs is not None
        assert probe.rewritten is not None
        request = self._result.request
        request = replace(
            request,
            input_sets={request.example: probe.rewritten},
            originals={request.example: probe.inputs},
        )
        result = replace(self._result, request=request)
        found = module_errors(self._context, result, _MEASURE_ONLY)
        errors = {path: difference.absolute for path, difference in found.items()}
        largest = max(errors.values(), default=0.0)
        return {p: error * _ROUNDING_RATIO > largest for p, error in errors.items()}


def only_raises(location: Location | None) -> bool:
    """Whether the line is in an ``assert``, or in the test of an ``if`` that raises."""
    if location is None:
        return False
    return location.line in _checking_lines("".join(linecache.getlines(location.file)))


@lru_cache(maxsize=16)
def _checking_lines(source: str) -> set[int]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # A cell with magics.
        return set()
    tests = [
        node.test
        for node in ast.walk(tree)
        if isinstance(node, ast.Assert)
        or (isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))
    ]
    return {n for test in tests for n in range(test.lineno, (test.end_lineno or 0) + 1)}
