"""Printing where the encoding is cp1252, as it is for pipes and files on Windows."""

import io
import locale
from contextlib import redirect_stdout

import pytest

from fxwidgets import ModuleView, compare_reports
from tests.widgets.reports import worded

PARTS = {
    "report": lambda report: report,
    "markdown": lambda report: report.to_markdown(),
    "in a list": lambda report: report.culprits,
    "modules": lambda report: report.modules,
    "passes": lambda report: report.passes,
    "diff": lambda report: report.passes[0].diff,
    "search": lambda report: report.bisections[0],
    "diagnostics": lambda report: report.diagnostics,
    "diagnostic": lambda report: report.diagnostics[0],
    "comparison": lambda report: compare_reports(report, report),
    "view": ModuleView,
}


def cp1252():
    return io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_what_stdout_cannot_encode_is_escaped_and_the_rest_is_kept(part):
    with redirect_stdout(cp1252()) as stream:
        print(part(worded("café 门")))
    assert b"caf\xe9 \\u95e8" in stream.buffer.getvalue()


def test_a_file_in_the_default_encoding_gets_a_plain_mark(monkeypatch):
    report = worded("needle")
    assert str(report).startswith("✕ ")
    monkeypatch.setattr(locale, "getpreferredencoding", lambda do_setlocale: "cp1252")
    print(report, file=(file := cp1252()))
    assert file.buffer.getvalue().startswith(b"x ")
