import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import fxwidgets
from fxwidgets.checking.options import Options
from fxwidgets.records.culprits import Kind
from fxwidgets.targets import registry

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "fxwidgets").rglob("*.py"))
    if ">>>" in path.read_text()
]


def examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def run_examples(page, folder):
    """Run a page's examples as one script, and return the names that it defines."""
    script = folder / "example.py"
    script.write_text("\n".join(examples(page)))
    namespace = {"__name__": "example"}
    exec(compile(script.read_text(), str(script), "exec"), namespace)
    return namespace


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(examples, DOCS)], ids=lambda p: p.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_targets", dict(registry._targets))

    defined = run_examples(page, tmp_path)

    # A test in an example checks nothing until it is called, as the one below is.
    tests = [name for name in defined if name.startswith("test_")]
    assert tests == (["test_it_exports"] if page.name == "testing.md" else [])


@pytest.mark.parametrize("exporter", ["fx", "onnx"])
def test_the_example_of_a_check_in_pytest_passes(exporter, tmp_path):
    check = run_examples(ROOT / "docs/testing.md", tmp_path)["test_it_exports"]

    check(exporter, tmp_path)

    assert not (tmp_path / "export.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    failed, attempted = doctest.testmod(importlib.import_module(name))

    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_each_kind_of_fault_has_its_section():
    assert set(Kind) <= anchors(ROOT / "docs/faults.md")


def test_each_public_name_and_option_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    names = [*fxwidgets.__all__, *inspect.signature(Options).parameters]

    assert [name for name in names if f"`{name}`" not in reference] == []


def test_the_public_names_are_these():
    assert {name: callable(getattr(fxwidgets, name)) for name in fxwidgets.__all__} == (
        dict.fromkeys(
            [
                "Analysis",
                "BisectionView",
                "ExportExplorer",
                "GraphView",
                "ModuleView",
                "OperatorCounts",
                "PassView",
                "Report",
                "Transform",
                "UntranslatableOperators",
                "compare_reports",
                "diff_graphs",
                "explore",
                "repair",
                "load_report",
                "minimize",
                "profile_scaling",
                "record_calls",
                "record_passes",
                "run_passes",
                "trace_modules",
            ],
            True,
        )
    )
