"""``make demo`` as a user runs it, except that the environment is already set up."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser.hosts import REPOSITORY, RUN_PATIENCE_MS, jupyter_environment

# JupyterLab would ask PyPI for updates and extensions.
OFFLINE = (
    "--LabApp.extension_manager=readonly "
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
)


@contextmanager
def make_demo(home):
    """Yields the process and what it printed. It runs in a copy: Jupyter autosaves."""
    clone, log = home / "clone", home / "demo.log"
    for folder in ("notebooks", "scripts"):
        shutil.copytree(REPOSITORY / folder, clone / folder)
    shutil.copy(REPOSITORY / "Makefile", clone)
    command = ["make", "demo", f"VENV={sys.prefix}", f"JUPYTER_ARGS=--port=0 {OFFLINE}"]
    command.append(f"--assume-old={sys.prefix}/.for-users")
    # In place of a desktop browser, ``echo`` prints what it is asked to open.
    environment = jupyter_environment(home) | {"BROWSER": "echo", "MAKEFLAGS": ""}
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=clone,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + RUN_PATIENCE_MS / 1000
        while not all(text in log.read_text() for text in ("Ctrl+C", "file:")):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield process, log.read_text()
    finally:
        if process.poll() is None:
            # Asked to stop just as the tour opens, Jupyter can hang.
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.wait()


@pytest.mark.slow
def test_make_demo_prints_one_link_and_it_opens_the_tour(browser, tmp_path):
    with make_demo(tmp_path) as (make, printed), browser.new_context() as context:
        (link,) = re.findall(r"http://\S+", printed)
        assert re.fullmatch(r"http://localhost:\d+/\S+\?token=\w{32,}", link)
        listening = {
            connection.laddr.ip
            for child in psutil.Process(make.pid).children(recursive=True)
            if "scripts.demo" in child.cmdline()
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert listening - {"::1"} == {"127.0.0.1"}
        files = f"http://{urlsplit(link).netloc}/api/contents"
        assert context.request.get(files).status == 403

        page = context.new_page()
        page.goto(link)

        title = page.locator(".jp-Notebook h1", has_text="A five-minute tour")
        expect(title).to_be_visible(timeout=RUN_PATIENCE_MS)
        log = (tmp_path / "demo.log").read_text()
        assert len(log.splitlines()) < 20, f"The link is buried:\n{log}"
