from dataclasses import replace

import pytest
from torch import nn

from fxwidgets import compare_reports
from fxwidgets.records.report import Outcome
from tests.reports.samples import (
    Limiter,
    Wave,
    branching,
    explored,
    healthy,
    miscompiled,
    network,
)


def modules(culprits):
    return [culprit.module for culprit in culprits]


def test_two_runs_of_one_model_differ_in_nothing():
    comparison = compare_reports(healthy(), explored(network(Wave())))
    assert (comparison.findings(), comparison.shapes) == ([], [])
    assert comparison.diff.summary() == "no change"


def test_a_cured_culprit_is_fixed_and_the_other_way_round_it_is_new():
    cured = compare_reports(branching(), healthy())
    assert (modules(cured.fixed), cured.new, cured.diff) == (["1"], [], None)
    assert "Fixed:\n  1 (Limiter)" in str(cured)
    assert modules(compare_reports(healthy(), branching()).new) == ["1"]


def test_a_culprit_whose_line_moved_is_still_the_same_one():
    moved = replace(branching().culprits[0], line=999)
    comparison = compare_reports(branching(), replace(branching(), culprits=[moved]))
    assert (comparison.fixed, comparison.new, comparison.remaining) == ([], [], [moved])


def test_a_fault_that_moved_to_another_module_is_fixed_and_new():
    comparison = compare_reports(
        branching(), explored(network(nn.Sequential(Limiter())))
    )
    assert (modules(comparison.fixed), modules(comparison.new)) == (["1"], ["1.0"])
    assert (comparison.added_modules, comparison.removed_modules) == (["1.0"], [])


@pytest.mark.parametrize(
    "later",
    [
        branching,
        lambda: replace(healthy(), compared=False),
        lambda: replace(healthy(), outcome=Outcome.INTERRUPTED),
    ],
)
def test_a_culprit_is_not_called_fixed_by_a_run_that_did_not_check_it(later):
    comparison = compare_reports(miscompiled(), later())
    assert comparison.fixed == []
    assert comparison.unchecked == miscompiled().culprits != []


def test_a_wider_layer_shows_in_shapes_and_in_the_graph():
    comparison = compare_reports(healthy(), explored(network(Wave(), width=6)))
    frame = comparison.to_frame().query("input_set == 1")
    assert frame["module"].tolist() == ["0", "1", "1", "2"]
    assert {*zip(frame["before"], frame["after"], strict=True)} == {
        ("f32[3, 4]", "f32[3, 6]")
    }
    assert {row.aspects for row in comparison.diff.changed} == {("shape",)}


def test_graphs_are_compared_at_the_last_stage_that_both_runs_reached():
    comparison = compare_reports(
        healthy(), explored(network(nn.Tanh()), decompose=False)
    )
    assert comparison.stages == ("torch.export", "torch.export")
    assert comparison.shapes == []  # Though the two modules name their input apart.
    assert [row.after.target for row in comparison.diff.changed] == [
        "aten.tanh.default"
    ]


def test_a_users_pass_shows_in_the_graph():
    diff = compare_reports(healthy(), miscompiled()).diff
    assert [row.after.target for row in diff.changed] == ["aten.cos.default"]


def test_another_exporter_shows_as_the_diff_of_the_two_results():
    comparison = compare_reports(healthy(), explored(network(Wave()), exporter="onnx"))
    assert comparison.stages == ("decomposition", "ONNX optimiser")
    assert "Sin" in [node.target for node in comparison.diff.added]


def test_saved_files_are_compared_with_their_versions(tmp_path):
    old = replace(healthy(), versions={**healthy().versions, "torch": "1.0"})
    old.save(tmp_path / "old.json")
    comparison = compare_reports(tmp_path / "old.json", healthy())
    assert comparison.versions == {"torch": ("1.0", healthy().versions["torch"])}


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match=r"after must be a Report.*explorer\.report"):
        compare_reports(healthy(), object())
