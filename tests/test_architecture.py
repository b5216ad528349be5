"""What docs/architecture.md promises, and import-linter cannot check."""

import ast
import re
from collections import Counter
from pathlib import Path
from string import Formatter

import pytest

from fxwidgets.faults import catalogue
from fxwidgets.records.culprits import Kind

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "fxwidgets"
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}


def places(is_match, *, outside):
    return [
        f"{file}:{node.lineno}"
        for file, tree in TREES.items()
        if not file.startswith(outside)
        for node in ast.walk(tree)
        if is_match(node)
    ]


def tells_targets_apart(node):
    if isinstance(node, ast.Compare):
        sides = map(ast.unparse, [node.left, *node.comparators])
        return any(
            re.search(r"(target\.name|\.capture|report\.exporter)$", s) for s in sides
        )
    return calls(node, "isinstance") and bool(
        re.search(
            r"(Graph|Callable|Onnx)Program|program\b.*Exported", ast.unparse(node)
        )
    )


def names_torchs_internals(node):
    if isinstance(node, ast.Attribute):
        return bool(re.match(r"torch(\.\w+)*\._(?!_)", ast.unparse(node)))
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        # torch._check is documented, and is what the advice tells users to write.
        private = (
            r"torch(\.\w+)*\._(?!_|check)|_call_impl|symbolic_convert|_assert_scalar"
        )
        return bool(re.search(private, node.value))
    return False


def builds_a_culprit(node):
    sets_words = isinstance(node, ast.keyword) and node.arg in ("advice", "reason")
    return sets_words or calls(node, "Culprit") or calls(node, "Fault")


def calls(node, name):
    return isinstance(node, ast.Call) and ast.unparse(node.func) == name


RULES = [
    (tells_targets_apart, ("targets/",), 'context.target.name == "fx"'),
    (tells_targets_apart, ("targets/",), "isinstance(program, GraphProgram)"),
    (names_torchs_internals, ("compat/",), 'name == "_call_impl"'),
    (names_torchs_internals, ("compat/",), "torch.utils._pytree.tree_map"),
    (builds_a_culprit, ("faults/",), 'replace(found, advice="Try again.")'),
]


@pytest.mark.parametrize(("rule", "home", "example"), RULES, ids=[r[2] for r in RULES])
def test_a_job_stays_in_its_package(rule, home, example):
    assert any(map(rule, ast.walk(ast.parse(example))))
    assert places(rule, outside=home) == []


def test_no_class_name_has_two_meanings():
    names = Counter(
        node.name
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )

    assert [name for name, count in names.items() if count > 1] == []


def test_every_kind_is_in_the_catalogue_with_valid_templates():
    faults = [f for f in vars(catalogue).values() if isinstance(f, catalogue.Fault)]

    assert {fault.kind for fault in faults} == set(Kind)
    for text in (text for fault in faults for text in (fault.reason, fault.advice)):
        fields = [
            field for _, field, _, _ in Formatter().parse(text) if field is not None
        ]
        assert all(map(str.isidentifier, fields)), text


def test_the_files_and_names_that_the_page_cites_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    cited = re.findall(r"`([\w/]+(?:\.py|/))(?::(\w+))?`", page)
    classes = re.findall(r"^\| `([A-Z]\w+)` \| `([\w/.]+)`", page, re.MULTILINE)

    assert len(cited) > 50
    for path, name in [*cited, *(pair[::-1] for pair in classes)]:
        file = (ROOT if path.startswith(("tests/", "fxwidgets/")) else PACKAGE) / path
        assert file.exists(), path
        defined = rf"^(def |class )?{name}\b"
        assert not name or re.search(defined, file.read_text(), re.MULTILINE), name
