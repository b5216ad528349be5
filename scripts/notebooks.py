"""Run the course notebooks, and save them as a reader with no kernel should see them.

Prints each one's time and peak memory, for ``docs/teaching.md``.
"""

import json
import re
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))

_SOLUTION = re.compile(r"<summary>Solution</summary>.*?```python\n(.*?)```", re.DOTALL)
_PEAK_MEMORY = "import resource; resource.getrusage(resource.RUSAGE_SELF).ru_maxrss"
_WIDGET = "application/vnd.jupyter.widget-view+json"


def solutions(notebook: Any) -> list[str]:
    """The code that is folded away under each exercise."""
    return [code for cell in notebook.cells for code in _SOLUTION.findall(cell.source)]


def execute(notebook: Any, *extra: str, **hooks: Any) -> list[Any]:
    """Run it in an empty folder, then the ``extra`` code, whose cells are returned.

    Args:
        hooks: Those of ``NotebookClient``, such as ``on_cell_start``.
    """
    added = [nbformat.v4.new_code_cell(code) for code in extra]
    notebook.cells += added
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(
            notebook,
            timeout=600,
            store_widget_state=False,
            record_timing=False,
            resources={"metadata": {"path": folder}},
            **hooks,
        ).execute()
    ran = notebook.cells[len(notebook.cells) - len(added) :]
    del notebook.cells[len(notebook.cells) - len(added) :]
    return ran


def published(notebook: Any) -> Any:
    """Without live widgets, which leaves their snapshots, and without local paths."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if _WIDGET not in o.get("data", {})]
    notebook.metadata.language_info = {"name": "python"}
    text = json.dumps(notebook)
    text = re.sub(r"[\w/.-]*/ipykernel_\d+/\d+\.py", "cell", text)
    for folder in (sysconfig.get_path("purelib"), ROOT):
        text = text.replace(f"{folder}/", "")
    return nbformat.from_dict(json.loads(text))


def main(prefixes: list[str]) -> None:
    for path in NOTEBOOKS:
        if prefixes and not path.name.startswith(tuple(prefixes)):
            continue
        notebook = nbformat.read(path, as_version=4)
        start = time.perf_counter()
        (memory,) = execute(notebook, _PEAK_MEMORY)
        seconds = time.perf_counter() - start
        kilobytes = int(memory.outputs[0].data["text/plain"])
        nbformat.write(published(notebook), path)
        print(f"{path.name}: {seconds:.0f} s, {kilobytes / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
