"""Reports from other releases: the first one, and later ones with new values.

Commit 33a8c9b's code wrote ``saved_every_field.json``. Never write it again: if a test
here fails, users' files no longer load whole.
"""

import json
import pickle
from collections import defaultdict
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect

from fxwidgets import ModuleView, compare_reports, load_report
from fxwidgets.records.culprits import Kind
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.modules import Status
from fxwidgets.records.source import Location
from tests.browser.hosts import chromium
from tests.widgets.reports import layered

SAVED = Path(__file__).with_name("saved_every_field.json")
TABLES = {Location: "locations", GraphNode: "nodes", Snapshot: "graphs"}
UPGRADE = "pip install --upgrade fxwidgets"


def leaves(data, place=""):
    """Each value in a JSON document, and each list's length, by its place."""
    if isinstance(data, dict):
        for key, item in data.items():
            yield from leaves(item, f"{place}.{key}")
    elif isinstance(data, list):
        yield place, len(data)
        for index, item in enumerate(data):
            yield from leaves(item, f"{place}[{index}]")
    else:
        yield place, data


def lost_by_saving(path, copy):
    load_report(path).save(copy)
    old, new = (set(leaves(json.loads(file.read_text()))) for file in (path, copy))
    return old - new


def named_fields(value, data, document):
    """Each field that the file names, with its loaded value."""
    if is_dataclass(value):
        if type(value) in TABLES:
            data = document[TABLES[type(value)]][data]
        declared = {field.name: field for field in fields(value)}
        for name, item in data.items():
            yield declared[name], getattr(value, name)
            yield from named_fields(getattr(value, name), item, document)
    elif isinstance(value, list | tuple):
        for pair in zip(value, data, strict=True):
            yield from named_fields(*pair, document)


def default(field):
    factory = field.default_factory
    return field.default if factory is MISSING else factory()


def test_every_key_and_value_survives_loading_and_saving(tmp_path):
    assert lost_by_saving(SAVED, tmp_path / "copy.json") == set()


def test_each_released_field_has_a_value_other_than_its_default():
    document = json.loads(SAVED.read_text())
    differs = defaultdict(bool)
    for field, value in named_fields(load_report(SAVED), document["report"], document):
        differs[field] |= value != default(field)
    assert [field.name for field in differs if not differs[field]] == []
    assert len(differs) == 159


def test_values_load_into_the_attributes_that_they_were_saved_from():
    report = load_report(SAVED)
    culprit, group, module = (
        report.culprits[0],
        report.groups[0],
        report.modules["tied"],
    )
    assert (report.setup, report.rest_exports) == ("register(Cache)", True)
    assert (culprit.kind, culprit.where) == ("wrong-pass", "net.py:12")
    assert (culprit.nodes, culprit.onnx_nodes) == (("x", "sin"), ("node_Sin_0",))
    assert culprit.script.values_name == "values.pt"
    assert (culprit.difference.atol, culprit.difference.rtol) == (1e-4, 1e-3)
    assert culprit.difference.worst[0].actual == 2.5
    assert (group.label, group.example) == ("prefill", 1)
    assert group.shapes.expression() == (
        "{'x': {0: Dim.DYNAMIC, 1: Dim.AUTO}, 7: None, "
        "'cache': Cache([{2: Dim.DYNAMIC}],)}"
    )
    assert (module.path, module.training, module.flops) == ("wave", True, 96)
    (tensor,) = module.calls[0].inputs
    assert (tensor.min, tensor.max, tensor.finite) == (-2.0, 1.5, False)
    assert (report.passes[4].error, report.passes[4].group) == ("KeyError: 'axis'", 1)
    node = report.passes[1].after.nodes[2]
    assert (node.origins, node.location.text) == (("sin_default",), "return x.sin()")
    item = report.bisections[0].items[0]
    assert (item.own_error, item.inherited_error) == (0.5, 0.75)
    assert report.diagnostics[0].sections[0].sections[0].text == "It has dropout."


def test_every_released_choice_is_in_the_file_and_is_still_known():
    report = load_report(SAVED)
    document = json.loads(SAVED.read_text())
    held = defaultdict(set)
    for field, value in named_fields(report, document["report"], document):
        if isinstance(value, str):
            held[field.name].add(value)

    # An unknown kind or status loads too, so loading alone would hide a rename.
    assert len({Kind(culprit.kind) for culprit in report.culprits}) == 24
    assert len({Status(status) for status in held["status"]}) == 7
    assert len(held["outcome"]) == 7
    assert len(held["opcode"]) == 6
    assert {record.kind for record in report.passes} == {"pass", "own", "between"}
    assert held["dialect"] == {"fx", "onnx", "torchscript", "eager"}
    assert held["form"] == {"tensor", "constant", "tuple", "list", "dict"}
    assert held["over"] == {"modules", "nodes", "passes"}
    assert held["result"] == {"pass", "mismatch", "crash"}


def texts(report, folder):
    """The report as text, as Markdown and as the offline page."""
    report.to_html(folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8")
    return str(report), report.to_markdown(), page


def test_the_released_report_is_shown_in_every_form(tmp_path):
    for text in texts(load_report(SAVED), tmp_path):
        assert "Net exports with torch.onnx.export" in text
        assert "Remove the pass." in text
        assert UPGRADE not in text


@pytest.fixture
def later(tmp_path):
    """The file as a later release might write it."""
    document = json.loads(SAVED.read_text())
    report = document["report"]
    report["culprits"][0]["kind"] = "new-fault"
    report["passes"]["culprits"][0]["kind"] = "new-pass-fault"
    report["bisections"][0]["culprits"][0]["kind"] = "new-node-fault"
    report["modules"]["records"][1]["status"] = "half exported"
    # Every JavaScript object has this key.
    report["modules"]["records"][2]["status"] = "constructor"
    report["diagnostics"]["records"][0]["rule"] = "new-rule"
    (tmp_path / "later.json").write_text(json.dumps(document))
    return tmp_path / "later.json"


def test_unknown_values_load_as_their_text_and_are_saved_again(later, tmp_path):
    report = load_report(later)
    assert report.culprits[0].kind == report.culprits[0].kind.value == "new-fault"
    assert report.modules["wave"].status == "half exported"
    assert report.notes == ("The weights are random.",)
    assert pickle.loads(pickle.dumps(report.modules)) == report.modules
    assert lost_by_saving(later, tmp_path / "copy.json") == set()


def test_every_form_names_the_unknown_values_and_says_to_upgrade(later, tmp_path):
    for text in texts(load_report(later), tmp_path):
        (note,) = [line for line in text.splitlines() if UPGRADE in line]
        for value in ("new-fault", "new-pass-fault", "new-node-fault", "half exported"):
            assert value in note


def test_tables_show_an_unknown_status_and_an_unknown_rule(later):
    report = load_report(later)
    assert report.modules.to_frame().loc["wave", "status"] == "half exported"
    assert "half exported" in str(ModuleView(report))
    assert list(report.diagnostics.to_frame()["rule"]) == ["new-rule"]
    assert "[new-rule] The model is in training mode." in str(report.diagnostics)


def test_a_comparison_matches_unknown_kinds_by_their_text(later):
    assert compare_reports(later, later).new == []
    comparison = compare_reports(SAVED, later)
    assert [culprit.kind for culprit in comparison.new] == ["new-fault"]
    assert "New:\n  The pass sine_to_cosine" in str(comparison)


@pytest.mark.parametrize("kind", [None, 3, ["tie"]])
def test_a_kind_that_is_not_text_is_damage(kind, later):
    document = json.loads(later.read_text())
    document["report"]["culprits"][0]["kind"] = kind
    later.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"damaged: report.culprits\[0\].kind should"):
        load_report(later)


@pytest.mark.slow
def test_the_offline_page_shows_unknown_values(later, tmp_path):
    load_report(later).to_html(tmp_path / "report.html")
    # Only a collapsed module has a badge, and a small graph starts with none.
    layered(30, alike=False).save(later)
    document = json.loads(later.read_text())
    for module in document["report"]["modules"]["records"]:
        module["status"] = "half exported"
    later.write_text(json.dumps(document))
    load_report(later).to_html(tmp_path / "large.html")

    with chromium() as browser:
        page, errors = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda m: m.type == "error" and errors.append(m.text))
        panel = page.get_by_role("tabpanel")

        page.goto((tmp_path / "report.html").as_uri())
        page.get_by_role("tab", name="Modules").click()
        expect(page.locator(".app").get_by_text(UPGRADE)).to_be_visible()
        expect(panel.locator("[data-path='wave']")).to_contain_text("? half exported")
        expect(panel.locator("[data-path='head']")).to_contain_text("? constructor")
        page.get_by_role("tab", name="Diagnostics").click()
        expect(panel).to_contain_text("new-rule")

        page.goto((tmp_path / "large.html").as_uri())
        page.get_by_role("tab", name="Graph").click()
        box = panel.get_by_role("option", name="layers.1, collapsed")
        expect(box).to_contain_text("?")
    assert errors == []
