from dataclasses import replace

import pytest
import torch
from markdown_it import MarkdownIt

from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.records.limits import CheckedAxis, Effect, Limit
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.records.source import Excerpt
from tests.reports import samples


def tokens(report):
    """Every token that a CommonMark parser with GitHub's tables finds."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    blocks = parser.parse(report.to_markdown())
    return [token for block in blocks for token in block.children or [block]]


def contents(report, kind):
    return [token.content for token in tokens(report) if token.type == kind]


def test_it_has_the_verdict_the_reproducer_and_the_versions():
    report = samples.branching()
    text = contents(report, "text")
    assert text[0] == "✕ Sequential does not export with torch.export"
    assert text[1] == f"1 (Limiter) {report.culprits[0].reason}"
    assert torch.__version__ in text
    assert report.culprits[0].reproducer().rstrip() + "\n" in contents(report, "fence")
    assert any("if x.abs().max() > 1:" in code for code in contents(report, "fence"))


def test_a_healthy_report_gives_its_inputs_and_dynamic_shapes():
    report = samples.healthy()
    assert {*report.inputs} <= {*contents(report, "code_inline")}
    assert "Dim" in contents(report, "fence")[0]


def test_code_in_advice_stays_code():
    culprit = replace(
        samples.branching().culprits[0], advice="Use `a_b * c` or *this*."
    )
    report = replace(samples.branching(), culprits=[culprit])
    assert "a_b * c" in contents(report, "code_inline")
    assert " or *this*." in contents(report, "text")


def written_with(text):
    report = samples.branching()
    fields = (
        "reason",
        "advice",
        "evidence",
        "module",
        "module_type",
        "op",
        "traceback",
    )
    culprit = replace(
        report.culprits[0],
        **dict.fromkeys(fields, text),
        file=text,
        excerpt=Excerpt(text, 1, (text,)),
        script=Reproducer(text),
    )
    place = {"module": text, "file": text, "line": 1, "excerpt": culprit.excerpt}
    limit = Limit(text=text, effect=Effect.WRONG, evidence=text, group=1, **place)
    passed = Group(input_sets=[1], outcome=Outcome.OK, label=text, script=text)
    checked = (CheckedAxis(text, (1, 2)),)
    return replace(
        report,
        limits=[limit],
        groups=[Group(input_sets=[0]), replace(passed, checked=checked)],
        model=text,
        culprits=[culprit],
        notes=(text,),
        inputs=(text,),
        setup=text,
        versions={text: text},
    )


@pytest.mark.parametrize(
    "text",
    [
        "</script><img src=x onerror=alert(1)>",
        "</details>\n\n<script>alert(1)</script>",
        "[link](javascript:alert(1)) ![image](x) <https://example.org>",
        "```\n# heading\n```",
        "a ` b `` <b> ``` c \\` <i> `",
        "` ` `<b>` `",
        "a | b \\| c &amp; \\",
        "1. *one* __two__ ~~three~~",
        "- item\r> quote\n===",
        "---",
        "    \"indented\" '名前' Имя",
    ],
)
def test_a_users_text_stays_text(text):
    def markup(report):
        return [t.type for t in tokens(report) if t.type not in ("text", "code_inline")]

    report = written_with(text)
    assert markup(report) == markup(written_with("plain"))
    assert " ".join(text.split()) in contents(report, "text")


def test_a_long_reason_is_quoted_below_its_heading():
    error = "See ``torch.cond``. " + "It is long. " * 12
    found = Culprit(kind=Kind.OTHER, reason=f"calls `a: b`, which fails: {error}")

    blocks = Report(culprits=[found]).to_markdown().split("\n\n")

    assert blocks[1] == "### The export calls `a: b`, which fails"
    assert blocks[2].startswith("> See `torch.cond`. It is long.")
