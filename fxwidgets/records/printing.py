"""Text that can be printed where the encoding is not UTF-8, as on Windows."""

import codecs
import locale
import sys

# One character each, so that tables stay aligned.
_PLAIN = dict(zip("✓✕■▸→←−–…×·’", "+x#>><--.x.'", strict=True))
_HANDLER = "fxwidgets-plain"


def printable(text: str) -> str:
    """``text`` with only what ``sys.stdout``, and a file from ``open``, can encode.

    ``print`` does not tell ``__str__`` its stream, so these are the two that are known.
    """
    stdout = getattr(sys.stdout, "encoding", None) or "utf-8"
    for encoding in (stdout, locale.getpreferredencoding(do_setlocale=False)):
        text = text.encode(encoding, _HANDLER).decode(encoding)
    return text


def _plainly(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    escaped = character.encode("ascii", "backslashreplace").decode()
    return _PLAIN.get(character, escaped), error.start + 1


codecs.register_error(_HANDLER, _plainly)
