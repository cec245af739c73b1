"""`kernellab run`: check everything first, then run each notebook and render the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from kernellab._files import bundled
from kernellab.devices import discovery
from kernellab.devices.errors import NoDevice
from kernellab.results.data import select_cases
from kernellab.suite.notebooks import Notebook, UsageError, find
from kernellab.suite.parameters import assign

_TOP_LEVEL_FILES = ("run.json", "results.csv", "claims.csv", "index.html", "summary.md")


def run(names: Sequence[str], given: Mapping[str, Any], out: Path | None, timeout: int) -> Path:
    """Gives the run's folder, in which every notebook has left its own."""
    notebooks = find(names)
    shares = assign(notebooks, given)
    for notebook, share in zip(notebooks, shares, strict=True):
        if notebook.name in (*_TOP_LEVEL_FILES, ".", ".."):
            raise UsageError(
                f"{notebook.path} needs another name, since its folder is named after it"
            )
        if share.get("only") and notebook.path.parent == bundled("notebooks"):
            _check_cases(notebook, share)
        if "device" in notebook.defaults:
            share["device"] = _working_device(share.get("device", notebook.defaults["device"]))
    run_folder = _claim_folder(out)
    for notebook, share in zip(notebooks, shares, strict=True):
        _execute_with_progress(notebook, share, run_folder / notebook.name, timeout)
    return run_folder


def _check_cases(notebook: Notebook, share: dict[str, Any]) -> None:
    size = share.get("size", notebook.defaults["size"])
    try:
        select_cases(notebook.name, size, "peers", share["only"])
    except ValueError as error:
        raise UsageError(f"parameter 'only' of {notebook.name}: {error}") from None


def _working_device(name: Any) -> str:
    try:
        return discovery.device(name or None).id
    except (NoDevice, ValueError, TypeError) as error:
        raise UsageError(str(error)) from None


def _claim_folder(out: Path | None) -> Path:
    from kernellab.results.folder import new_run_folder

    try:
        if out is None:
            return new_run_folder(Path("reports").resolve())
        out = out.expanduser().resolve()
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise UsageError(f"{out} is not empty, and a run overwrites nothing; name a new folder")
    except OSError as error:
        raise UsageError(f"cannot make the run's folder: {error}") from None
    return out


def _execute_with_progress(
    notebook: Notebook, parameters: dict[str, Any], out: Path, timeout: int
) -> None:
    from kernellab.suite.execute import execute

    console = Console(stderr=True)
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn())
    status = TextColumn("{task.description}", markup=False)
    with Progress(*columns, status, console=console, disable=not console.is_terminal) as progress:
        # papermill adds a cell for the parameters.
        task = progress.add_task(notebook.name, total=notebook.code_cells + bool(notebook.defaults))

        def on_line(line: str) -> None:
            progress.update(task, description=f"{notebook.name}: {line[:60]}")
            if not console.is_terminal:
                console.print(Text(f"{notebook.name}: {line}"), soft_wrap=True)

        on_line("starting")
        execute(
            notebook,
            parameters,
            out,
            timeout=timeout,
            on_cell=lambda: progress.advance(task),
            on_line=on_line,
        )
        progress.update(task, description=notebook.name)
