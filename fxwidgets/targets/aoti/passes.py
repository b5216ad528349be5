"""Which of Inductor's passes changes the results. No step compiles."""

from collections.abc import Iterator
from dataclasses import replace

from fxwidgets.bisection.search import Search
from fxwidgets.checking.check import check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.compat.pass_seams import FLAT_INDUCTOR_STAGES
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import reworded
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Outcome
from fxwidgets.targets.aoti.lowered import InductorGraph

_TITLE = "Inductor's passes, each against eager"


def with_wrong_pass(
    context: RunContext, failed: ExportResult, found: list[Culprit]
) -> list[Culprit]:
    """The culprits as faults of the first pass that makes the results differ, if any.

    Args:
        failed: An export of the lowered graph.
        found: Its wrong uses of one operator.
    """
    recorder = context.recorder(runnable=True)
    lowered = export(context, failed.request, recorder)
    program, log = lowered.program, recorder.log
    if not isinstance(program, InductorGraph) or not (passes := [*_changing(log)]):
        return found

    def run(index: int, side: int) -> ExportResult:
        result = ExportResult(lowered.request, lowered.observer)
        result.program = program.with_graph(recorder.graphs(index)[side])
        check(context, result)
        return result

    if run(passes[0], 0).failed:  # Decomposition is at fault.
        return found
    items = tuple(Item(log[i].name, log[i].stage, pass_index=i) for i in passes)
    search = Search(Bisection("passes", "sequential", _TITLE, items), context.listen)
    blamed: list[Culprit] = []
    for place, index in enumerate(passes):
        result = run(index, 1)
        what = f"the graph after {log[index].name}"
        search.record([(place, place + 1)], what, result.error or result.differences)
        if result.outcome == Outcome.MISMATCH:
            blamed = [_blamed(context, each, log[index].name, index) for each in found]
        if result.failed:
            break
    search.finish(blamed)
    return blamed or found


def _changing(log: PassLog) -> Iterator[int]:
    """The innermost passes that changed a graph whose inputs are the package's."""
    depths = [record.depth for record in log] + [0]
    begun = False
    for index, record in enumerate(log):
        # What comes between the stages before the first of these is decomposition.
        begun = begun or (record.stage in FLAT_INDUCTOR_STAGES and record.depth > 0)
        if begun and record.changed and depths[index + 1] <= record.depth:
            yield index


def _blamed(context: RunContext, found: Culprit, name: str, index: int) -> Culprit:
    where = f" of `{found.op}`" + (f" in `{found.module}`" if found.module else "")
    fault = catalogue.WRONG_EXPORTER_PASS.format(where=where)
    evidence = "The graph before it gives the right outputs, and the next does not."
    found = replace(found, pass_name=name, pass_index=index)
    return reworded(
        found, fault, context.target, evidence=f"{evidence} {found.evidence}"
    )
