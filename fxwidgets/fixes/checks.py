"""What a candidate must pass in its module, and the account of what it did pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.export import ExportResult
from fxwidgets.diagnostics import clipped, root_cause, summary
from fxwidgets.fixes.candidates import Candidate
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.coverage import Coverage, cover
from fxwidgets.fixes.trial import Extras, Trial
from fxwidgets.records.notation import counted, listed
from fxwidgets.records.report import Outcome
from fxwidgets.values.comparing import worst

MAX_QUOTED = 200


class RejectedError(Exception):
    """A candidate failed a check. Its message says which, as a sentence."""


@dataclass(frozen=True)
class Evidence:
    """What one candidate has been run on in its module.

    Attributes:
        subject: The module, as ``Trial.subject`` words it.
        recorded: The number of its recorded input sets.
        exported: The number of variants on which its export agreed; ``None`` if it
            was not exported, or that gave nothing to compare.
        keeps_checks: Whether the export raises where an assertion fails.
    """

    subject: str
    recorded: int
    coverage: Coverage
    exported: int | None = None
    keeps_checks: bool = True

    @property
    def for_export(self) -> Extras:
        return self.coverage.ordinary | self.coverage.covering

    @property
    def passed(self) -> list[str]:
        """In sentences."""
        found = self.coverage
        varied = len(found.ordinary | found.mild | found.covering)
        text = (
            f"It agrees with the unpatched {self.subject} on "
            f"{counted(self.recorded, 'recorded input')} and "
            f"{counted(varied, 'variant')} in eager mode"
        )
        if self.exported is not None:
            text += (
                f"; its export agrees on the recorded ones and {self.exported} of those"
            )
        sentences = [f"{text}."]
        if found.reached:
            sentences.append(f"They take {_listed(found.reached)}.")
        if found.failing and self.exported is not None and self.keeps_checks:
            sentences.append("Where the check fails, the export raises too.")
        return sentences

    @property
    def gaps(self) -> list[str]:
        """What could not be shown, in sentences."""
        gaps = []
        if missed := self.coverage.missed:
            gaps.append(f"No input could be made that takes {_listed(missed)}.")
        if not self.keeps_checks:
            gaps.append(
                "This format has no run-time checks: where the model raises, the "
                "export does not."
            )
        if self.exported is None and (self.coverage.reached or missed):
            gaps.append("Its paths could not be compared once exported.")
        return gaps


def _listed(parts: Sequence[str]) -> str:
    return listed([*dict.fromkeys(parts)], "and")


def check_eagerly(
    trial: Trial, before: Changes, after: Changes, candidate: Candidate
) -> Evidence:
    """Compare the changed code with the unpatched model, with no export.

    Raises:
        RejectedError: If they differ.
    """
    found = cover(trial, before, candidate.paths)
    if found.missed and candidate.needs_every_path:
        raise RejectedError(
            f"Its sides differ in shape or dtype, and no input takes {found.missed[0]}."
        )
    extras = found.ordinary | found.mild | found.covering
    if (result := trial.eager_result(after, extras)).failed:
        raise RejectedError(f"In eager mode {failure_of(trial, result, extras)}")
    with trial.patched(after):
        for label, inputs in found.failing.items():
            if trial.run(inputs) is None:
                raise RejectedError(f"It no longer raises on inputs {label}.")
    if (result := trial.whole_eager_result(after)).failed:
        raise RejectedError(f"In the whole model {failure_of(trial, result, {})}")
    return Evidence(trial.subject, len(trial.recorded), found)


def with_export(trial: Trial, evidence: Evidence, passed: ExportResult) -> Evidence:
    """Add what an export that agreed on ``evidence.for_export`` shows."""
    if not passed.compared or passed.program is None:
        return evidence
    raises = []
    with LoadedProgram(trial.context, passed.request, passed.program) as loaded:
        for inputs in evidence.coverage.failing.values():
            try:
                with loaded.running() as call:
                    call(inputs)
            except Exception:
                raises.append(inputs)
    keeps_checks = len(raises) == len(evidence.coverage.failing)
    return replace(
        evidence, exported=len(evidence.for_export), keeps_checks=keeps_checks
    )


def failure_of(trial: Trial, result: ExportResult, extras: Extras) -> str:
    """What went wrong, as a sentence with a small first letter."""
    inputs = trial.label_of(result.failed_set, extras)
    if result.error is None:
        largest = worst(result.differences)
        return f"it differs from the unpatched model on {inputs}: {largest}."
    error = (
        clipped(summary(root_cause(result.error)), MAX_QUOTED)
        .replace("`", "'")
        .rstrip(".")
    )
    if result.outcome == Outcome.EXPORT_FAILED:
        return f"it raises `{error}`."
    return f"it raises on {inputs}: `{error}`."
