import json
import math
import random
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import pytest

from fxwidgets import Report, compare_reports, load_report
from fxwidgets.records.differences import Difference, Element
from fxwidgets.records.live import is_live
from fxwidgets.records.report import Group
from fxwidgets.reports import file_format
from tests.reports import samples

SAVED = Path(__file__).with_name("saved_report.json")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "report.json"


def live_values(value):
    if is_dataclass(value):
        for field in fields(value):
            item = getattr(value, field.name)
            yield from [item] if is_live(field) else live_values(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from live_values(item)


@pytest.mark.parametrize(
    "run", [samples.healthy, samples.branching, samples.miscompiled]
)
def test_a_report_comes_back_equal_without_its_live_objects(run, file):
    report = run()
    report.save(file)
    loaded = load_report(file)
    assert loaded == report
    assert set(live_values(loaded)) == {None}
    assert loaded.to_markdown() == report.to_markdown()
    assert [r.diff.unified() for r in loaded.passes] == [
        r.diff.unified() for r in report.passes
    ]
    assert [r.before is r.after for r in loaded.passes] == [
        r.before is r.after for r in report.passes
    ]


def test_the_file_does_not_grow_with_the_weights(file):
    sizes = []
    for width in (4, 40_000):
        samples.explored(samples.network(samples.Wave(), width)).save(file)
        sizes.append(file.stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


def test_odd_numbers_and_text_survive_as_strict_ascii_json(file):
    worst = (Element((0,), math.nan, -math.inf),)
    difference = Difference("名前\ud800</script>", False, math.inf, 0.1, worst=worst)
    Report(groups=[Group(input_sets=[0], differences=(difference,))]).save(file)
    json.loads(file.read_text("ascii"), parse_constant=pytest.fail)
    assert repr(load_report(file).groups[0].differences) == repr((difference,))


def test_a_file_of_format_version_1_still_loads():
    report = load_report(SAVED)
    (culprit,) = report.culprits
    assert (report.model, report.outcome) == ("Sequential", "mismatch")
    assert (culprit.pass_name, culprit.module, culprit.op) == (
        "sine_to_cosine",
        "1",
        "aten.cos",
    )
    assert report.passes[culprit.pass_index].diff.summary() == "1 changed"
    assert report.modules["2"].calls[1].outputs[0].shape == (3, 2)
    assert report.bisections[0].over == "passes"


def test_loading_imports_no_torch():
    code = (
        "import sys, fxwidgets; r = fxwidgets.load_report(sys.argv[1]);"
        "r.to_markdown(); print(fxwidgets.compare_reports(r, r));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, SAVED], check=True, capture_output=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_loads_the_same(encoding, file):
    def as_javascript_would(number):
        return int(float(number)) if float(number).is_integer() else float(number)

    document = json.loads(SAVED.read_text(), parse_float=as_javascript_would)
    text = json.dumps(document, indent="\t", sort_keys=True, ensure_ascii=False)
    file.write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert load_report(file) == load_report(SAVED)


def test_fields_that_a_later_release_adds_are_ignored(file):
    document = json.loads(SAVED.read_text())
    document["report"]["novelty"] = {"__class__": "os.system"}
    document["report"]["culprits"][0]["exception"] = "not taken from a file"
    file.write_text(json.dumps(document))
    assert load_report(file) == load_report(SAVED)
    assert load_report(file).culprits[0].exception is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'{"cells": [], "nbformat": 4}', "not an fxwidgets report"),
        (b'{"name": "fxwidgets-report"}', "not an fxwidgets report"),
        (b"<!doctype html>", "not an fxwidgets report"),
        (b"PK\x03\x04\x80\x02\xff", "not an fxwidgets report"),
        (b'{"format": "fxwidgets-report", "model": "caf\xe9"}', "not valid UTF-8"),
        (b'{"format": "fxwidgets-report", "version": 1, "re', "truncated.*line 1"),
        (b'{"format": "fxwidgets-report"}', "no format version"),
        (b'{"format": "fxwidgets-report", "version": 2}', "version 2.*Upgrade"),
        (b'{"format": "fxwidgets-report", "version": 1}', "locations should be a list"),
        (b'{"format": "fxwidgets-report", "a": ' + b"[" * 200_000, "nested too deeply"),
        (b'{"format": "fxwidgets-report", "a": ' + b"9" * 9_000 + b"}", "too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_clear_error(content, message, file):
    file.write_bytes(content)
    with pytest.raises(ValueError, match=f"report.json.*{message}"):
        load_report(file)


def nested_sections(depth):
    section = {"title": ""}
    for _ in range(depth):
        section = {"title": "", "sections": [section]}
    return [{"rule": "", "level": 10, "message": "", "sections": [section]}]


@pytest.mark.parametrize(
    ("way", "value", "message"),
    [
        ("report.outcome", "fine", "report.outcome should be one of 'crashed'"),
        ("report.culprits.0.line", "7", r"culprits\[0\].line should be a whole number"),
        ("report.culprits.0", {}, "lacks 'kind'"),
        ("report.culprits.0.pass_index", 999, "pass 999"),
        ("report.passes.records.0.after", -1, r"graphs\[-1\], which is not there"),
        ("report.passes.records.0.depth", 3, "no parent"),
        ("report.seconds", "Infinity", "not finite"),
        ("report.bisections.0.steps.0.ranges", [[0, 99]], "outside"),
        ("report.diagnostics.records", nested_sections(200), "nested too deeply"),
        ("nodes.0.inputs", ["x"], r"nodes\[0\] is inconsistent"),
        ("nodes.0.opcode", "Placeholder", "opcode is not one of"),
        ("graphs.1.nodes", [0, 0], "one node twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_value_is_named_by_its_place(way, value, message, file):
    document = holder = json.loads(SAVED.read_text())
    *steps, last = [int(s) if s.isdigit() else s for s in way.split(".")]
    for step in steps:
        holder = holder[step]
    holder[last] = value
    file.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        load_report(file)


def places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


@pytest.mark.slow
def test_a_file_with_any_value_changed_is_refused_or_can_be_shown(file):
    rng, original, loaded = random.Random(0), load_report(SAVED), 0
    strays = [
        None,
        True,
        -1,
        0,
        10**9,
        10**40,
        0.5,
        "",
        "NaN",
        "x",
        [],
        {},
        [[]],
        ["x"],
    ]
    for _ in range(300):
        document = json.loads(SAVED.read_text())
        holder, key = rng.choice(list(places(document)))
        holder[key] = rng.choice(strays)
        file.write_text(json.dumps(document))
        try:
            report = load_report(file)
        except ValueError:
            continue
        loaded += 1
        shown = (
            report,
            report.passes,
            report.modules,
            compare_reports(original, report),
        )
        assert all([*map(str, shown), report.to_markdown()])
    assert 20 < loaded < 280


def test_an_oversized_file_is_refused_unread(file):
    with file.open("wb") as sparse:
        sparse.truncate(file_format.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="too large"):
        load_report(file)


def test_a_folder_and_a_missing_file_are_told_apart(tmp_path):
    with pytest.raises(ValueError, match="is not a file"):
        load_report(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"gone\.json"):
        load_report(tmp_path / "gone.json")


def test_a_report_too_large_to_load_is_not_saved_over_the_old_one(file, monkeypatch):
    Report(model="Old").save(file)
    monkeypatch.setattr(file_format, "MAX_FILE_BYTES", 2_000)
    with pytest.raises(ValueError, match="load_report reads at most"):
        replace(Report(), notes=("long" * 1_000,)).save(file)
    assert load_report(file).model == "Old"
    assert list(file.parent.iterdir()) == [file]
