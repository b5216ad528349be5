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
        missed_by_callers: The paths that the whole model had to take, and did not.
    """

    subject: str
    recorded: int
    coverage: Coverage
    exported: int | None = None
    keeps_checks: bool = True
    missed_by_callers: Sequence[str] = ()

    @property
    def passed(self) -> list[str]:
        """In sentences."""
        found, recorded = self.coverage, counted(self.recorded, "recorded input")
        text = (
            f"In eager mode it agrees with the unpatched {self.subject} on {recorded} "
            f"and {counted(len(found.for_eager), 'variant')}."
        )
        if self.exported is not None:
            more = f" and {counted(self.exported, 'variant')}" * bool(self.exported)
            text += f" Its export agrees on the recorded ones{more}."
        sentences = [text]
        if found.reached:
            sentences.append(f"The inputs cover {_listed(found.reached)}.")
        if found.failing and self.exported is not None and self.keeps_checks:
            sentences.append("Where the check fails, the export raises too.")
        return sentences

    @property
    def gaps(self) -> list[str]:
        """What could not be shown, in sentences."""
        gaps = []
        if missed := self.coverage.missed:
            gaps.append(f"No input could be made that covers {_listed(missed)}.")
        if self.missed_by_callers:
            gaps.append(
                "A caller writes in place to what this module takes or returns, and no "
                f"input of the whole model covers {_listed(self.missed_by_callers)}."
            )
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
    found = _agreeing_coverage(trial, before, after, candidate)
    if found.missed and candidate.needs_every_path:
        raise RejectedError(
            f"{candidate.needs_every_path}, and no input covers {found.missed[0]}."
        )
    with trial.patched(after):
        for label, inputs in found.failing.items():
            if trial.run(inputs) is None:
                raise RejectedError(f"It no longer raises on inputs {label}.")
    if (result := trial.whole_eager_result(after)).failed:
        raise RejectedError(f"In the whole model {failure_of(trial, result, {})}")
    missed: Sequence[str] = ()
    # A side that returns its input now returns a copy, which only a later write shows.
    if candidate.paths and trial.is_written_to_by_callers():
        missed = _agreeing_coverage(
            trial.unharnessed(), before, after, candidate
        ).missed
    missed = [each for each in missed if each not in found.missed]
    return Evidence(trial.subject, len(trial.recorded), found, missed_by_callers=missed)


def _agreeing_coverage(
    trial: Trial, before: Changes, after: Changes, candidate: Candidate
) -> Coverage:
    found = cover(trial, before, candidate)
    if (result := trial.eager_result(after, found.for_eager)).failed:
        raise RejectedError(
            f"In eager mode {failure_of(trial, result, found.for_eager)}"
        )
    return found


def with_export(trial: Trial, evidence: Evidence, passed: ExportResult) -> Evidence:
    """Add what an export that agreed on the evidence's variants shows."""
    if not passed.differences or passed.program is None:
        return evidence
    found, raised = evidence.coverage, 0
    with LoadedProgram(trial.context, passed.request, passed.program) as loaded:
        for inputs in found.failing.values():
            try:
                with loaded.running() as call:
                    call(inputs)
            except Exception:
                raised += 1
    keeps_checks = raised == len(found.failing)
    return replace(evidence, exported=len(found.for_export), keeps_checks=keeps_checks)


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
