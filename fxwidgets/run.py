"""A run, from top to bottom."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fxwidgets.records.events import Listener
from fxwidgets.records.report import Report
from fxwidgets.running.crashes import note_failure, report_failure
from fxwidgets.running.isolation import run_in_child
from fxwidgets.running.job import Job, prepare
from fxwidgets.running.progress import progress_bar
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.running.stages import Stages, eager_run
from fxwidgets.running.submodules import export_each


def explore(model: object, inputs: object, **options: Any) -> Report:
    """Find out whether a model exports and still computes the same, and if not, why.

    A model that fails is a result. Only misuse raises, before anything runs.

    >>> import torch
    >>> class Gate(torch.nn.Module):
    ...     def forward(self, x):
    ...         return x if x.sum() > 0 else -x
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 4), Gate()).eval()
    >>> report = explore(model, torch.ones(3, 4), progress=False)
    >>> report.outcome, report.culprits[0].module
    ('export_failed', '1')

    Args:
        model: A module, function, bound method or ``ExportedProgram``.
        inputs: A tensor, a tuple of arguments, a mapping of keyword arguments, an
            ``(args, kwargs)`` pair, or a list of those for several input sets.

    Keyword Args:
        exporter: ``"fx"`` (the default), ``"onnx_dynamo"`` or ``"onnx"``,
            ``"torch_script"``, ``"inductor"``, ``"aoti"``, ``"executorch"``, or a
            function
            ``(module, args, kwargs=..., dynamic_shapes=..., **exporter_kwargs)``.
        exporter_kwargs: Passed on to the exporter, such as ``{"strict": True}``.
        artifact: The path of an ``.onnx``, ``.pt2`` or ``.pte`` file to compare with
            the model. Nothing is exported. Loading a ``.pt2`` runs code from it.
        dynamic_shapes: ``"infer"`` (the default) keeps dynamic what differs between
            input sets. Or ``None``, or a specification in any form that the
            exporter takes. ``dynamic_axes`` goes in ``exporter_kwargs``.
        passes: Your own FX passes, to run after capture.
        quantizer: ``"int8"``, a PT2E quantizer or a function that makes one. The graph
            is calibrated on the input sets, converted, and then exported.
        reference: Another model to compare the export with, such as the float original.
        min_sqnr: The least SQNR of each result, in dB. Giving it judges by that. With
            a ``quantizer`` or a ``reference`` it is 20 by default.
        decompose: For ``"fx"``, whether to show the passes to Core ATen as well.
        atol, rtol: The tolerances; by default from each result's scale and precision.
        check: Whether to run the export and compare it with the model.
        probe: Whether to look for limits by running a passing export on other sizes.
        patches: Functions that each make a context to be active around every export.
        flops: Whether to count each module's floating-point operations.
        verbosity: The lowest ``logging`` level of diagnostic to keep.
        memory_budget: The bytes of captured values to hold at once; 1 GiB by default.
        progress: Whether to show a progress bar.
        isolate: Whether to run in a child process, which may crash without harm.
        timeout: The seconds after which to give up. It implies ``isolate``.
    """
    job = prepare(model, inputs, options)
    with progress_bar(shown=job.options.progress) as listen:
        return run(job, listen)


def run(job: Job, listen: Listener) -> Report:
    """Run the job. ``listen`` gets results at once, so an interrupt loses none."""
    builder = ReportBuilder(job.first_report(), listen)
    with builder.timed():
        if not job.options.is_isolated:
            _run(job, builder)
        elif failure := run_in_child(partial(_run, job), builder, job):
            report_failure(job, builder, failure)
    return builder.report


def _run(job: Job, builder: ReportBuilder) -> None:
    with eager_run(job, builder) as context:
        stages = Stages(context, builder)
        stages.show_modules()
        if stages.blame_eager_error():
            return
        for group in stages.groups():
            result = stages.export(group)
            if stages.blame_refused_control_flow(result):
                return
            stages.write_script(group, result, job.conversion)
            with stages.loaded(result) as program:
                stages.run_and_compare(group, result, program)
                if program and not result.failed:
                    stages.probe(group, result, program)
                if program and not result.failed:
                    stages.compare_with_reference(result, program)
            stages.measure_noise()
            if result.failed:
                stages.blame(group, result)
            else:
                stages.measure_modules(result)
        stages.conclude()
        if job.options.decompose and job.target.decomposes:
            stages.decompose()


def export_alone(
    job: Job, report: Report, paths: Sequence[str] | None, listen: Listener
) -> Report:
    """Export these submodules, or else all, one by one, and update ``report``."""
    job.require_export("Exporting a module alone")
    builder = ReportBuilder(report, listen)
    work = partial(export_each, job, paths)
    if not job.options.is_isolated:
        work(builder)
    elif failure := run_in_child(work, builder, job):
        note_failure(builder, failure)
    return builder.report
