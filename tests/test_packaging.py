import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_has_the_front_end_and_runs_elsewhere(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    script = """
import fxwidgets
from fxwidgets import demos
explorer = fxwidgets.ExportExplorer(demos.speech_net(None), demos.clips())
explorer.report.to_html("report.html")
print(fxwidgets.__file__)
"""

    where = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site"
    )

    assert Path(where.decode().strip()).is_relative_to(tmp_path)
    shipped = {p.relative_to(tmp_path / "site") for p in tmp_path.glob("site/**/*.*")}
    static = (ROOT / "fxwidgets/widgets/static").rglob("*.*")
    assert {path.relative_to(ROOT) for path in static} <= shipped
    assert Path("fxwidgets/py.typed") in shipped
