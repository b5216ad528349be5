"""The exporters that an explorer can switch between, each with its own options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fxwidgets.checking.target import Target
from fxwidgets.targets import registry


@dataclass(frozen=True)
class ExporterChoices:
    """The exporters used so far.

    Attributes:
        used: By name in the menu, the latest ``exporter`` and ``exporter_kwargs``.
        current: The name of the one in use.
        is_file: Whether that is a file to check, which leaves no choice.
    """

    used: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    current: str = ""
    is_file: bool = False

    @property
    def names(self) -> list[str]:
        """The built-in exporters that are installed, then the user's own."""
        if self.is_file:
            return [self.current]
        return [*dict.fromkeys([*registry.installed_names(), *self.used])]

    def exporter(self, name: str) -> object:
        """The ``exporter`` option that a name in the menu stands for."""
        return self.used[name]["exporter"] if name in self.used else name

    def kwargs_of(self, exporter: object) -> Mapping[str, Any]:
        """The ``exporter_kwargs`` that it last ran with."""
        options = self.used.get(self._name_of(exporter) or "", {})
        return dict(options.get("exporter_kwargs", {}))

    def using(
        self, exporter: object, kwargs: Mapping[str, Any], target: Target
    ) -> "ExporterChoices":
        if target.artifact:
            return ExporterChoices(self.used, target.artifact, is_file=True)
        name = self._name_of(exporter) or self._unused_name(target.title)
        options = {"exporter": exporter, "exporter_kwargs": kwargs}
        return ExporterChoices({**self.used, name: options}, name)

    def _name_of(self, exporter: object) -> str | None:
        if isinstance(exporter, str):
            return registry.name_for(exporter)
        return next((n for n in self.used if self.exporter(n) == exporter), None)

    def _unused_name(self, title: str) -> str:
        """A user's function may be named as a built-in exporter is, or as another."""
        name, count = title, 1
        while name in self.used or registry.name_for(name):
            count += 1
            name = f"{title} ({count})"
        return name
