import nbformat
import pytest

from scripts.notebooks import NOTEBOOKS, execute, solutions

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def headlines(notebook):
    """The verdicts that it shows, which its prose goes on to discuss."""
    outputs = [o for cell in notebook.cells for o in cell.get("outputs", ())]
    texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs]
    return [text.splitlines()[0] for text in texts if text[:1] in ("✓", "!", "✕")]


@pytest.mark.slow
@each_notebook
def test_it_runs_with_its_solution_and_shows_the_saved_verdicts(path):
    notebook = nbformat.read(path, as_version=4)
    saved = headlines(notebook)
    (solution,) = solutions(notebook)

    cells = [*execute(notebook, solution), *notebook.cells]

    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert [o.text for o in outputs if o.get("name") == "stderr"] == []
    assert "internal-error" not in str(outputs)
    assert headlines(notebook) == saved != []


@each_notebook
def test_it_is_saved_with_snapshots_and_without_widget_state(path):
    text = path.read_text()

    assert "text/html" in text
    assert "application/vnd.jupyter.widget" not in text
    assert "site-packages" not in text
