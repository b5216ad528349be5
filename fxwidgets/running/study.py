"""The eager stage of a run, and the trials that follow from it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from fxwidgets.checking import patches
from fxwidgets.checking.attempt import Rig
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.compat.pytrees import CACHE_SETUP, is_cache, register_caches
from fxwidgets.compat.torch_caches import leftovers_dropped
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.records.report import Group
from fxwidgets.running import interrupts
from fxwidgets.running.job import Job
from fxwidgets.running.journal import Journal
from fxwidgets.targets import registry
from fxwidgets.tracing import shape_specs
from fxwidgets.tracing.specimen import Specimen
from fxwidgets.tracing.trace import EagerRun, run_eagerly
from fxwidgets.values.inputs import InputSet, grouped
from fxwidgets.values.nested import objects_in

MAX_GROUPS = 16

_FLOATS = {
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float32": torch.float32,
}


@dataclass(frozen=True)
class Study:
    """A model that has run eagerly, ready to be exported.

    Attributes:
        groups: The indices of the input sets that share a structure.
        setup: The code that did for this run what the user's own export needs too.
    """

    job: Job
    rig: Rig
    eager: EagerRun
    groups: list[list[int]]
    setup: str | None


@contextmanager
def studied(job: Job, journal: Journal) -> Iterator[Study]:
    """Run the model eagerly. After the block, nothing shows that anything ran."""
    diagnostics = DiagnosticLog(job.options.verbosity)
    for earlier in journal.report.diagnostics:
        diagnostics.keep(earlier)
    try:
        with (
            without_fake_mode(),
            interrupts.guarded() as restorers,
            leftovers_dropped(),
            diagnostics.capturing(),
        ):
            specimen = Specimen(job.model, job.input_sets)
            restorers.append(specimen.state.restore)
            journal.begin("Running the model")
            yield _study(job, specimen, diagnostics)
    finally:
        journal.found(diagnostics=diagnostics.result())


def plan(study: Study, indices: list[int]) -> tuple[Group, ExportRequest]:
    """What to export for one group of input sets."""
    specimen = study.rig.specimen
    specimen.prelude = (
        specimen.input_sets[: indices[0]] if study.rig.is_stateful else ()
    )
    originals = {index: specimen.input_sets[index] for index in indices}
    with patches.active(study.rig.patches) as rewrite:
        input_sets = {index: rewrite(each) for index, each in originals.items()}
        group, trial = _with_shapes(study, input_sets)
    return group, replace(trial, originals=originals)


def _study(job: Job, specimen: Specimen, diagnostics: DiagnosticLog) -> Study:
    options = job.options
    eager = run_eagerly(specimen, flops=options.flops, for_export=True)
    names = {s.dtype for v in eager.trace.visits for s in (v.outputs or {}).values()}
    dtypes = [_FLOATS[name] for name in names & _FLOATS.keys()]
    dtypes += {parameter.dtype for parameter in job.model.parameters()}
    rig = Rig(
        specimen,
        job.target,
        registry.graph_target(job.target),
        options.patches,
        options.passes,
        options.check,
        options.tolerance.through(dtypes),
        int(options.memory_budget),
        diagnostics,
        eager.is_stateful,
    )
    objects = [*eager.output_objects, *objects_in([s[:] for s in job.input_sets[:100]])]
    needs_caches = job.target.capture.takes_pytrees and any(map(is_cache, objects))
    setup = CACHE_SETUP if needs_caches and register_caches(job.model) else None
    return Study(job, rig, eager, grouped(specimen.input_sets), setup)


def _with_shapes(
    study: Study, input_sets: dict[int, InputSet]
) -> tuple[Group, ExportRequest]:
    model, options, indices = study.job.model, study.job.options, [*input_sets]
    if not options.infers_shapes:
        try:
            return _with_given_shapes(study, input_sets)
        except Exception as error:
            message = (
                f"dynamic_shapes does not fit input set {indices[0]}, so they are "
                f"inferred for its group: {error}"
            )
            study.rig.diagnostics.add("dynamic-shapes", logging.WARNING, message)
    axes = shape_specs.varying_axes([*input_sets.values()])
    index = shape_specs.best_example(input_sets, axes)
    example, group = input_sets[index], Group(input_sets=indices, example=index)
    extra = shape_specs.extra_keywords(model, example)
    module = (
        shape_specs.with_plain_signature(model, example)
        if extra and any(axes)
        else model
    )
    spec = shape_specs.shape_spec(module, example, axes, [()] * len(axes))
    shapes = None if spec.is_static else shape_specs.to_torch(spec)
    if module is not model:
        study.rig.diagnostics.add(
            "dynamic-shapes",
            logging.WARNING,
            f"torch.export accepts no dynamic_shapes here, because {extra[0]!r} "
            "goes into **kwargs. It was exported through a forward that names each "
            "argument; write one like it for your own export.",
        )
    elif not spec.is_static:
        small = [shape_specs.small_axes(each, axes) for each in input_sets.values()]
        auto = [
            tuple(sorted({a for each in same for a in each}))
            for same in zip(*small, strict=True)
        ]
        group = replace(
            group, shapes=shape_specs.shape_spec(model, example, axes, auto)
        )
    return group, ExportRequest(module, input_sets, index, axes, shapes)


def _with_given_shapes(
    study: Study, input_sets: dict[int, InputSet]
) -> tuple[Group, ExportRequest]:
    model, given = study.job.model, study.job.options.dynamic_shapes
    first = next(iter(input_sets.values()))
    axes = shape_specs.given_axes(model, first, given)
    index = shape_specs.best_example(input_sets, axes)
    spec = shape_specs.resolved(model, first, given)
    plain = (
        shape_specs.shape_spec(model, first, axes, [()] * len(axes))
        if any(axes)
        else None
    )
    group = Group(
        input_sets=[*input_sets], example=index, shapes=plain, given_shapes=spec
    )
    return group, ExportRequest(model, input_sets, index, axes, spec)
