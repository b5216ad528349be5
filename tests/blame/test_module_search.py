from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests import export_cases as cases
from tests import more_cases, tiny_models
from tests.exploring import explore, fingerprint, is_marked
from tests.export_cases import Mlp, Net, seeded

FAULTS = (
    *(cases.PeakLimiter, cases.Ponder, cases.MedianCentre, cases.ShiftRight),
    *(cases.LongInputDamper, cases.FadeIn, cases.FiniteCheck, cases.SoftClip),
)
HEALTHY = (Mlp, nn.Tanh, cases.NoisyNorm, more_cases.Unpacks, more_cases.RunningSum)
trees = st.recursive(
    st.sampled_from(HEALTHY) | st.sampled_from(FAULTS),
    lambda parts: st.lists(parts, min_size=1, max_size=3),
    max_leaves=5,
)


def build_model(tree):
    return nn.Sequential(*map(build_model, tree)) if isinstance(tree, list) else tree()


@pytest.mark.slow
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(trees, min_size=1, max_size=3))
def test_what_was_planted_in_a_random_model_is_blamed_and_nothing_else(tree):
    model, inputs = seeded(lambda: build_model(tree))()
    planted = {path for path, m in model.named_modules() if type(m) in FAULTS}
    before = fingerprint(model)

    report = explore(model, inputs)

    assert {culprit.module for culprit in report.culprits} == planted
    assert (report.outcome == "ok") == (not planted)
    assert fingerprint(model) == before


def test_each_module_has_the_status_that_was_shown_for_it():
    model, inputs = seeded(lambda: Net(None, cases.HardRouter()))()
    model.spare = nn.Linear(1, 1)

    tree = explore(model, inputs).modules

    assert tree["blocks.1.mixer"].status == "culprit"
    above = {tree[path].status for path in ("", "blocks", "blocks.1")}
    assert above == {"contains a culprit"}
    assert tree["blocks.0"].status == "exported inside its parent"
    assert tree["blocks.1.mixer.gate"].status == "exported inside its parent"
    assert tree["spare"].status == "never called"


def test_the_search_shows_the_failure_and_then_the_rest_passing():
    report = explore(*seeded(lambda: Net(None, cases.PeakLimiter()))())

    (search,) = report.bisections
    assert [step.result for step in search.steps] == ["crash", "pass"]
    tried = {i.name for a, b in search.steps[1].ranges for i in search.items[a:b]}
    assert "blocks.1.mixer" not in tried
    assert {"blocks.1", "blocks.1.mixer.proj"} <= tried
    assert search.finished
    assert "data-dependent" in str(report.culprits[0].exception)
    assert any(node.module == "blocks.1.mixer" for node in report.traced_graph.nodes)


@pytest.mark.slow
def test_a_fault_in_every_layer_of_a_decoder_is_found_past_its_cache():
    model = tiny_models.llama(3)
    for layer in model.model.layers:
        layer.self_attn.__class__ = tiny_models.CheckedAttention

    report = explore(model, tiny_models.token_sets())

    paths = [f"model.layers.{i}.self_attn" for i in range(3)]
    assert [culprit.module for culprit in report.culprits] == paths
    assert all(map(is_marked, report.culprits))
    assert report.rest_exports


def refusing(operator):
    """An exporter whose errors give no hint of where the fault is."""

    def export(module, args, **options):
        program = torch.export.export(module, args, **options)
        if any(node.target is operator for node in program.graph.nodes):
            raise RuntimeError("unsupported model")
        return program

    return export


@pytest.mark.slow
def test_with_no_evidence_the_tree_is_searched():
    exporter = refusing(torch.ops.aten.cummax.default)
    build = seeded(lambda: Net(cases.RunningPeak(), None, cases.RunningPeak()))

    report = explore(*build(), exporter=exporter)

    assert [c.module for c in report.culprits] == ["blocks.0.mixer", "blocks.2.mixer"]
    assert {c.op for c in report.culprits} == {"aten.cummax"}
    assert all(map(is_marked, report.culprits))


def test_an_exporter_that_fails_on_everything_blames_no_module():
    def broken(module, args, **options):
        raise OSError("no licence")

    (culprit,) = explore(*seeded(lambda: Net(None))(), exporter=broken).culprits

    assert (culprit.module, culprit.line) == (None, None)
    assert "no licence" in culprit.reason


def test_an_exporter_that_cannot_take_a_harness_blames_no_healthy_module():
    def symbolic(module, args, **options):
        return torch.fx.symbolic_trace(module)

    build = seeded(lambda: Net(cases.PeakLimiter(), None, cases.FiniteCheck()))

    culprits = explore(*build(), exporter=symbolic).culprits

    assert [c.module for c in culprits] == ["blocks.0.mixer", "blocks.2.mixer"]


def test_a_range_that_an_input_set_exceeds_is_no_fault_of_a_submodule():
    spec = {"x": {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim("seq", max=6)}}

    (culprit,) = explore(*seeded(lambda: Net(None))(), dynamic_shapes=spec).culprits

    assert culprit.module == ""
    assert "`dynamic_shapes`" in culprit.advice


def test_the_rest_is_not_cleared_if_it_may_have_specialised_a_dynamic_size():
    model = nn.Sequential(cases.PeakLimiter(), cases.ShiftRight()).eval()
    spec = {"input": {0: torch.export.Dim("batch")}}

    report = explore(model, torch.ones(2, 4, 8), dynamic_shapes=spec)

    assert report.rest_exports is None
    assert report.modules["1"].status == "not tried"


def test_a_small_memory_budget_keeps_the_first_culprit_and_says_what_is_untested():
    build = seeded(lambda: Net(cases.PeakLimiter(), cases.MedianCentre()))

    report = explore(*build(), memory_budget=100)

    assert [culprit.module for culprit in report.culprits] == ["blocks.0.mixer"]
    assert report.rest_exports is None
    assert "memory-budget" in [found.rule for found in report.diagnostics]


def test_a_given_specification_is_checked_with_one_input_set():
    build = seeded(lambda: Net(None, cases.ShiftRight()), sizes=((2, 4),))
    spec = {"x": {0: torch.export.Dim("batch")}}

    report = explore(*build(), dynamic_shapes=spec)

    assert [(c.module, is_marked(c)) for c in report.culprits] == [
        ("blocks.1.mixer", True)
    ]
    assert report.rest_exports
    assert report.dynamic_shapes is spec


def test_a_static_export_of_varying_inputs_is_blamed_on_the_option():
    report = explore(*seeded(lambda: Net(None))(), dynamic_shapes=None)

    assert report.outcome == "run_failed"
    assert "`dynamic_shapes`" in report.culprits[0].reason
    assert report.culprits[0].line is None


def test_code_with_no_source_gets_its_kind_and_no_line():
    namespace = {}
    exec("def model(x): return x / 2 if x.max() > 1 else x", namespace)

    (culprit,) = explore(namespace["model"], torch.ones(2)).culprits

    assert (culprit.kind, culprit.line) == ("value-branch", None)
    assert "No line was established" in str(culprit)


def test_a_module_that_holds_its_parent_is_named():
    model = nn.Sequential(nn.Linear(2, 2)).eval()
    model[0].owner = model

    (culprit,) = explore(model, torch.ones(2)).culprits

    assert culprit.module == "0"
    assert "`owner`" in culprit.reason


def test_a_patch_is_active_for_the_export_and_not_for_the_reference():
    def limited(self, x):
        x = self.proj(x)
        return x / x.abs().max().clamp(min=1)

    def patch(forward):
        return lambda: mock.patch.object(cases.PeakLimiter, "forward", forward)

    model, inputs = seeded(lambda: Net(cases.PeakLimiter()))()

    assert explore(model, inputs, patches=[patch(limited)]).outcome == "ok"
    wrong = explore(model, inputs, patches=[patch(lambda self, x: x)])
    assert wrong.outcome == "mismatch"
    assert [culprit.module for culprit in wrong.culprits] == ["blocks.0.mixer"]
    assert "patch" in wrong.culprits[0].reason


def test_a_patch_of_an_instance_stays_active_during_the_search():
    model, inputs = seeded(lambda: Net(cases.FiniteCheck(), cases.FadeIn()))()
    before = fingerprint(model)

    def patch():
        return mock.patch.object(model.blocks[0].mixer, "forward", torch.relu)

    report = explore(model, inputs, patches=[patch])

    assert [culprit.module for culprit in report.culprits] == ["blocks.1.mixer"]
    assert fingerprint(model) == before


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda args, kwargs: ((args[0].value,), kwargs),
        lambda input_set: input_set[0][0].value,
    ],
)
def test_a_patch_may_rewrite_the_inputs(rewrite):
    def model(given):
        return getattr(given, "value", given) * 2

    @contextmanager
    def unboxed():
        yield rewrite

    inputs = [more_cases.boxed(2, 3), more_cases.boxed(3, 4)]

    assert explore(model, inputs).outcome == "export_failed"
    assert explore(model, inputs, patches=[unboxed]).outcome == "ok"
