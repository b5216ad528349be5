"""The result of exploring a model's export."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.delegation import Delegation
from fxwidgets.records.diagnostics import Diagnostics
from fxwidgets.records.differences import Difference
from fxwidgets.records.display import Displayable
from fxwidgets.records.fixes import Attempt, Fix
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.limits import CheckedAxis, Limit
from fxwidgets.records.live import live
from fxwidgets.records.modules import ModuleTree
from fxwidgets.records.passes import PassLog
from fxwidgets.records.printing import printable
from fxwidgets.records.settings import Settings
from fxwidgets.records.shapes import ShapeSpec


class Outcome(StrEnum):
    """How a run ended. The earlier the stage that fails, the earlier it is listed."""

    CRASHED = "crashed"
    INTERRUPTED = "interrupted"
    EAGER_FAILED = "eager_failed"
    EXPORT_FAILED = "export_failed"
    RUN_FAILED = "run_failed"
    MISMATCH = "mismatch"
    OK = "ok"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, kw_only=True)
class Group:
    """Input sets of one structure, such as a decoder's prefill, and their export.

    Attributes:
        input_sets: Their indices.
        label: What sets them apart from the other groups.
        example: The index of the input set that was exported from.
        shapes: ``dynamic_shapes`` as plain data.
        differences: Each output and mutated input against eager, on each input set.
        failure: One line on what went wrong, if anything did.
        checked: The sizes at which each dynamic axis was checked, probes included.
        delegation: What the runtime's delegates took, if it has any.
        script: The source of an ``export`` function that makes the program.
        program: The exported program. It is not saved.
    """

    input_sets: list[int]
    outcome: Outcome = Outcome.INTERRUPTED
    label: str = ""
    example: int = 0
    compared: bool = False
    shapes: ShapeSpec | None = None
    differences: tuple[Difference, ...] = ()
    failure: str | None = None
    checked: tuple[CheckedAxis, ...] = ()
    delegation: Delegation | None = None
    script: str | None = None
    program: Any = live()
    given_shapes: Any = live()

    @property
    def dynamic_shapes(self) -> Any:
        """A specification that ``torch.export.export`` accepts for these inputs."""
        from fxwidgets.eager.shape_specs import to_torch

        if self.given_shapes is not None:
            return self.given_shapes
        return None if self.shapes is None else to_torch(self.shapes)


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Displayable):
    """Everything that a run found. Until the run ends, it counts as interrupted.

    Attributes:
        model: The name of the model's class, or of the function.
        exporter: The option's value, such as ``fx``; a callable's name.
        exporter_title: The exporter's name in a sentence, such as ``torch.export``.
        artifact: The name of the file that was checked, if nothing was exported.
        inputs: How the inputs were read, one line for each input set.
        settings: ``None`` in a report from a release that did not record them.
        compared: Whether results were compared with eager's.
        limits: Where the exports that passed stop holding.
        fixes: What ``repair`` changed. All else is of the model with these applied.
        attempts: Every candidate that ``repair`` tried or declined, in order.
        notes: What qualifies the verdict, such as why results were not compared.
        setup: The code that the user's own export needs first, if any.
        rest_exports: Whether the model passed with its culprits replaced by stubs.
            ``None`` if that was not established.
        traced_graph: The eager run as a graph, if the export gave none.
        versions: Of Python, the packages involved, and the ONNX opset.
    """

    model: str = ""
    exporter: str = "fx"
    exporter_title: str = "torch.export"
    inputs: tuple[str, ...] = ()
    outcome: Outcome = Outcome.INTERRUPTED
    compared: bool = False
    culprits: list[Culprit] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    modules: ModuleTree = field(default_factory=ModuleTree)
    passes: PassLog = field(default_factory=PassLog)
    bisections: list[Bisection] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    notes: tuple[str, ...] = ()
    setup: str | None = None
    rest_exports: bool | None = None
    traced_graph: Snapshot | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    settings: Settings | None = None
    fixes: list[Fix] = field(default_factory=list)
    attempts: tuple[Attempt, ...] = ()
    artifact: str | None = None

    @property
    def dynamic_shapes(self) -> Any:
        """The first group's specification for ``torch.export.export``."""
        return self.groups[0].dynamic_shapes if self.groups else None

    @property
    def program(self) -> Any:
        """The first group's exported program, if there is one. It is not saved."""
        return self.groups[0].program if self.groups else None

    def export_script(self, group: int = 0) -> str:
        """The export that was checked, as source that does not import fxwidgets.

        It defines ``export(model, *args, **kwargs)``, which returns what ``program``
        is. A comment at the top lists anything that is left to fill in.

        >>> import fxwidgets, torch
        >>> model, sets = torch.nn.Tanh().eval(), [torch.ones(2), torch.ones(3)]
        >>> script = {}
        >>> exec(fxwidgets.explore(model, sets, progress=False).export_script(), script)
        >>> script["export"](model, sets[0]).module()(torch.ones(5)).shape
        torch.Size([5])

        Args:
            group: The index of a group, each of which has a program of its own.

        Raises:
            IndexError: If there is no such group.
            ValueError: If the report has no script.
        """
        if self.artifact:
            raise ValueError(
                f"There is no export script, since nothing was exported: "
                f"{self.artifact} was checked as it is."
            )
        if not self.groups:
            raise ValueError(
                f"The run ended before any export ({self.outcome}): there is no script."
            )
        if not -len(self.groups) <= group < len(self.groups):
            raise IndexError(
                f"There is no group {group}: the report has {len(self.groups)}."
            )
        if (script := self.groups[group].script) is None:
            raise ValueError(
                "The report has no export script. If it was saved by an older release, "
                "run `explore` again; otherwise see its diagnostics."
            )
        return script

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON, for ``load_report``."""
        from fxwidgets.reports.file_format import save_report

        save_report(self, path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one interactive file that needs no kernel and no network."""
        from fxwidgets.widgets.page import write_page

        write_page(self, path)

    def to_markdown(self) -> str:
        """The verdict, versions and reproducers, for a bug tracker."""
        from fxwidgets.reports.markdown import to_markdown

        return printable(to_markdown(self))

    def __str__(self) -> str:
        from fxwidgets.reports.verdict import verdict_text

        return verdict_text(self)
