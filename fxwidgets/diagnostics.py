"""Collecting diagnostics, including torch's warnings, log records and prints."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

from fxwidgets.compat.messages import explanation
from fxwidgets.compat.patching import patched
from fxwidgets.compat.stacks import formatted_exception, location
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
from fxwidgets.records.source import Location

MAX_DIAGNOSTICS = 1_000
MAX_TEXT = 20_000

_NOISY_PACKAGES = ("torch", "onnx", "transformers", "executorch")
_IRRELEVANT_MESSAGES = ("torchvision is not installed", "Unable to find user code")

# Every kept diagnostic is also logged here, for programs that configure ``logging``.
_logger = logging.getLogger("fxwidgets")
_logger.addHandler(logging.NullHandler())


class CapturedStream(io.TextIOWrapper):
    """A replacement for ``sys.stdout`` that also has a buffer and a descriptor."""

    def __init__(self) -> None:
        self._bytes = io.BytesIO()
        super().__init__(self._bytes, "utf-8", "replace", "\n", write_through=True)

    def fileno(self) -> int:
        return 1  # What is written there is not kept.

    def text(self) -> str:
        return "" if self.closed else self._bytes.getvalue().decode(errors="replace")


class DiagnosticLog:
    """Keeps the diagnostics at or above a level, counting repeats."""

    def __init__(self, verbosity: int = logging.INFO) -> None:
        self.verbosity = verbosity
        self._kept: dict[tuple[str, str, Location | None], Diagnostic] = {}

    def add(
        self,
        rule: str,
        level: int,
        message: str | Callable[[], str],
        *,
        location: Location | None = None,
        sections: tuple[Section, ...] = (),
    ) -> None:
        """Add a diagnostic. A callable ``message`` is called only if it is kept."""
        if level >= self.verbosity:
            text = clipped(message if isinstance(message, str) else message())
            self.keep(Diagnostic(rule, level, text, location, sections))

    def keep(self, found: Diagnostic) -> None:
        """Add a diagnostic that was built elsewhere."""
        if found.level < self.verbosity:
            return
        if len(self._kept) >= MAX_DIAGNOSTICS and found.level < logging.ERROR:
            text = f"Only the first {MAX_DIAGNOSTICS:,} diagnostics are kept."
            found = Diagnostic("too-many-diagnostics", logging.WARNING, text)
        key = (found.rule, found.message, found.location)
        if earlier := self._kept.get(key):
            self._kept[key] = replace(earlier, count=earlier.count + found.count)
        else:
            self._kept[key] = found
            _logger.log(found.level, "[%s] %s", found.rule, found.message)

    def result(self) -> Diagnostics:
        return Diagnostics(tuple(self._kept.values()))

    @contextmanager
    def surviving(self, part: str) -> Iterator[None]:
        """Turn a bug in one part of fxwidgets into a diagnostic, and go on."""
        try:
            yield
        except Exception as error:
            self.add(
                "internal-error",
                logging.ERROR,
                f"fxwidgets failed while {part}, which is no fault of the model: "
                f"{summary(error)}",
                sections=(Section("Traceback", traceback_text(error)),),
            )

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Keep warnings, torch's log records and prints out of the cell's output."""

        def divert(call_handlers: Callable[..., None]) -> Callable[..., None]:
            def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
                if record.name.startswith(_NOISY_PACKAGES):
                    self._keep_log_record(record)
                else:
                    call_handlers(logger, record)

            return handle

        printed = CapturedStream()
        try:
            with (
                warnings.catch_warnings(action="always"),
                patched(logging.Logger, "callHandlers", divert),
                redirect_stdout(printed),
                redirect_stderr(printed),
            ):
                warnings.showwarning = self._keep_warning
                yield
        finally:
            if text := printed.text().strip():
                sections = (Section("Output", clipped(text)),)
                message = "The model or torch printed during the run."
                self.add("printed", logging.DEBUG, message, sections=sections)

    def _keep_warning(
        self, message: Any, category: type[Warning], *where: Any, **_: Any
    ) -> None:
        # Torch deprecating its own internals is nothing that a user can act on.
        notices = (DeprecationWarning, FutureWarning, ResourceWarning, ImportWarning)
        level = logging.DEBUG if issubclass(category, notices) else logging.WARNING
        self.add(category.__name__, level, str(message), location=location(*where[:2]))

    def _keep_log_record(self, record: logging.LogRecord) -> None:
        # A library's own errors are either recovered from or shown in the verdict.
        matters = not str(record.msg).startswith(_IRRELEVANT_MESSAGES)
        is_kept = matters and record.levelno >= logging.WARNING
        level = logging.INFO if is_kept else logging.DEBUG
        self.add(record.name, level, record.getMessage)


def root_cause(error: BaseException) -> BaseException:
    """The innermost exception: torch wraps the one that says what went wrong."""
    seen = {id(error)}
    while (cause := error.__cause__) and id(cause) not in seen:
        seen.add(id(cause))
        error = cause
    return error


def summary(error: BaseException) -> str:
    """An exception's class and its own explanation, on one line."""
    return clipped(f"{type(error).__name__}: {explanation(error)}".rstrip(": "), 400)


def traceback_text(error: BaseException) -> str:
    return clipped(formatted_exception(error))


def clipped(text: str, most: int = MAX_TEXT) -> str:
    """``text``, with its middle left out if it is longer than ``most``."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} … {text[-(most // 2) :]}"
