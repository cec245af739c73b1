"""`kernellab run`: claim a folder, find what is still to do there, and do it a job at a time."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from kernellab.results import folder
from kernellab.suite import resume, turns
from kernellab.suite.jobs import Job
from kernellab.suite.kernel_process import KernelProcess, processes_for
from kernellab.suite.notebooks import UsageError, is_script
from kernellab.suite.task import Task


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


def unfinished(runs: Mapping[Path, Sequence[Job]], timeout: int) -> list[Task]:
    """Each job has a folder of its own, and one that has finished there is not run again."""
    tasks = (
        Task(job, run_folder / job.notebook.name, resume.fingerprint(job), timeout)
        for run_folder, jobs in runs.items()
        for job in jobs
    )
    return [
        task
        for task in tasks
        if not resume.is_finished(task.out, task.fingerprint, task.job.notebook.path.parent)
    ]


def clear(tasks: Sequence[Task]) -> None:
    """All before the first starts, so that a run that is cut short does not look whole."""
    for task in tasks:
        task.record("it has not been run")
        for stale in task.out.iterdir():
            if stale.is_dir():
                shutil.rmtree(stale)
            elif stale.name != folder.EXECUTION_FILE:
                stale.unlink()


def run(tasks: Sequence[Task]) -> None:
    clear(tasks)
    for _, group in itertools.groupby(tasks, key=lambda task: task.out.parent):
        on_one_device = list(group)
        with processes_for([task.job for task in on_one_device], _get_ready) as processes:
            for task, process in zip(on_one_device, processes, strict=True):
                in_its_turn(task, process)


def _get_ready() -> None:
    """The runner's own slow imports, put off until there is something else to wait for."""
    from kernellab.suite.execute import load_templates

    load_templates()


def in_its_turn(task: Task, process: KernelProcess) -> None:
    """Wait for the device, then execute, showing progress."""
    from kernellab.suite.execute import execute, injected

    notebook, device, console = task.job.notebook, task.job.device, Console(stderr=True)
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn())
    status = TextColumn("{task.description}", markup=False)
    with contextlib.ExitStack() as stack:
        progress = Progress(*columns, status, console=console, disable=not console.is_terminal)
        stack.enter_context(progress)
        added_cells = bool(injected(task)) + is_script(notebook.path)
        bar = progress.add_task(notebook.name, total=notebook.code_cells + added_cells)

        def on_line(line: str) -> None:
            progress.update(bar, description=f"{notebook.name}: {line[:60]}")
            if not console.is_terminal:
                console.print(Text(f"{notebook.name}: {line}"), soft_wrap=True)

        if device:
            waiting = f"waiting for another run on {device.info.name}"
            stack.enter_context(turns.turn_on(device.info, lambda: on_line(waiting)))
        on_line("starting")
        execute(task, process, on_cell=lambda: progress.advance(bar), on_line=on_line)
        progress.update(bar, description=notebook.name)
