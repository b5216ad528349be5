"""Running Graphviz, in a process that can be stopped."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from fxwidgets.widgets.data.encoding import Json

TIME_LIMIT = 20.0


class LayoutError(Exception):
    """There is no picture. The message says why and what to do."""


def lay_out(source: str, time_limit: float = TIME_LIMIT) -> Json:
    """The positions that ``dot`` gives a graph, in its ``json0`` format."""
    text = render(source, "json0", time_limit).decode(errors="replace")
    positions: Json = json.loads(text, strict=False)
    return positions


def render(source: str, form: str, time_limit: float = TIME_LIMIT) -> bytes:
    """What ``dot -T{form}`` writes."""
    try:
        done = subprocess.run(
            _command(form),
            input=source.encode(errors="replace"),
            capture_output=True,
            timeout=time_limit,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(
            f"Graphviz did not lay this graph out in {time_limit:g} s. "
            "Collapse some modules."
        ) from None
    if done.returncode:
        problem = done.stderr.decode(errors="replace").strip()[-500:]
        raise LayoutError(f"Graphviz could not lay this graph out: {problem}")
    return done.stdout


def _command(form: str) -> list[str]:
    if dot := shutil.which("dot"):
        return [dot, f"-T{form}"]
    if find_spec("pygraphviz"):
        # -P keeps this folder's modules from shadowing the standard library's.
        script = Path(__file__).with_name("bundled_dot.py")
        return [sys.executable, "-P", str(script), form]
    raise LayoutError(
        "Drawing graphs needs Graphviz. Run `pip install pygraphviz`, or install "
        "the `dot` program."
    )
