"""Writing a file so that a failure leaves the old one intact."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: str | bytes) -> None:
    """Replace the file at ``path`` in one step. Text is written as UTF-8."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder; name a file")
    # An exception's text can hold lone surrogates, which UTF-8 cannot.
    content = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
