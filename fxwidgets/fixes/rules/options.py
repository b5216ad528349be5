"""Options of the exporter, and of a transformers model."""

from collections.abc import Iterator

from fxwidgets.compat.dynamic_shapes import SIZE_OBLIVIOUS
from fxwidgets.compat.script_helpers import implementation_of, implemented
from fxwidgets.fixes.candidates import Candidate, Code
from fxwidgets.fixes.site import Site
from fxwidgets.records.culprits import Kind
from fxwidgets.records.modules import ancestors

_IMPLEMENTATIONS = {
    "attn_implementation": ("attention", ("eager",)),
    "experts_implementation": ("experts", ("batched_mm", "eager")),
}


def of_the_target(site: Site) -> Iterator[Candidate]:
    target = site.context.target
    options = {**target.options, **site.changes.options["exporter_kwargs"]}
    for remedy in target.with_options(options).remedies(site.culprit):
        yield Candidate(
            summary=remedy.summary,
            options={"exporter_kwargs": remedy.options} if remedy.options else {},
            contexts=[Code(remedy.context, remedy.helpers)] if remedy.context else [],
            shown=(
                remedy.context
                and f"with {remedy.context}:  # The script defines it.\n    ..."
            )
            or f"exporter_kwargs={dict(remedy.options)!r}",
            is_local=not site.culprit.pass_name,
        )


def size_oblivious(site: Site) -> Iterator[Candidate]:
    """Torch's operators guard that a derived size is not 1, unless told not to."""
    is_in_operator = site.culprit.reason.startswith("calls an operator")
    if is_in_operator and site.context.target.capture.symbolic:
        yield Candidate(
            summary="Export with no special case for sizes of 1",
            contexts=[Code(SIZE_OBLIVIOUS)],
            shown=f"with {SIZE_OBLIVIOUS}:\n    ...",
        )


def of_transformers(site: Site) -> Iterator[Candidate]:
    """Another implementation of the attention or the experts that hold the culprit."""
    modules = site.context.modules
    around = [modules[p] for p in (*ancestors(site.path), site.path) if p in modules]
    names = " ".join(type(each).__name__ for each in around).lower()
    for option, (part, choices) in _IMPLEMENTATIONS.items():
        # A view that fails may come well after the attention that gave its strides.
        is_view = part == "attention" and site.culprit.kind == Kind.VIEW_LAYOUT
        has_option = any(implementation_of(each, option) for each in around)
        for choice in choices if has_option and (is_view or part in names) else ():
            candidate = Candidate(
                summary=f'Use transformers\' `{option}="{choice}"`',
                contexts=[
                    Code(f'implemented(model, "{option}", "{choice}")', [implemented])
                ],
                shown=f'from_pretrained(..., {option}="{choice}")',
                is_checked_whole=True,  # The masks that the model makes change too.
            )
            changed = site.workspace.changes([*site.changes.candidates, candidate])
            model = site.trial.unharnessed()
            if model.functions_run(changed) != model.functions_run(site.changes):
                yield candidate
