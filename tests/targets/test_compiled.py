"""How much ``torch.compile`` compiled, and the options that it gets."""

import pytest
import torch
from torch import nn
from torch._inductor import compile_fx

from tests.exploring import explore, is_marked

SETS = [torch.randn(2, 4), torch.randn(3, 4), torch.randn(5, 4)]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4)

    def forward(self, x):
        return self.lstm(x)[0]  # <- fault


def gate(x):
    x = x.sin()
    if x.abs().sum() > 0:
        x = x.cos()
    return x


def smooth(x):
    return x.sin().cos()


def compiled(model, inputs=SETS, **options):
    given = {"backend": "eager", **options}
    return explore(model, inputs, exporter="inductor", exporter_kwargs=given)


def test_a_whole_graph_is_a_quiet_green():
    report = compiled(smooth)

    assert report.notes == ("Compiled: 1 graph with 2 operators, and no graph break.",)
    assert (report.outcome, report.limits) == ("ok", [])


def test_a_graph_break_has_its_line_in_every_run():
    for _ in range(2):
        note = compiled(gate).notes[0]

        assert note.startswith("Compiled: 2 graphs with 5 operators, and 1 graph break")
        assert f"test_compiled.py:{gate.__code__.co_firstlineno + 2}" in note


def test_a_model_with_nothing_compiled_has_a_limit_at_the_break():
    for _ in range(2):
        (limit,) = compiled(Recurrent().eval()).limits

        assert limit.text.startswith("Nothing was compiled")
        assert is_marked(limit)


@pytest.mark.parametrize(
    ("model", "options"), [(nn.LSTM(4, 4).eval(), {}), (smooth, {"disable": True})]
)
def test_so_has_one_that_dynamo_never_enters(model, options):
    (limit,) = compiled(model, **options).limits

    assert limit.text.startswith("Nothing was compiled")


def test_dynamic_false_is_not_overridden_by_inferred_axes():
    assert (
        "It recompiled for 2 other input sets." in compiled(smooth, dynamic=False).notes
    )


def test_a_fall_back_to_eager_past_the_recompile_limit_is_a_limit():
    (limit,) = compiled(smooth, dynamic=False, recompile_limit=2).limits

    assert limit.text == "Some inputs run in eager mode, with no compiled code"


def test_a_mark_on_an_input_is_kept():
    sizes = []

    def backend(graph, inputs):
        sizes.extend(value for value in inputs if isinstance(value, torch.SymInt))
        return graph

    x = torch.randn(3, 4)
    torch._dynamo.mark_dynamic(x, 1)

    assert compiled(smooth, x, backend=backend).outcome == "ok"
    assert [size.node.hint for size in sizes] == [4]


def test_inductor_gets_every_option(monkeypatch):
    seen, filtered = [], []

    def record(graph, inputs, **options):
        seen.append(options)
        return graph

    def keep_all(guards):
        filtered.append(guards)
        return [True] * len(guards)

    monkeypatch.setattr(compile_fx, "compile_fx", record)
    options = {"epilogue_fusion": False, "guard_filter_fn": keep_all}

    report = compiled(smooth, backend="inductor", options=options, name="region")

    assert report.outcome == "ok"
    assert seen == [
        {"config_patches": {"epilogue_fusion": False}, "compile_region_name": "region"}
    ]
    assert filtered
    assert "guard_filter_fn" in options


def test_options_that_torch_refuses_together_fail_here_too():
    report = compiled(smooth, backend="inductor", mode="default", options={})

    assert "Either mode or options" in report.groups[0].failure


def test_the_sizes_of_an_earlier_run_make_no_axis_dynamic():
    given = []

    def backend(graph_module, example_inputs):
        given.append([type(each) for each in example_inputs])
        return graph_module

    def model(x):
        return x.sin()

    for size in (2, 3):
        options = {"exporter": "inductor", "exporter_kwargs": {"backend": backend}}
        assert explore(model, torch.ones(size), **options).outcome == "ok"

    assert given == [[torch.Tensor], [torch.Tensor]]
