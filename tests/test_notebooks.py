import nbformat
import pytest

from scripts.notebooks import NOTEBOOKS, ROOT, execute, solutions
from tests.claims.checking import claims_of

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

WATCH = f"""
import sys
sys.path.append({str(ROOT)!r})
import tests.claims.checking as _claims
_claims.watch_views()
"""


def texts(cell):
    outputs = cell.get("outputs", ())
    return [o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs]


def headlines(notebook):
    """The verdicts that it shows, which its prose goes on to discuss."""
    every = [text for cell in notebook.cells for text in texts(cell)]
    return [text.splitlines()[0] for text in every if text[:1] in ("✓", "!", "✕")]


def cell_with(quote, cells):
    places = [index for index, cell in enumerate(cells) if quote in cell.source]
    assert len(places) == 1, f"{len(places)} cells say {quote!r}"
    return places[0]


def place_of(check, cells):
    """The index of the cell after which a claim is checked."""
    start = cell_with(check.at, cells)
    code = (i for i in range(start, len(cells)) if cells[i].cell_type == "code")
    return next(code) if check.below else start


def with_claims(notebook, stem):
    """Add a cell for each claim. The hook that is returned writes its code."""
    own, waiting = notebook.cells, {}
    notebook.cells = [nbformat.v4.new_code_cell(WATCH)]
    places = {name: place_of(check, own) for name, check in claims_of(stem).items()}
    for index, cell in enumerate(own):
        notebook.cells.append(cell)
        for name in (name for name, place in places.items() if place == index):
            ran = [each for each in own[: index + 1] if each.cell_type == "code"]
            waiting[len(notebook.cells)] = name, ran[-1]
            notebook.cells.append(nbformat.v4.new_code_cell())

    def write_claim(cell, cell_index):
        if cell_index in waiting:
            name, latest = waiting[cell_index]
            printed = "".join(texts(latest))
            cell.source = f"_claims.run_claim({stem!r}, {name!r}, vars(), {printed!r})"

    return write_claim


@each_notebook
def test_its_prose_has_every_claim_that_is_checked(path):
    cells = nbformat.read(path, as_version=4).cells
    places = [cell_with(check.quote, cells) for check in claims_of(path.stem).values()]
    assert places == sorted(places) != []


@pytest.mark.slow
@each_notebook
def test_it_runs_with_its_solution_and_shows_what_its_prose_claims(path):
    notebook = nbformat.read(path, as_version=4)
    saved = headlines(notebook)
    (solution,) = solutions(notebook)
    write_claim = with_claims(notebook, path.stem)

    cells = [*execute(notebook, solution, on_cell_start=write_claim), *notebook.cells]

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
