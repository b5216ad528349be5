"""Scripts that load a file, and show its fault."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from fxwidgets.faults.scripts.comparison import define_assert_close, define_assert_sqnr
from fxwidgets.faults.scripts.layout import bracketed, bracketed_compactly
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.artifacts.artifact import Artifact


class FileScripts:
    """Writes the reproducers of one run of a file.

    Args:
        inputs: The file's.
        room: The bytes that the values of all the scripts may take.
    """

    def __init__(self, artifact: Artifact, inputs: Sequence[Any], room: int) -> None:
        self._artifact, self._inputs, self._room = artifact, inputs, room

    def running(self, found: Culprit) -> Culprit:
        """The culprit, with a script that runs the file."""
        script = StandaloneScript(room=self._room)
        self._artifact.define_run_file(script)
        return self._finished(found, script, ["run_file(path, inputs)"])

    def comparing(
        self,
        found: Culprit,
        name: str,
        fed: Mapping[str, torch.Tensor],
        expected: torch.Tensor,
    ) -> Culprit:
        """The culprit, with a script that compares the file's value ``name``."""
        graph, script = self._artifact.graph, StandaloneScript(room=self._room)
        assert graph is not None
        assert found.difference is not None
        graph.define_value_in_file(script)
        if (least := found.difference.min_sqnr) is not None:
            define_assert_sqnr(script, least)
        else:
            define_assert_close(script, found.difference.atol, found.difference.rtol)
        entries = [f"{key!r}: {script.named(x, 'fed')}" for key, x in fed.items()]
        recorded = (
            "# What the model computed in eager mode, before this part and in it.\n"
            f"fed = {bracketed('{', entries, '}')}\n"
            f"expected = {script.named(expected, 'expected')}"
        )
        check = (
            f"actual = value_in_file(path, inputs, {name!r}, fed)\n"
            "assert_close(actual.to(expected.dtype), expected)"
        )
        return self._finished(found, script, [recorded, check])

    def _finished(
        self, found: Culprit, script: StandaloneScript, body: list[str]
    ) -> Culprit:
        inputs = [script.named(value, "input") for value in self._inputs]
        start = (
            f"path = {script.source(self._artifact.path)}\n"
            f"inputs = {bracketed_compactly('[', inputs, ']')}"
        )
        headline = f"{found.title} {found.reason}."
        written = script.reproducer(headline, [start, *body], found.module or "model")
        self._room -= len(written.values or b"")
        return replace(found, script=written)
