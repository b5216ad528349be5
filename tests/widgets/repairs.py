"""Reports of repairs, built from records alone."""

from dataclasses import replace

from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.fixes import Attempt, AttemptResult, Fix
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.report import Outcome
from fxwidgets.records.source import Excerpt
from tests.widgets.reports import SCRIPT, layered

SOURCE = """\
class Layer(nn.Module):
    def forward(self, x):
        peak = x.abs().max()
        if peak > 1.0:
            x = x / peak
        return x[: len(x) // 2]

"""
BRANCH_DIFF = """\
--- a/stack.py
+++ b/stack.py
@@ -2,6 +2,5 @@
     def forward(self, x):
         peak = x.abs().max()
-        if peak > 1.0:
-            x = x / peak
+        x = torch.where(peak > 1.0, x / peak, x)
         return x[: len(x) // 2]
\x20
"""
LENGTH_DIFF = """\
--- a/stack.py
+++ b/stack.py
@@ -4,3 +4,3 @@
         x = torch.where(peak > 1.0, x / peak, x)
-        return x[: len(x) // 2]
+        return x[: x.shape[0] // 2]
\x20
"""


def branching(layer):
    return Culprit(
        kind=Kind.VALUE_BRANCH,
        reason="branches on a tensor's value",
        advice="Use `torch.where`.",
        module=f"layers.{layer}",
        module_type="Layer",
        file="stack.py",
        line=4,
        excerpt=Excerpt("stack.py", 1, tuple(SOURCE.splitlines()[:6])),
    )


STATEFUL = Culprit(
    kind=Kind.PYTHON_STATE, reason="counts its calls", module="", module_type="Stack"
)
BRANCH = Fix(
    summary="Replace the branch with `torch.where`.",
    culprits=[branching(layer) for layer in range(7)],
    diff=BRANCH_DIFF,
    checked="Checked on 2 input sets, and on both sides of the branch.",
)
LENGTH = Fix(summary="Read the length from the shape.", diff=LENGTH_DIFF)
OPSET = Fix(summary="Export with opset 23.", code="opset_version = 23")

_LAYER = {"subject": "layers.0 (Layer)", "where": "stack.py:4"}
REJECTED = Attempt(
    summary="Use `torch.cond`.",
    result=AttemptResult.REJECTED,
    detail="A side returns its input.",
    seconds=0.4,
    **_LAYER,
)
KEPT = Attempt(summary=BRANCH.summary, result=AttemptResult.KEPT, seconds=1.2, **_LAYER)
DECLINED = Attempt(
    subject="Stack itself",
    summary="Rewrite the counter.",
    result=AttemptResult.DECLINED,
    detail="It is Python state.",
)


def repaired(*fixes):
    report = layered(7)
    return replace(
        report,
        groups=[replace(report.groups[0], script=SCRIPT)],
        fixes=[*fixes] or [BRANCH, LENGTH, OPSET],
        attempts=(REJECTED, KEPT),
    )


def unfixed():
    return replace(layered(7), outcome=Outcome.EXPORT_FAILED, culprits=BRANCH.culprits)


def incomplete():
    fix = replace(BRANCH, is_complete=False, checked="No input took the other side.")
    limit = Limit(text="One side of a branch was never run", effect=Effect.UNCHECKED)
    return replace(repaired(fix), limits=[limit])


def partial():
    return replace(
        repaired(BRANCH),
        outcome=Outcome.EXPORT_FAILED,
        culprits=[STATEFUL],
        attempts=(REJECTED, KEPT, DECLINED),
    )


def fruitless():
    return replace(unfixed(), attempts=(REJECTED, DECLINED))


def worded_repair(text):
    """A partial repair with ``text`` wherever a model's own words can appear."""
    culprit = replace(branching(0), module=text, reason=text, file=text)
    diff = f"--- a/{text}\n+++ b/{text}\n@@ -1 +1 @@\n-{text}\n+f({text})\n"
    words = {"summary": text, "checked": text, "culprits": [culprit]}
    return replace(
        partial(),
        fixes=[
            Fix(diff=diff, **words),
            Fix(code=text, **words),
            Fix(diff=text, **words),
        ],
        attempts=(
            replace(REJECTED, subject=text, where=text, summary=text, detail=text),
        ),
    )
