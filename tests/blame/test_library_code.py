"""A fault in an installed library: the user's line that leads to it, and its patch."""

import importlib
import re
import sys
from textwrap import dedent
from unittest import mock

import pytest
import torch
from torch import nn

import fxwidgets
from fxwidgets.blame import details
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.faults.patch_advice import with_patch_advice
from fxwidgets.records.source import Location
from fxwidgets.widgets.static_html.verdict import verdict_html
from tests.exploring import explore

pytestmark = pytest.mark.slow

LIBRARY = """
    import torch
    from torch import nn

    def limit(x):
        return x / 2 if x.abs().max() > 1 else x  # <- fault

    class Gate(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x  # <- fault

    class Block(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x) + 1  # <- fault

    class Long(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[0] > 3 else x  # <- fault

    class Counter(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1  # <- fault
            return x * self.calls

    class Product(nn.Module):
        def forward(self, x):
            return torch.special.zeta(x.abs() + 2, 1)  # <- fault

    class Limited(nn.Module):
        def forward(self, x):
            return limit(x)

    def scale(x, size):
        return x * 2 if size > 1 else x
"""
USER = """
    from torch import nn
    from vendor import limit

    class Net(nn.Module):
        def __init__(self, part):
            super().__init__()
            self.part = part

        def forward(self, x):
            return self.step(x + 1)

        def step(self, x):
            return self.part(x)

    class Limiting(nn.Module):
        def forward(self, x):
            y = limit(x)
            return y + 1
"""
INPUTS = [torch.linspace(-1, 3, rows * 4).reshape(rows, 4) for rows in (2, 5)]


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    """The modules ``vendor``, which is installed, and ``mine``, which is not."""
    home = tmp_path_factory.mktemp("project")
    (home / "site-packages").mkdir()
    (home / "site-packages/vendor.py").write_text(dedent(LIBRARY))
    (home / "mine.py").write_text(dedent(USER))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home)
        patch.syspath_prepend(home / "site-packages")
        yield importlib.import_module("vendor"), importlib.import_module("mine")
    del sys.modules["vendor"], sys.modules["mine"]


def guilty_text(culprit):
    return culprit.excerpt.lines[culprit.line - culprit.excerpt.first_line]


@pytest.mark.parametrize(
    ("part", "exporter"),
    [
        ("Gate", "fx"),
        ("Gate", "strict"),
        ("Long", "fx"),
        ("Long", "torch_script"),
        ("Counter", "fx"),
        ("Product", "onnx"),
    ],
)
def test_the_caller_is_the_innermost_line_of_the_users_own(code, part, exporter):
    vendor, mine = code
    model = mine.Net(vendor.Block(getattr(vendor, part)())).eval()
    strict = {"exporter_kwargs": {"strict": True}}
    options = strict if exporter == "strict" else {"exporter": exporter}

    (culprit,) = explore(model, INPUTS, **options).culprits

    assert (culprit.module, culprit.file) == ("part.inner", vendor.__file__)
    assert "# <- fault" in guilty_text(culprit)
    assert (str(culprit.caller), culprit.caller.file) == ("mine.py:14", mine.__file__)
    assert culprit.caller.text == "return self.part(x)"


def test_a_stock_module_that_a_library_calls_has_a_caller(code):
    vendor, mine = code
    model = mine.Net(vendor.Block(nn.Conv1d(2, 2, 1))).double().eval()

    report = explore(model, torch.ones(1, 2, 4).double(), exporter="torch_script")

    (culprit,) = report.culprits
    assert (culprit.file, str(culprit.caller)) == (vendor.__file__, "mine.py:14")


def test_a_model_with_none_of_the_users_code_has_no_caller(code):
    vendor, _ = code
    (culprit,) = explore(vendor.Block(vendor.Gate()).eval(), INPUTS).culprits

    assert (culprit.file, culprit.caller) == (vendor.__file__, None)


def test_the_users_own_line_has_no_caller_and_needs_no_patch(code):
    class Own(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    (culprit,) = explore(code[1].Net(Own()).eval(), INPUTS).culprits

    assert (culprit.file, culprit.caller) == (__file__, None)
    assert "patches" not in culprit.advice


def test_one_eager_run_finds_the_callers_of_all_culprits(code):
    vendor, mine = code
    model = nn.Sequential(*(mine.Net(vendor.Long()) for _ in range(3))).eval()

    with mock.patch.object(details, "Callers", wraps=details.Callers) as runs:
        report = explore(model, INPUTS)

    assert [str(each.caller) for each in report.culprits] == ["mine.py:14"] * 3
    assert runs.call_count <= 1


def test_every_view_of_a_saved_report_names_the_caller(code, tmp_path):
    explore(code[1].Limiting().eval(), INPUTS).save(tmp_path / "report.json")

    report = fxwidgets.load_report(tmp_path / "report.json")

    (culprit,) = report.culprits
    assert (culprit.module, culprit.where) == ("", "vendor.py:6")
    assert f"Called from {code[1].__file__}:18: y = limit(x)" in str(report)
    assert "Called from `mine.py:18`: `y = limit(x)`" in report.to_markdown()
    html = verdict_html(report)
    assert "Called from mine.py:18: y = limit(x)" in re.sub("<.*?>", "", html)


def fixed_gate(self, x):
    return torch.where(x.sum() > 0, x, -x)


def fixed_limit(x):
    return torch.where(x.abs().max() > 1, x / 2, x)


@pytest.mark.parametrize(
    ("build", "name", "fixed", "exporter"),
    [
        (
            lambda vendor, _: vendor.Block(vendor.Gate()),
            "Gate.forward",
            fixed_gate,
            "fx",
        ),
        (lambda vendor, _: vendor.Gate(), "Gate.forward", fixed_gate, "onnx"),
        (lambda vendor, _: vendor.Limited(), "limit", fixed_limit, "fx"),
        (lambda _, mine: mine.Limiting(), "limit", fixed_limit, "fx"),
    ],
    ids=["method", "root method", "function", "imported function"],
)
def test_the_advised_patch_makes_it_export(code, build, name, fixed, exporter):
    model, inputs = build(*code).eval(), [*INPUTS, -INPUTS[0] / 4]
    (culprit,) = explore(model, inputs, exporter=exporter).culprits
    assert f"your version of `{name}`" in culprit.advice
    (advised,) = re.findall(r"`patches=(.+?)`", culprit.advice)

    patches = eval(advised, {"mock": mock, "fixed": fixed})
    report = explore(model, inputs, exporter=exporter, patches=patches, probe=False)

    assert (report.outcome, report.compared) == ("ok", True)


def test_an_eager_error_in_a_library_has_a_caller_and_needs_no_patch(code):
    vendor, mine = code
    (culprit,) = explore(mine.Net(vendor.Block(nn.Linear(3, 3))), INPUTS).culprits

    assert (culprit.kind, str(culprit.caller)) == ("eager-error", "mine.py:14")
    assert "patches" not in culprit.advice


def test_of_two_callers_it_is_the_one_that_failed(code):
    class Twice(nn.Module):
        def forward(self, x):
            code[0].scale(x, x.shape[1])
            return code[0].scale(x, x.sum())

    (culprit,) = explore(Twice().eval(), INPUTS).culprits

    assert culprit.caller.text == "return code[0].scale(x, x.sum())"


def test_minimize_gives_the_caller(code):
    def without_zeta(graph_module, _):
        assert "zeta" not in graph_module.code
        return graph_module

    vendor, mine = code
    search = fxwidgets.minimize(mine.Net(vendor.Product()), INPUTS[0], without_zeta)

    assert [str(culprit.caller) for culprit in search.culprits] == ["mine.py:14"]


def test_advice_that_sets_an_option_asks_for_no_patch():
    at = Location(nn.functional.__file__, 100, "")
    for fault, has_patch in [
        (catalogue.SPECIALISED_IN_LOWERING, True),
        (catalogue.SPECIALISED_BY_VERIFIER, False),
    ]:
        found = culprit(fault.format(operator="split", condition="n == 2"), location=at)
        assert ("patches=" in with_patch_advice(found).advice) == has_patch
