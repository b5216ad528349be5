"""The static HTML that a saved notebook keeps."""

import base64
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

from fxwidgets import Report, trace_modules
from fxwidgets.records.analyses import AnalysisResult
from fxwidgets.records.modules import Status, amended
from fxwidgets.records.scaling import PassScaling, ScalingProfile
from fxwidgets.widgets.parts import PARTS
from fxwidgets.widgets.static_html.records import record_html
from fxwidgets.widgets.static_html.report import report_html
from tests.tiny_models import llama, token_sets
from tests.widgets.reports import HOSTILE, layered, worded

# What JupyterLab's sanitiser keeps, of the elements that could be of use.
KEPT_TAGS = {"div", "span", "b", "i", "code", "pre", "details", "summary", "img"} | {
    *("table", "thead", "tbody", "tr", "th", "td")
}


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def static_page(report):
    return parsed(report_html(report, PARTS, "name"))


def test_it_has_the_verdict_the_modules_and_a_diff_with_repeats_once():
    page = static_page(layered(12))
    assert "Stack exports with torch.export and matches eager" in page.text
    assert "0–11 ×12" in page.table.text
    (diff,) = page.select("details pre:-soup-contains(addmm)")
    assert diff.text.splitlines()[:2] == [
        "layers.0: linear → permute, addmm  ×12",
        "− linear_0: f32[s0, 8] = aten.linear.default(x)",
    ]
    assert "addmm_1" not in diff.text


def test_it_is_bounded_keeps_the_culprit_and_says_what_it_leaves_out():
    report = layered(3_000, alike=False)
    tree = amended(report.modules, {"layers.2999": {"status": Status.CULPRIT}})
    html = report_html(replace(report, modules=tree), PARTS, "name")
    assert len(html) < 80_000
    page = parsed(html)
    assert "2999" in page.select("tr:-soup-contains(culprit)")[0].text
    assert "Left out: 2,962 deeper rows." in page.text
    assert "Left out: 2,980 rarer changes." in page.text  # 120 lines hold 20 of six.


@pytest.mark.parametrize(
    "html",
    [
        lambda report: report_html(report, PARTS, "name"),
        lambda report: record_html(report.culprits[0]),
        lambda report: record_html(report.limits[0]),
        lambda report: record_html(report.diagnostics),
        lambda _: record_html(AnalysisResult(HOSTILE, (HOSTILE,), ((HOSTILE,),))),
    ],
    ids=["report", "culprit", "limit", "diagnostics", "analysis"],
)
def test_markup_stays_text_in_tags_that_a_sanitiser_keeps(html):
    page = parsed(html(worded(HOSTILE)))
    assert HOSTILE in page.text
    assert {tag.name for tag in page.find_all()} <= KEPT_TAGS - {"img"}


def test_the_layers_of_a_transformer_fold_although_its_cache_grows():
    tree = trace_modules(llama(layers=3), token_sets())
    assert "0–2 ×3" in static_page(Report(modules=tree)).table.text


def test_backticks_become_code():
    codes = static_page(worded("torch.where")).select(
        ":-soup-contains-own(Remove) > code"
    )
    assert [code.text for code in codes] == ["torch.where"]


def test_the_scaling_plot_is_logarithmic_on_both_axes():
    nodes = (100, 1_000, 10_000)
    linear = PassScaling("fast", "user", nodes, (0.001, 0.01, 0.1), 1.0, False)
    quadratic = PassScaling(HOSTILE, "user", nodes, (0.001, 0.1, 10.0), 2.0, True)
    page = parsed(record_html(ScalingProfile((1, 10, 100), (linear, quadratic))))
    assert f"Faster than linear growth: {HOSTILE}" in page.text

    picture = ElementTree.fromstring(base64.b64decode(page.img["src"].split(",")[1]))
    slopes = []
    for line in picture.iterfind("{*}polyline"):
        a, b, c = (
            complex(*map(float, p.split(","))) for p in line.get("points").split()
        )
        assert b - a == pytest.approx(c - b, abs=0.3)
        slopes.append(abs((c - a).imag / (c - a).real))
    assert max(slopes) / min(slopes) == pytest.approx(2, rel=0.01)
