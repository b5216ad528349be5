import pytest

from tests.claims.checking import claim


@claim("shows which pass first changes the results")
def the_search_ends_at_the_fusion(nb):
    (search,) = nb.shown.bisections
    wrong = next(step for step in search.steps if step.result != "pass")
    assert (wrong.result, "FuseLinears" in wrong.summary) == ("mismatch", True)


@claim("has that pass's diff, at the node whose value changed")
def the_fused_linear_is_selected(nb):
    record = nb.shown.passes[nb.view.selected_pass]
    (fused,) = (n for n in record.after.nodes if n.name == nb.view.selected_node)
    assert (record.name, fused.target) == ("FuseLinears", "aten.linear.default")
    assert fused.inputs[1].startswith("matmul")


@claim("The first bias must go through the second layer too", below=True)
def the_mended_pass_is_right(nb):
    log = nb.shown.passes
    assert [(r.name, r.changed, r.difference.close) for r in log] == [
        ("FuseLinears", True, True),
        ("drop_dead_code", True, True),
    ]


@claim("twice the graph takes four times as long")
def counting_readers_is_quadratic(nb):
    assert nb._["count_readers"].exponent == pytest.approx(2, abs=0.5)
    assert nb._["count_readers"].superlinear
