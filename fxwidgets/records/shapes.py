"""A ``dynamic_shapes`` specification as plain data."""

from dataclasses import dataclass
from typing import Any, Literal

from fxwidgets.records.live import live


@dataclass(frozen=True, slots=True)
class ShapeSpec:
    """One level of a specification, which nests as the inputs do.

    Attributes:
        form: A ``tensor`` has ``dynamic`` axes, an ``integer`` is dynamic itself, a
            ``constant`` has nothing to specify, and the others have ``children``.
        keys: The keys of a ``dict``, one for each child.
        auto: Those of the ``dynamic`` axes that have size 0 or 1 on some input set.
            Torch refuses ``Dim.DYNAMIC`` there, so they get ``Dim.AUTO``.
        name: The class name of a named ``tuple``.
        maker: That class itself. It is not saved.
    """

    form: Literal["tensor", "integer", "constant", "tuple", "list", "dict"]
    dynamic: tuple[int, ...] = ()
    children: tuple["ShapeSpec", ...] = ()
    keys: tuple[str | int, ...] = ()
    auto: tuple[int, ...] = ()
    name: str = ""
    maker: Any = live()

    @property
    def is_static(self) -> bool:
        is_dynamic = self.dynamic or self.form == "integer"
        return not is_dynamic and all(child.is_static for child in self.children)

    def code(self) -> str:
        """Python that builds the specification, to copy into an export script."""
        entries = "".join(f"    {entry},\n" for entry in self._entries())
        opening, closing = _BRACKETS[self.form]
        return (
            "from torch.export import Dim\n\n"
            f"dynamic_shapes = {opening}\n{entries}{closing}"
        )

    def _entries(self) -> list[str]:
        values = [child.expression() for child in self.children]
        if self.form != "dict":
            return values
        return [f"{k!r}: {v}" for k, v in zip(self.keys, values, strict=True)]

    def expression(self) -> str:
        if self.form == "integer":
            return "Dim.DYNAMIC"
        if self.form in ("tensor", "constant"):
            axes = ", ".join(
                f"{axis}: Dim.{'AUTO' if axis in self.auto else 'DYNAMIC'}"
                for axis in self.dynamic
            )
            return f"{{{axes}}}" if axes else "None"
        entries = self._entries()
        if self.form == "list" and len(entries) > 2 and len(set(entries)) == 1:
            return f"[{entries[0]}] * {len(entries)}"
        opening, closing = _BRACKETS[self.form]
        comma = "," if self.form == "tuple" and len(entries) == 1 else ""
        return f"{self.name}{opening}{', '.join(entries)}{comma}{closing}"


_BRACKETS = {"tuple": ("(", ")"), "list": ("[", "]"), "dict": ("{", "}")}
