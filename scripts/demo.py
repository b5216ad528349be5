"""Open the tour in JupyterLab, and print a link to it that needs no desktop browser.

Arguments go to ``jupyter lab``, and override the defaults here.
"""

import logging
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from jupyter_server.serverapp import ServerApp
from traitlets.config import Config

TOUR = Path(__file__).parents[1] / "notebooks/1-tour.ipynb"

_EVERY_INTERFACE = ("", "*", "0.0.0.0", "::")


def link(server: ServerApp) -> str:
    """Jupyter's own links lead to its launcher, or to a file on the server's disk."""
    address = urlsplit(server.connection_url)
    if server.ip in _EVERY_INTERFACE:  # A container's host name means nothing outside.
        address = address._replace(netloc=f"localhost:{server.port}")
    notebook = TOUR.relative_to(server.root_dir).as_posix()
    return address._replace(
        path=f"{address.path}lab/tree/{notebook}",
        query=urlencode({"token": server.identity_provider.token}),
    ).geturl()


def announce(server: ServerApp) -> None:
    message = f"Open the tour at:\n\n    {link(server)}\n\nPress Ctrl+C twice to stop."
    print(f"\n{message}\n", flush=True)


def main(arguments: list[str]) -> None:
    # JupyterLab runs Node scripts, on import and for its build check, which the tour
    # does not need. In a .venv under our package.json, they fail with pages of output.
    logging.getLogger("jupyterlab").addFilter(
        lambda record: "yarn configuration" not in record.getMessage()
    )
    from jupyterlab.labapp import LabApp

    defaults = Config()
    defaults.ServerApp.allow_root = True
    defaults.ServerApp.log_level = defaults.LabApp.log_level = "WARN"
    defaults.ServerApp.tornado_settings = {"page_config_data": {"buildCheck": False}}
    server = LabApp.initialize_server([str(TOUR), *arguments], config=defaults)
    # The token stays on. This only keeps Jupyter from printing three links of its own.
    server.identity_provider.token_generated = False
    server.io_loop.add_callback(announce, server)  # By then, it listens.
    server.start()


if __name__ == "__main__":
    main(sys.argv[1:])
