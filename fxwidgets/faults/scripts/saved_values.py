"""A reproducer's tensors: in its text if they are few, else in a file beside it."""

import io
import textwrap

import torch

from fxwidgets.faults.scripts.layout import bracketed
from fxwidgets.faults.scripts.tensors import tensor_source
from fxwidgets.values.nested import has_data

MAX_FLOATS_IN_PLACE = 4
MAX_INTEGERS_IN_PLACE = 16
MAX_INLINE_ELEMENTS = 2_048
MAX_FILE_BYTES = 1 << 26

_LOAD = """\
# Culprit.save_reproducer() writes the failing values beside this script.
saved = Path(globals().get("__file__", "script")).with_name({name!r})
"""
_IF_THERE = """\
if saved.exists():
    values |= torch.load(saved)
else:
    print(f"{saved} is missing, so the values are only similar.")"""
_TOO_LARGE = "# Some failing values are too large to keep. Those are only similar.\n"


class SavedValues:
    """The script's dictionary ``values``.

    Attributes:
        are_needed: False if only the types and shapes of the tensors can matter.
        room: The bytes that the file can still take.
    """

    def __init__(self, *, are_needed: bool, room: int = MAX_FILE_BYTES) -> None:
        self.are_needed, self.room = are_needed, min(room, MAX_FILE_BYTES)
        self._tensors: dict[str, torch.Tensor] = {}
        self._kept: dict[str, torch.Tensor] = {}
        self._files: dict[str, bytes] = {}

    def keeps(self, tensor: torch.Tensor) -> bool:
        """Whether the script would get this tensor's own values."""
        return self.are_needed and has_data(tensor) and tensor.nbytes <= self.room

    def tensor(self, tensor: torch.Tensor, name: str) -> str:
        """An expression for a dense tensor."""
        is_float = tensor.is_floating_point() or tensor.is_complex()
        # A few integers are often indices or lengths, which the model checks.
        most = MAX_FLOATS_IN_PLACE if is_float else MAX_INTEGERS_IN_PLACE
        if not (self.are_needed and has_data(tensor)) or tensor.numel() <= most:
            return tensor_source(tensor, most)
        key = self._unused(name)
        self._tensors[key] = tensor
        if self.keeps(tensor):
            self._kept[key] = tensor
            self.room -= tensor.nbytes
        return f"values[{key!r}]"

    def data(self, content: bytes, name: str) -> str:
        """An expression for bytes, without which the script cannot run."""
        key = self._unused(name)
        self._files[key] = content
        self.room -= len(content)
        return f"values[{key!r}]"

    @property
    def has_file(self) -> bool:
        count = sum(tensor.numel() for tensor in self._kept.values())
        return bool(self._files) or count > MAX_INLINE_ELEMENTS

    def source(self, file_name: str) -> str | None:
        """The statements that bind ``values``, if anything reads it."""
        if not (self._tensors or self._files):
            return None
        note = _TOO_LARGE * (len(self._kept) < len(self._tensors))
        if self._files and not self._tensors:
            return _LOAD.format(name=file_name) + "values = torch.load(saved)"
        exact = {} if self.has_file else self._kept
        entries = [
            _wrapped(f"{key!r}: {tensor_source(t, t.numel() * (key in exact))}")
            for key, t in self._tensors.items()
        ]
        text = note + bracketed("values = {", entries, "}")
        if not self.has_file:
            return text
        load = "values |= torch.load(saved)" if self._files else _IF_THERE
        return f"{text}\n{_LOAD.format(name=file_name)}{load}"

    def file(self) -> bytes | None:
        """The file's content, which ``torch.load`` reads without running any code."""
        if not self.has_file:
            return None
        saved = io.BytesIO()
        torch.save({k: _alone(t) for k, t in self._kept.items()} | self._files, saved)
        return saved.getvalue()

    def _unused(self, name: str) -> str:
        key = name = name or "value"
        number = 1
        while key in self._tensors or key in self._files:
            number += 1
            key = f"{name}_{number}"
        return key


def _alone(tensor: torch.Tensor) -> torch.Tensor:
    """``torch.save`` writes the whole storage of a view."""
    is_part = tensor.untyped_storage().nbytes() > tensor.nbytes
    return tensor.detach().clone() if is_part else tensor.detach()


def _wrapped(entry: str) -> str:
    if entry.count("'") != 2 or " " in entry.partition(": ")[0]:
        return entry  # Wrapping would break a string that has spaces.
    return textwrap.fill(
        entry,
        83,
        subsequent_indent=" " * 4,
        break_long_words=False,
        break_on_hyphens=False,
    )
