"""A real browser and a real Jupyter server, for tests, screenshots and benchmarks."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import nbformat
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

REPOSITORY = Path(__file__).parents[2]
PATIENCE_MS = 30_000
RUN_PATIENCE_MS = 180_000
"""For a cell: the first one imports torch, on a machine that may be busy."""

_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false"},
    "@jupyterlab/docmanager-extension:plugin": {"autosave": False},
}
_CURRENT = "window.jupyterapp?.shell.currentWidget"


@contextmanager
def chromium() -> Iterator[Browser]:
    """The Chromium on PATH, else the one that ``playwright install`` fetched."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found)
        try:
            yield browser
        finally:
            browser.close()


@dataclass(frozen=True)
class Server:
    """Serves JupyterLab under ``lab`` and Notebook 7 under ``notebooks``."""

    url: str
    token: str
    folder: Path

    def create(self, page: Page, name: str, *, app: str = "lab") -> "Notebook":
        """A new, empty notebook with a kernel of its own."""
        spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        empty = nbformat.v4.new_notebook(metadata={"kernelspec": spec})
        nbformat.write(empty, self.folder / name)
        return self.open(page, name, app=app)

    def open(self, page: Page, name: str, *, app: str = "lab") -> "Notebook":
        route = f"lab/workspaces/{secrets.token_hex(4)}/tree" if app == "lab" else app
        page.goto(f"{self.url}{route}/{name}?token={self.token}")
        notebook = Notebook(page, self.folder / name)
        notebook.wait_for_kernel()
        return notebook


@dataclass(frozen=True)
class Notebook:
    """An open notebook, driven through the commands behind its menus."""

    page: Page
    path: Path

    def start(self, code: str) -> Locator:
        """Add a cell and begin to run it."""
        name = secrets.token_hex(4)
        self.page.evaluate(
            f"""async ([source, name]) => {{
                const notebook = {_CURRENT}.content;
                notebook.model.sharedModel.addCell({{cell_type: "code", source}});
                notebook.widgets.at(-1).node.dataset.name = name;
            }}""",
            [dedent(code).strip(), name],
        )
        cell = self.page.locator(f".jp-Cell[data-name='{name}']")
        self._execute(name)
        return cell

    def run(self, code: str) -> Locator:
        """Add a cell and run it to its end, which must not be an exception."""
        cell = self.start(code)
        self.wait(cell)
        assert not (errors := self.outputs(cell, "error")), errors
        return cell

    def rerun(self, cell: Locator) -> None:
        self._execute(cell.get_attribute("data-name"))
        self.wait(cell)

    def wait(self, cell: Locator) -> None:
        """Wait until the latest execution has ended."""
        self.page.wait_for_function("window.cellHasRun", timeout=RUN_PATIENCE_MS)
        expect(cell).to_be_attached()

    def wait_for_kernel(self) -> None:
        self.page.wait_for_function(
            f"{_CURRENT}?.sessionContext?.session?.kernel?.status === 'idle'",
            timeout=RUN_PATIENCE_MS,
        )

    def outputs(self, cell: Locator, kind: str) -> list[dict]:
        found = cell.evaluate(
            f"""node => {_CURRENT}.content.widgets
                .find(cell => cell.node === node).model.outputs.toJSON()"""
        )
        return [output for output in found if output["output_type"] == kind]

    def value(self, expression: str) -> object:
        """What an expression gives in the kernel, through JSON."""
        reply = self.page.evaluate(
            f"""async value => (await {_CURRENT}.sessionContext.session.kernel
                .requestExecute({{code: "", silent: true, user_expressions: {{value}}}})
                .done).content.user_expressions.value""",
            f"__import__('json').dumps({expression}).encode().hex()",
        )
        assert reply["status"] == "ok", reply
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def wait_until(self, expression: str) -> None:
        """Wait until an expression is true in the kernel."""
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, f"Still false: {expression}"

    def command(self, name: str, **arguments: object) -> None:
        self.page.evaluate(
            "async ([id, args]) => void await jupyterapp.commands.execute(id, args)",
            [name, arguments],
        )

    def use_theme(self, theme: str) -> None:
        """``Light`` or ``Dark``."""
        self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        body = self.page.locator("body")
        expect(body).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def clear(self) -> None:
        """Remove every cell. The kernel keeps its variables."""
        self.page.evaluate(
            f"""() => {{
                const shared = {_CURRENT}.content.model.sharedModel;
                shared.deleteCellRange(0, shared.cells.length);
            }}"""
        )

    def restart(self) -> None:
        self.page.evaluate(f"() => {_CURRENT}.sessionContext.restartKernel()")

    def shut_down(self) -> None:
        self.page.evaluate(f"() => {_CURRENT}.sessionContext.shutdown()")

    def _execute(self, name: str | None) -> None:
        self.page.evaluate(
            f"""async name => {{
                const notebook = {_CURRENT}.content;
                const index = notebook.widgets
                    .findIndex(cell => cell.node.dataset.name === name);
                notebook.deselectAll();
                notebook.activeCellIndex = index;
                await notebook.scrollToItem(index, "start").catch(() => {{}});
                window.cellHasRun = false;
                jupyterapp.commands.execute("notebook:run-cell")
                    .finally(() => window.cellHasRun = true);
            }}""",
            name,
        )


def jupyter_environment(home: Path) -> dict[str, str]:
    """The environment in which Jupyter keeps all its own files under ``home``."""
    for plugin, values in _SETTINGS.items():
        package, name = plugin.split(":")
        file = home / "settings" / package / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    places = {
        "JUPYTER_CONFIG_DIR": home / "config",
        "JUPYTER_DATA_DIR": home / "data",
        "JUPYTER_RUNTIME_DIR": home / "runtime",
        "JUPYTERLAB_SETTINGS_DIR": home / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": home / "workspaces",
        "IPYTHONDIR": home / "ipython",
        "PYTHONPATH": REPOSITORY,
    }
    return os.environ | {name: str(path) for name, path in places.items()}


@contextmanager
def jupyter(home: Path) -> Iterator[Server]:
    """A server on a free local port, which keeps all its files under ``home``."""
    folder, runtime = home / "notebooks", home / "runtime"
    folder.mkdir(parents=True)
    token = secrets.token_hex(16)
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        f"--IdentityProvider.token={token}",
        f"--ServerApp.root_dir={folder}",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            env=jupyter_environment(home),
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        yield Server(_address(process, runtime, log), token, folder)
    finally:
        process.terminate()
        process.wait()


def _address(process: subprocess.Popen, runtime: Path, log: Path) -> str:
    """The server writes its address to a file once it listens."""
    file = runtime / f"jpserver-{process.pid}.json"
    deadline = time.monotonic() + RUN_PATIENCE_MS / 1000
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(file.read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"Jupyter did not start:\n{log.read_text()}")
