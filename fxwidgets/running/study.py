"""The eager stage of a run, and the trials that follow from it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from fxwidgets.compat.pytrees import CACHE_SETUP, is_cache, register_caches
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.exporters import patches
from fxwidgets.exporters.attempt import Rig, Trial
from fxwidgets.exporters.results import named_inputs
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Group
from fxwidgets.running import interrupts
from fxwidgets.running.job import Job
from fxwidgets.running.journal import Journal
from fxwidgets.tracing import shape_specs
from fxwidgets.tracing.specimen import Specimen
from fxwidgets.tracing.trace import EagerRun, run_eagerly
from fxwidgets.values.inputs import InputSet, by_name, describe, grouped, signature_of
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
        with interrupts.guarded() as restorers, diagnostics.capturing():
            specimen = Specimen(job.model, job.input_sets)
            restorers.append(specimen.state.restore)
            journal.begin("Running the model")
            yield _study(job, specimen, diagnostics)
    finally:
        journal.found(diagnostics=diagnostics.result())


def plan(study: Study, indices: list[int]) -> tuple[Group, Trial]:
    """What to export for one group of input sets."""
    specimen = study.rig.specimen
    specimen.prelude = (
        specimen.input_sets[: indices[0]] if study.rig.is_stateful else ()
    )
    originals = {index: specimen.input_sets[index] for index in indices}
    with patches.active(study.rig.patches) as rewrite:
        input_sets = {index: rewrite(each) for index, each in originals.items()}
        group, trial = _with_shapes(study, input_sets)
    label = _label(study, indices) if len(study.groups) > 1 else ""
    return replace(group, label=label), replace(trial, originals=originals)


def _study(job: Job, specimen: Specimen, diagnostics: DiagnosticLog) -> Study:
    options = job.options
    eager = run_eagerly(specimen, flops=options.flops)
    names = {s.dtype for v in eager.trace.visits for s in (v.outputs or {}).values()}
    dtypes = [_FLOATS[name] for name in names & _FLOATS.keys()]
    dtypes += {parameter.dtype for parameter in job.model.parameters()}
    rig = Rig(
        specimen,
        job.exporter,
        options.exporter_kwargs,
        options.patches,
        options.passes,
        options.check,
        options.tolerance.through(dtypes),
        int(options.memory_budget),
        diagnostics,
        eager.is_stateful,
    )
    objects = [*eager.output_objects, *objects_in([s[:] for s in job.input_sets[:100]])]
    needs_caches = job.exporter.capture in ("export", "unknown") and any(
        map(is_cache, objects)
    )
    setup = CACHE_SETUP if needs_caches and register_caches(job.model) else None
    return Study(job, rig, eager, grouped(specimen.input_sets), setup)


def _with_shapes(study: Study, input_sets: dict[int, InputSet]) -> tuple[Group, Trial]:
    model, options, indices = study.job.model, study.job.options, [*input_sets]
    if not options.infers_shapes:
        try:
            return _with_given_shapes(study, input_sets)
        except Exception as error:
            message = f"dynamic_shapes does not fit input set {indices[0]}, so it is inferred there: {error}"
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
            f"torch.export accepts no dynamic_shapes for this call, because {extra[0]!r} "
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
    return group, Trial(module, input_sets, index, axes, shapes)


def _with_given_shapes(
    study: Study, input_sets: dict[int, InputSet]
) -> tuple[Group, Trial]:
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
    return group, Trial(model, input_sets, index, axes, spec)


def _label(study: Study, indices: list[int]) -> str:
    """The input sets, and the arguments that tell them from the other groups."""
    model, input_sets = study.job.model, study.job.input_sets
    signature = signature_of(model.forward)
    firsts = [by_name(signature, input_sets[g[0]]) for g in study.groups[:MAX_GROUPS]]
    own = by_name(signature, input_sets[indices[0]])

    def form(value: object) -> object:
        return (
            (value.dtype, value.dim())
            if isinstance(value, torch.Tensor)
            else describe(value)
        )

    names = dict.fromkeys(name for each in firsts for name in each)
    telling = [n for n in names if len({form(each.get(n)) for each in firsts}) > 1]
    facts = [f"{n}={describe(own[n])}" if n in own else f"no {n}" for n in telling[:2]]
    is_run = indices == [*range(indices[0], indices[-1] + 1)]
    numbers = (
        f"{indices[0]}–{indices[-1]}" if is_run else ", ".join(map(str, indices[:6]))
    )
    sets = f"Input set {indices[0]}" if len(indices) == 1 else f"Input sets {numbers}"
    return f"{sets} ({', '.join(facts)})" if facts else sets


def opening_notes(study: Study) -> Iterator[str]:
    """What qualifies any verdict on this model with these inputs."""
    job, specimen = study.job, study.rig.specimen
    if any(
        m.training
        for m in job.model.modules()
        if not isinstance(m, torch.fx.GraphModule) and type(m) is not torch.nn.Module
    ):
        yield "The model is in training mode, and was explored so. For inference, call `model.eval()` first."
    has_variety = any(
        any(shape_specs.varying_axes([specimen.input_sets[i] for i in g]))
        for g in study.groups
    )
    if (
        job.options.infers_shapes
        and not has_variety
        and any(named_inputs(job.model, job.input_sets[0]))
    ):
        why = (
            "With one input set"
            if len(job.input_sets) == 1
            else "As no size differs between input sets of one structure"
        )
        yield f"{why}, nothing dynamic was checked. To check it, pass a list of input sets of different sizes."
    if len(study.groups) > MAX_GROUPS:
        yield (
            f"The input sets have {len(study.groups)} structures, since a number or flag "
            f"that differs makes another. Only the first {MAX_GROUPS} were exported."
        )
    if study.eager.is_truncated:
        yield f"Only the first {counted(len(study.eager.trace.visits), 'call')} of modules are described."
    if specimen.weightless and specimen.weightless.made_up:
        yield "The model reads values, which it does not have, so the shapes follow made-up ones."
    if job.options.patches:
        yield "It was exported with your patches, and compared with the model without them."
