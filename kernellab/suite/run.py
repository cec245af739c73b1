"""`kernellab run`: check everything first, then run each notebook."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from kernellab._files import bundled
from kernellab.devices import discovery
from kernellab.devices.base import Device
from kernellab.devices.errors import NoDevice
from kernellab.experiment.case_file import read_cases
from kernellab.experiment.schemas import OWN, SCHEMAS, why_too_large
from kernellab.results import folder
from kernellab.results.data import bundled_cases, chosen
from kernellab.suite import resume, turns
from kernellab.suite.notebooks import Notebook, UsageError, find
from kernellab.suite.parameters import assign

TOP_LEVEL_FILES = ("run.json", "results.csv", "claims.csv", "index.html", "summary.md")


class Job(NamedTuple):
    notebook: Notebook
    parameters: dict[str, Any]
    device: Device | None
    cases: dict[str, SimpleNamespace]
    """Those that a case file would replace, as far as they are known before it runs."""

    def described(self) -> Iterator[str]:
        yield f"{self.notebook.name}" + (f" on {self.device.name}" if self.device else "")
        for name, value in (self.notebook.defaults | self.parameters).items():
            yield from [f"  {name} = {value!r}"] if name != "out" else []
        schema = SCHEMAS.get(self.notebook.experiment, OWN)
        for name, case in self.cases.items():
            values = "; ".join(f"{column} {getattr(case, column)}" for column in schema.columns)
            refusal = why_too_large(schema, case, self.device.info) if self.device else ""
            yield f"  case {name!r}: {values}" + (f" ({refusal})" if refusal else "")


def jobs_of(names: Sequence[str], given: Mapping[str, Any]) -> list[Job]:
    notebooks, jobs = find(names), []
    for notebook, share in zip(notebooks, assign(notebooks, given), strict=True):
        if notebook.name in (*TOP_LEVEL_FILES, ".", ".."):
            raise UsageError(
                f"{notebook.path} needs another name, since its folder is named after it"
            )
        if share.get("case_file"):  # The notebook runs in its own folder.
            share["case_file"] = str(Path(share["case_file"]).expanduser().resolve())
        cases, device = _cases(notebook, notebook.defaults | share), None
        if "device" in notebook.defaults:
            device = _working_device(share.get("device", notebook.defaults["device"]))
            share["device"] = device.id
        jobs.append(Job(notebook, share, device, cases))
    return jobs


def _cases(notebook: Notebook, parameters: dict[str, Any]) -> dict[str, SimpleNamespace]:
    is_ours = notebook.path.parent == bundled("notebooks") and notebook.name in SCHEMAS
    try:
        if file := parameters.get("case_file"):
            schema = SCHEMAS.get(notebook.experiment, OWN)
            cases = read_cases(notebook.path.parent / file, schema)
        elif is_ours:
            cases = bundled_cases(notebook.name, parameters["size"], "peers")
        else:
            return {}
        return chosen(cases, parameters.get("only") or ())
    except ValueError as error:
        raise UsageError(f"{notebook.name}: {error}") from None


def _working_device(name: Any) -> Device:
    try:
        return discovery.device(name or None)
    except (NoDevice, ValueError, TypeError) as error:
        raise UsageError(str(error)) from None


def device_ids(names: Sequence[str]) -> list[str]:
    """Each once. "all" stands for every device that works."""
    ids: list[str] = []
    for name in names:
        if name.strip().lower() == "all":
            working = [found.id for found in discovery.survey() if found.device]
            ids += working or [_working_device(None).id]  # That says what to install.
        else:
            ids.append(_working_device(name).id)
    return list(dict.fromkeys(ids))


@contextlib.contextmanager
def claimed_folder(out: Path | None, resumes: bool, depth: int = 1) -> Iterator[Path]:
    """`depth` is how far down its experiments' folders are."""
    if resumes and (out is None or not out.expanduser().is_dir()):
        raise UsageError("--resume needs --out, with the folder of the run to finish")
    try:
        run = folder.new_run_folder(Path("reports")) if out is None else out.expanduser()
        (run := run.resolve()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the run's folder: {error}") from None
    with turns.sole_use_of(run):
        if any(run.iterdir()) and not (
            resumes and any(run.glob("*/" * depth + folder.EXECUTION_FILE))
        ):
            raise UsageError(
                f"{run} is not empty, and a run overwrites nothing; "
                "name a new folder, or finish a run there with --resume"
            )
        yield run


def run(runs: Mapping[Path, Sequence[Job]], timeout: int) -> None:
    """One job at a time. Each leaves its own folder, and one that has finished is not run again."""
    from kernellab.suite.execute import record_waiting

    waiting = []
    for run_folder, jobs in runs.items():
        for job in jobs:
            out, mark = run_folder / job.notebook.name, resume.fingerprint(*job[:3])
            if not resume.is_finished(out, mark):
                waiting.append((job, out, {"fingerprint": mark}))
    for job, out, record in waiting:  # So that a run that is cut short does not look whole.
        record_waiting(job.notebook, job.parameters, out, record)
        for stale in out.iterdir():
            if stale.is_dir():
                shutil.rmtree(stale)
            elif stale.name != folder.EXECUTION_FILE:
                stale.unlink()
    for job, out, record in waiting:
        _execute_with_progress(job, out, record, timeout)


def _execute_with_progress(job: Job, out: Path, record: dict[str, Any], timeout: int) -> None:
    from kernellab.suite.execute import execute

    notebook, console = job.notebook, Console(stderr=True)
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn())
    status = TextColumn("{task.description}", markup=False)
    with contextlib.ExitStack() as stack:
        progress = Progress(*columns, status, console=console, disable=not console.is_terminal)
        stack.enter_context(progress)
        # papermill adds a cell for the parameters.
        task = progress.add_task(notebook.name, total=notebook.code_cells + bool(notebook.defaults))

        def on_line(line: str) -> None:
            progress.update(task, description=f"{notebook.name}: {line[:60]}")
            if not console.is_terminal:
                console.print(Text(f"{notebook.name}: {line}"), soft_wrap=True)

        if job.device:
            waiting = f"waiting for another run on {job.device.name}"
            stack.enter_context(turns.turn_on(job.device, lambda: on_line(waiting)))
        on_line("starting")
        execute(
            notebook,
            job.parameters,
            out,
            record,
            timeout=timeout,
            on_cell=lambda: progress.advance(task),
            on_line=on_line,
        )
        progress.update(task, description=notebook.name)
