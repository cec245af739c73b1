"""Users have copied a release's notebooks, so those run unchanged."""

import shutil

import pytest

from tests.promises.released import RELEASES, read_json
from tests.promises.run_folders import outline
from tests.suite.commands import cli

COPIES = [path for release in RELEASES for path in sorted(release.glob("notebooks/*.ipynb"))]


@pytest.mark.parametrize("path", COPIES, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_a_copied_notebook_runs_and_leaves_nothing_out(path, tmp_path):
    home = shutil.copytree(path.parent, tmp_path / "copies")
    done = cli("run", path.name, "--out", "run", cwd=home)
    assert done.returncode == 0, done.stdout + done.stderr

    before, now = read_json(home / "recorded.json")[path.stem], outline(home / "run")
    assert now["claims"] and now["timed"]
    if now["runtime"] == before["runtime"]:  # Other devices have other variants.
        assert now["claims"] == before["claims"]
        for case, variants in before["timed"].items():
            assert set(variants) <= set(now["timed"].get(case, ())), case
