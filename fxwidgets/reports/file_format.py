"""Saving a report as JSON, and loading one from an untrusted file."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fxwidgets.records.atomic import write_atomically
from fxwidgets.records.graphs import OPCODES
from fxwidgets.records.report import Report
from fxwidgets.records.shapes import ShapeSpec
from fxwidgets.reports.encoding import Decoder, Encoder, MalformedError

FORMAT = "fxwidgets-report"
VERSION = 1
MAX_FILE_BYTES = 256 << 20


def save_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Write ``report`` atomically, without its live objects."""
    encoder = Encoder()
    body = encoder.encode(report, Report)
    document = {"format": FORMAT, "version": VERSION, "report": body, **encoder.tables}
    # ASCII, so that no editor's choice of encoding can change it.
    text = json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"
    if len(text) > MAX_FILE_BYTES:
        raise ValueError(
            f"The report would take {len(text) >> 20:,} MiB, and load_report reads at "
            f"most {MAX_FILE_BYTES >> 20} MiB. Explore with fewer input sets."
        )
    write_atomically(path, text)


def load_report(path: str | os.PathLike[str]) -> Report:
    """Read a report that ``Report.save`` wrote. It needs neither the model nor torch.

    Nothing in the file is ever run. ``program`` and ``exception`` are ``None``.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Report(model="Net").save(pathlib.Path(folder, "net.json"))
    ...     load_report(pathlib.Path(folder, "net.json")).model
    'Net'

    Raises:
        ValueError: If the file is not a complete report in a supported version.
    """
    document = _parse(path, _read(path))
    version = document.get("version")
    if not (isinstance(version, int | float) and version >= 1):
        raise ValueError(f"{path} is damaged: it has no format version number.")
    if version > VERSION:
        raise ValueError(
            f"{path} is of format version {str(version)[:20]}, and this fxwidgets "
            f"reads up to {VERSION}. Upgrade it: pip install --upgrade fxwidgets"
        )
    body = document.get("report")
    try:
        report: Report = Decoder(document).decode(body, Report, "report")
    except MalformedError as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    for problem in _inconsistencies(report):
        raise ValueError(f"{path} is damaged: {problem}.")
    return report


def _read(path: str | os.PathLike[str]) -> bytes:
    file = Path(path).expanduser()
    size = file.stat().st_size
    if not file.is_file():
        raise ValueError(f"{path} is not a file. Name the one that report.save wrote.")
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is too large for a report: {size >> 20:,} MiB, where the limit is "
            f"{MAX_FILE_BYTES >> 20} MiB."
        )
    return file.read_bytes()


def _parse(path: str | os.PathLike[str], content: bytes) -> dict[str, Any]:
    if not content.strip():
        raise ValueError(f"{path} is empty. Save the report again.")
    text = content.decode(json.detect_encoding(content), errors="replace")
    document: dict[str, Any] = {}
    # Checked first, so that a large file of another kind is never parsed.
    if text.lstrip().startswith("{") and f'"{FORMAT}"' in text:
        try:
            document = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} {_unreadable(error)}.") from None
    if document.get("format") != FORMAT:
        raise ValueError(
            f"{path} is not an fxwidgets report. load_report reads the JSON that "
            "report.save writes, not a model, a notebook or the page from to_html."
        )
    return document


def _unreadable(error: Exception) -> str:
    match error:
        case RecursionError():
            return "is nested too deeply to be a report"
        case UnicodeDecodeError():
            return "is not valid UTF-8. Save it in that encoding"
        case json.JSONDecodeError():
            return (
                f"is truncated or damaged: its JSON breaks at line {error.lineno}, "
                f"column {error.colno} ({error.msg}). Copy or save it again"
            )
    return "is damaged: it has a number that is too long"


def _inconsistencies(report: Report) -> Iterator[str]:
    """Values that have the right type but break an invariant that the views rely on."""
    depth = -1
    for index, record in enumerate(report.passes):
        if not 0 <= record.depth <= depth + 1:
            yield f"pass {index} has no parent at its depth"
        depth = record.depth
    graphs = {id(g): g for r in report.passes for g in (r.before, r.after)}
    for graph in (*graphs.values(), report.traced_graph):
        if graph and len({*map(id, graph.nodes)}) < len(graph):
            yield "a graph lists one node twice"
        if graph and not {node.opcode for node in graph.nodes} <= OPCODES:
            yield f"a node's opcode is not one of {', '.join(sorted(OPCODES))}"
    for culprit in report.culprits:
        pass_index = culprit.pass_index
        if pass_index is not None and not 0 <= pass_index < len(report.passes):
            yield f"a culprit refers to pass {pass_index}, which is not there"
    for search in report.bisections:
        ranges = (pair for step in search.steps for pair in step.ranges)
        if not all(0 <= start <= end <= len(search.items) for start, end in ranges):
            yield "a step of a search lies outside the things searched"
    if not all(_keys_match(group.shapes) for group in report.groups if group.shapes):
        yield "a dynamic shape has keys that do not match its entries"
    times = [report.seconds, *(record.seconds for record in report.passes)]
    times += [attempt.seconds for attempt in report.attempts]
    if not all(map(math.isfinite, times)):
        yield "a time is not finite"


def _keys_match(spec: ShapeSpec) -> bool:
    keyed = spec.form != "dict" or len(spec.keys) == len(spec.children)
    return keyed and all(map(_keys_match, spec.children))
