"""Telling a file's format from its content, since a name proves nothing."""

import errno
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from fxwidgets.targets.artifacts.artifact import Artifact, damaged

_WANTED = (
    "artifact takes an ONNX model, a .pt2 from torch.export.save or AOTInductor, or "
    "an ExecuTorch .pte."
)
_SUFFIXES = (".onnx", ".pt2", ".pte")
_HEAD_BYTES = 64
_FOREIGN = (
    (rb"version https://git-lfs", "is a Git LFS pointer. Fetch it with `git lfs pull`"),
    (rb".{8}\{\"", "holds only weights, in the safetensors format"),
    (rb"\x80[\x02-\x05]", "is a pickle, such as torch.save once wrote"),
    (rb"\x1f\x8b", "is compressed with gzip. Unpack it first"),
    (rb"(?i)\s*<(!doctype|html)", "is a web page, so its download may have failed"),
)
_FOREIGN_MEMBERS = (
    ("constants.pkl", "is a TorchScript archive"),
    ("data.pkl", "was written by torch.save"),
)


@dataclass(frozen=True)
class FileFormat:
    """A format of files.

    Attributes:
        exporter: The name of a target that makes it, and so needs its runtime.
        reader: The ``Artifact`` class, which is imported on use for that reason.
    """

    exporter: str
    reader: str

    def read(self, path: Path) -> Artifact:
        artifact: Artifact = resolve_name(f"fxwidgets.targets.{self.reader}")(path)
        return artifact


ONNX = FileFormat("onnx_dynamo", "onnx.artifact:OnnxFile")
EXPORTED_PROGRAM = FileFormat("fx", "artifacts.exported_program:SavedProgram")
AOTI_PACKAGE = FileFormat("fx", "artifacts.aoti_package:AotiFile")
EXECUTORCH = FileFormat("executorch", "artifacts.pte:PteFile")


def file_at(given: object) -> Path:
    """The absolute path that the option names. Links stay, as data lies beside them."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(
            f"artifact must be the path of a file, not {type(given).__name__}. Save "
            "the export first."
        )
    path = Path(given).expanduser().absolute()
    if path.is_dir():
        inside = sorted(p.name for p in path.iterdir() if p.suffix in _SUFFIXES)
        example = f", such as {path / inside[0]}" if inside else ""
        raise IsADirectoryError(f"{path} is a directory. Name one file{example}.")
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, "artifact names no file", str(path))
    return path


def format_of(path: Path) -> FileFormat:
    """The file's format.

    Raises:
        ValueError: If it has none of them.
    """
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise ValueError(f"{path} is empty. Copy or export it again.")
    if head.startswith(b"PK"):
        return _archive_format(path)
    if re.match(rb".{4}ET\d\d", head, re.DOTALL):
        return EXECUTORCH
    for pattern, what in _FOREIGN:
        if re.match(pattern, head, re.DOTALL):
            raise _foreign(path, what)
    if head[0] == 0x08:  # Protobuf's tag for the first field, `ir_version`.
        return ONNX
    raise _foreign(path, "is in no format that is known here")


def _archive_format(path: Path) -> FileFormat:
    try:
        with zipfile.ZipFile(path) as archive:
            starts = {each.filename: each.header_offset for each in archive.infolist()}
    except (zipfile.BadZipFile, UnicodeDecodeError):
        starts = {}
    # What is left may end in an archive of its own, which then starts further on.
    if min(starts.values(), default=None) != 0:
        raise damaged(path, "a .pt2 archive", "its table of contents is lost")
    names = [*starts]
    if any("/data/aotinductor/" in f"/{name}" for name in names):
        return AOTI_PACKAGE
    members = {name.rpartition("/")[2] for name in names}
    if members & {"archive_format", "serialized_exported_program.json"}:
        return EXPORTED_PROGRAM
    known = (what for member, what in _FOREIGN_MEMBERS if member in members)
    raise _foreign(path, next(known, "is a zip archive of something else"))


def _foreign(path: Path, what: str) -> ValueError:
    return ValueError(f"{path} {what}. {_WANTED}")
