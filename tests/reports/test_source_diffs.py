"""Reading a fix's diff into numbered lines."""

import difflib
import random
import subprocess

import pytest

from fxwidgets.reports.source_diffs import hunks, joined_patch
from tests.widgets.repairs import (
    BRANCH,
    BRANCH_DIFF,
    LENGTH,
    LENGTH_DIFF,
    OPSET,
    SOURCE,
)


def rows(hunk):
    return [(line.sign, line.old, line.new, line.text) for line in hunk.lines]


def changed_words(diff):
    lines = (line for hunk in hunks(diff) for line in hunk.lines if line.sign != " ")
    return [[*line.pieces[1::2]] for line in lines]


def test_each_line_has_its_numbers_in_the_old_and_the_new_file():
    # Some of these look like a diff's own headers once they have a sign.
    choices = ["x = 1", "", "-- a/x", "++ b/x", "@@ -1 +1 @@", "a\fb", "\u2028", "\\"]
    generator = random.Random(0)
    for _ in range(200):
        old, new = (generator.choices(choices, k=generator.randrange(30)) for _ in "ab")
        lines = difflib.unified_diff(old, new, "a/m.py", "b/m.py", n=1, lineterm="")
        kept_old, kept_new = dict(enumerate(old, 1)), dict(enumerate(new, 1))
        for hunk in hunks("".join(f"{line}\n" for line in lines)):
            assert hunk.file == "m.py"
            for sign, before, after, text in rows(hunk):
                assert before is None if sign == "+" else kept_old.pop(before) == text
                assert after is None if sign == "-" else kept_new.pop(after) == text
        assert [*kept_old.values()] == [*kept_new.values()]


def test_several_files_crlf_and_a_missing_newline():
    first, second = hunks(
        "diff --git a/lib/m.py b/lib/m.py\n--- a/lib/m.py\t2026-01-01\n"
        "+++ b/lib/m.py\t2026-01-01\n@@ -9,2 +9,2 @@ def f():\n a\r\n-b\n"
        "\\ No newline at end of file\n+c\n\\ No newline at end of file\n"
        "--- a/In [7]\n+++ b/In [7]\n@@ -0,0 +1 @@\n+import torch\n"
    )
    assert (first.file, first.is_in_cell) == ("lib/m.py", False)
    assert rows(first) == [(" ", 9, 9, "a"), ("-", 10, None, "b"), ("+", None, 10, "c")]
    assert (second.file, second.is_in_cell) == ("In [7]", True)
    assert rows(second) == [("+", None, 1, "import torch")]


def test_only_the_words_that_changed_are_marked():
    assert changed_words(
        "@@ -1 +1 @@\n-y = x.squeeze() + b\n+y = x.squeeze(1) + b\n"
    ) == [
        [],
        ["1"],
    ]
    assert changed_words(LENGTH_DIFF) == [["len(", ")"], [".shape[0]"]]


def test_a_line_that_was_written_anew_has_no_marks():
    assert changed_words("@@ -1 +1 @@\n-assert ok\n+torch._check(n > 0)\n") == [[], []]


@pytest.mark.parametrize(
    "diff",
    [
        "no diff at all",
        BRANCH_DIFF[:-60],
        BRANCH_DIFF + "+one line too many\n",
        "@@ -1 +1 @@\n?x\n",
        f"@@ -{'9' * 5000} +1 @@\n-a\n+b\n",
    ],
    ids=["prose", "cut short", "too long", "unknown sign", "huge number"],
)
def test_a_malformed_diff_has_no_hunks(diff):
    assert hunks(diff) == []


def test_git_applies_the_joined_diffs_of_one_file_in_turn(tmp_path):
    (tmp_path / "stack.py").write_text(SOURCE)
    patch = joined_patch([BRANCH, OPSET, LENGTH]).encode()
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True)
    assert (tmp_path / "stack.py").read_text().splitlines()[3:5] == [
        "        x = torch.where(peak > 1.0, x / peak, x)",
        "        return x[: x.shape[0] // 2]",
    ]
