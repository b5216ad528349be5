"""The scripts of ``precision`` culprits, whose noise only the whole model shows."""

from collections.abc import Sequence
from dataclasses import replace

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.reproducer import (
    Reproduction,
    export_reproducer,
    without_options,
)
from fxwidgets.checking.request import ExportRequest
from fxwidgets.faults.scripts.calls import calls_source, define_run
from fxwidgets.faults.scripts.comparison import define_assert_sqnr
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.precision.reference import Reference
from fxwidgets.records.culprits import Culprit

_COMPARE = """\
for call, given in zip(calls, reference_calls):
    assert_close(run(module, call), run(reference, given))"""


def with_quantizing_script(
    culprits: Sequence[Culprit], context: RunContext, request: ExportRequest
) -> list[Culprit]:
    """One script for them all, which calibrates on every input set as the run did."""
    what = Reproduction(
        module=context.runner.model,
        target=without_options(context.target, ()),
        options=context.options,
        tolerance=(0.0, 0.0),
        setup=context.setup,
        is_stateful=context.eager_run.is_stateful,
    )
    if not context.options.patches:
        request = replace(request, originals=None)
    script = export_reproducer(culprits[0], what, [request])
    return [replace(each, script=script) for each in culprits]


def with_reference_script(
    culprits: Sequence[Culprit], context: RunContext, reference: Reference, index: int
) -> list[Culprit]:
    """One script for them all, which compares the two models in eager mode."""
    script, given = (
        StandaloneScript(needs_values=True),
        context.runner.input_sets[index],
    )
    define_run(script)
    define_assert_sqnr(script, context.options.least_sqnr)
    lines = [
        f"calls = {calls_source(script, [given])}",
        f"reference_calls = {calls_source(script, [reference.widened(given)])}",
    ]
    script.define("module", context.runner.model)
    script.define("reference", reference.runner.model)
    headline = "The model's results are too far from the reference's."
    made = script.reproducer(headline, ["\n".join(lines), _COMPARE], "model")
    return [replace(each, script=made) for each in culprits]
