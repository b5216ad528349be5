"""What the delegates took, in text, Markdown and frames."""

import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from fxwidgets.records.delegation import Delegation, PlacedOperator
from fxwidgets.records.modules import ModuleTree, with_delegation
from fxwidgets.reports.delegation import delegation_remark
from tests.widgets.deployments import delegated
from tests.widgets.reports import HOSTILE, layered, module


def placed(*operators, partitions=()):
    """Each operator is its name, its module and its partition."""
    nodes = (
        PlacedOperator(node=f"n{i}", op=op, module=path, partition=partition)
        for i, (op, path, partition) in enumerate(operators)
    )
    return Delegation(partitions=partitions, operators=(*nodes,))


@pytest.mark.parametrize(
    ("delegation", "remark"),
    [
        (placed(), "The program has no operator to delegate."),
        (
            placed(("a", "", 0), ("b", "", 1), partitions=("Vulkan", "XNNPACK")),
            "Vulkan and XNNPACK run all 2 operators, in 2 partitions.",
        ),
        (
            placed(*((op, "", None) for op in "abbcdee")),
            "No operator is delegated. Left behind for the runtime's own kernels: "
            "`b` ×2, `e` ×2, `a` and 2 others.",
        ),
    ],
)
def test_the_remark_counts_operators_and_partitions(delegation, remark):
    assert delegation_remark(delegation) == remark


def test_an_operator_that_every_layer_leaves_is_one_row_with_its_line():
    text = str(delegated(6))
    assert "XNNPACK runs 18 of 24 operators, in 6 partitions." in text
    assert re.search(
        r"aten\.tanh +6 +layers\.0, layers\.1 and 4 others +stack\.py:7 +x = self",
        text,
    )


def test_a_long_table_is_cut_in_print():
    report = delegated()
    many = placed(*((f"op{i}", "", None) for i in range(30)))
    text = str(replace(report, groups=[replace(report.groups[0], delegation=many)]))
    assert ("op7 " in text, "op8 " in text) == (True, False)
    assert "… and 22 more rows" in text


def test_markdown_keeps_names_as_text():
    report = delegated(op=f"{HOSTILE} | x", back_end=HOSTILE)
    html = MarkdownIt().enable("table").render(report.to_markdown())
    assert "<img" not in html
    assert "模型 | x</td>\n<td>3</td>" in html


def test_a_module_counts_its_descendants_each_program_and_each_of_its_paths():
    shared = module("a.inner", aliases=("b",))
    tree = ModuleTree((module(""), module("a"), shared, module("idle")))
    prefill = placed(("mm", "a.inner", 0), ("mm", "b", 0), ("add", None, None))
    decode = placed(("cumsum", "a", None))
    frame = with_delegation(tree, [prefill, decode]).to_frame()
    assert frame[["delegated", "operators"]].T.to_dict("list") == {
        "": [2, 4],
        "a": [1, 2],
        "a.inner": [2, 2],
        "idle": [0, 0],
    }


def test_any_other_run_has_no_such_columns():
    tree = layered(1).modules
    assert [*tree.to_frame()][-1] == "error"
    assert str(tree).split()[:5] == ["module", "type", "input", "output", "export"]
