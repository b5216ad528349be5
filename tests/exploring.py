"""``explore`` as the tests call it, and what they ask of every report."""

import linecache

import torch

import fxwidgets


def quietly(run, model, inputs, **options):
    """A quiet run, which must not have tripped over a bug of its own."""
    defaults = {"progress": False, "decompose": False}
    report = run(model, inputs, **defaults | options)
    bugs = [d for d in report.diagnostics if d.rule == "internal-error"]
    assert not bugs, bugs[0].sections[0].text
    return report


def explore(model, inputs, **options):
    return quietly(fxwidgets.explore, model, inputs, **options)


def is_marked(culprit):
    """Whether the culprit's line is one that the test has marked as the fault."""
    return "# <- fault" in linecache.getline(culprit.file or "", culprit.line or 0)


def fingerprint(model):
    """All that a run must leave as it was in a model."""
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    return (
        {
            name: (id(t), type(t), t.requires_grad, t.grad, t.detach().tolist())
            for name, t in tensors.items()
        },
        {
            path: (
                type(module).forward,
                {k: _plain(v) for k, v in vars(module).items()},
            )
            for path, module in model.named_modules()
        },
        torch.get_rng_state().tolist(),
    )


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else id(value)
