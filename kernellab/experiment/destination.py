"""Where `finish` saves, so that it overwrites nothing, and the page that it leaves there."""

import html
import itertools
import os
import subprocess
import sys
from pathlib import Path

import kernellab
from kernellab._files import bundled, link_to
from kernellab.experiment.display import Shown
from kernellab.results import folder
from kernellab.results.recorder import RUNNERS_FOLDER, slug


class Destination:
    def __init__(self, name: str, out: str | Path | None) -> None:
        self._name, self._has_saved = name, False
        self._out = Path(str(out)).expanduser().resolve() if out else None
        if self._out and _holds_results(self._out):
            raise FileExistsError(f"{self._out} holds results, and none are overwritten")

    @property
    def is_runners(self) -> bool:
        """Whether `kernellab run` runs the cells, and will write the page."""
        if self._out:
            return (self._out / folder.EXECUTION_FILE).exists()
        return bool(os.environ.get(RUNNERS_FOLDER))

    def vacant_folder(self) -> Path:
        if self.is_runners:
            return self._runners_folder()
        if not (out := self._out):
            return folder.new_run_folder(_reports_folder()) / slug(self._name)
        numbered = (out.with_name(f"{out.name}-{number}") for number in itertools.count(2))
        return next(p for p in numbered if not p.exists()) if _holds_results(out) else out

    def _runners_folder(self) -> Path:
        """The runner looks in no other, so an earlier save makes way."""
        out = self._out or Path(os.environ[RUNNERS_FOLDER])
        if _holds_results(out):
            if not (self._has_saved or self._out):
                raise FileExistsError(
                    f"a script saves one experiment, so {self._name} needs a script of its own"
                )
            places = (out / "earlier-runs" / str(number) for number in itertools.count(1))
            (aside := next(p for p in places if not p.exists()) / out.name).mkdir(parents=True)
            for name in folder.RECORDED:
                if (out / name).exists():
                    (out / name).rename(aside / name)
        self._has_saved = True
        return out

    def write_page(self, saved: Path) -> Shown:
        """By `kernellab report`, since the report's code lies above this layer. Gives a link."""
        page = (saved if self._out else saved.parent) / "index.html"
        if taken := [p for p in (page, page.with_name("summary.md")) if p.exists()]:
            return _no_page(f"{taken[0]} is there already, and `kernellab report` replaces it")
        command = [sys.executable, "-m", "kernellab", "report", str(page.parent)]
        home = Path(kernellab.__file__).parents[1]  # So that it imports this very package.
        done = subprocess.run(
            command, cwd=home, capture_output=True, text=True, errors="replace", check=False
        )
        if not page.is_file():
            return _no_page(done.stderr.strip().rpartition("\n")[2])
        link = (
            f'<a href="{link_to(page.absolute(), Path.cwd())}" target="_blank">Open the report</a>'
        )
        return Shown(f"Report: {page}", f"<p>{link}: <code>{html.escape(str(page))}</code></p>")


def _no_page(cause: str) -> Shown:
    text = f"The results are saved, but with no page: {cause}"
    return Shown(text, f"<p>{html.escape(text)}</p>")


def _holds_results(out: Path) -> bool:
    return (out / folder.EXPERIMENT_FILE).exists()


def _reports_folder() -> Path:
    # Jupyter starts a notebook in its own folder; reports/ is beside that one.
    here = Path.cwd().resolve()
    return (here.parent if here == bundled("notebooks") else here) / "reports"
