"""`kernellab run --slurm`: a job for each experiment and kind of device, through submitit."""

import contextlib
import getpass
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernellab.results import folder
from kernellab.suite import resume, run
from kernellab.suite.jobs import Job, surveyed
from kernellab.suite.kernel_process import processes_for
from kernellab.suite.notebooks import UsageError
from kernellab.suite.slurm_request import Request, overriding_variables, refuse_line_break
from kernellab.suite.task import Task

LOGS = "slurm"
_FIRST_POLL_S, _LONGEST_POLL_S = 1.0, 30.0
_ENDINGS = {
    "COMPLETED": "ended before the notebook did",
    "CANCELLED": "was cancelled",
    "TIMEOUT": "ran out of time (see --time)",
    "DEADLINE": "missed its deadline",
    "OUT_OF_MEMORY": "ran out of memory (see --sbatch mem=)",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "FAILED": "failed",
}

Say = Callable[[str], None]


class _Queued(NamedTuple):
    id: str
    state: str
    reason: str


def require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise UsageError('--slurm needs submitit: `pip install ".[cluster]"` in the checkout')
    for command in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(command):
            raise UsageError(f"--slurm needs Slurm's {command}, which is not on the PATH")


def submit_and_wait(tasks: Sequence[Task], request: Request, say: Say) -> None:
    """Jobs that an earlier command left in the queue are waited for, not submitted again."""
    for task in tasks:
        refuse_line_break("with --slurm, a folder's path", str(task.out))
    if odd := [task.out for task in tasks if re.search(r"[%\\]", str(task.out))]:
        raise UsageError(f"Slurm cannot write its log under {odd[0]}, for its % or \\")
    named, queue = {_job_name(task): task for task in tasks}, _queue()
    ids = {n: queue[n].id for n in named.keys() & queue.keys() if queue[n].state not in _ENDINGS}
    for name, job_id in ids.items():
        if _execution(named[name]).get("fingerprint") != named[name].fingerprint:
            raise UsageError(f"job {job_id} of another run writes to {named[name].out}; scancel it")
        say(f"{_label(named[name])}: job {job_id} is still queued, and keeps its options")
    # Not one that has finished since the caller looked.
    fresh = [t for name, t in named.items() if name not in ids and not _has_finished(t)]
    run.clear(fresh)
    try:
        for task in fresh:
            if job_id := _submit(task, request, say):
                ids[_job_name(task)] = job_id
        _wait(ids, named, say)
    except KeyboardInterrupt:
        for name in named:  # By name, since sbatch may not have told the last one's id.
            _ask("scancel", f"--name={name}")
        for name, job_id in ids.items():
            _note_ending(named[name], job_id, "CANCELLED")
        raise


def _label(task: Task) -> str:
    return f"{task.out.parent.name}/{task.out.name}"


def _job_name(task: Task) -> str:
    digest = hashlib.sha256(bytes(task.out)).hexdigest()[:10]
    return f"kernellab-{re.sub(r'[^A-Za-z0-9]+', '-', task.out.name)[:20]}-{digest}"


def _submit(task: Task, request: Request, say: Say) -> str:
    """Gives the job's id, or nothing if Slurm refuses it. The others go on."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    options = request.options_for(task.job.node)
    # With exec, what kills the job's script kills the notebook too.
    executor = submitit.SlurmExecutor(task.out / LOGS, python=f"exec {shlex.quote(sys.executable)}")
    # With no srun, submitit's early warning and requeueing stay out: the time limit is the user's.
    executor.update_parameters(
        job_name=_job_name(task),
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        additional_parameters={name.replace("-", "_"): value for name, value in options.items()},
    )
    try:
        with _without_variables(overriding_variables(options)):
            return str(executor.submit(_on_the_node, task).job_id)
    except (FailedJobError, FailedSubmissionError) as error:
        refusal = f"Slurm refused it: {' '.join(str(error).split())}"
    if options.get("gres") == "gpu:1" and "Invalid generic resource" in refusal:
        refusal += ". On a cluster with no GPUs, add --gpu none"
    task.record(refusal)
    say(f"{_label(task)}: {refusal}")
    return ""


@contextlib.contextmanager
def _without_variables(names: Collection[str]) -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _on_the_node(task: Task) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it.
    try:
        if changed := resume.differences(task.fingerprint, resume.fingerprint(task.job)):
            raise UsageError(f"{changed} changed while the job was queued")
        task = task._replace(job=_on_the_device_asked_for(task.job))
    except (UsageError, OSError) as error:
        task.record(str(error), seconds=0)
        return
    with processes_for([task.job]) as (process,):
        run.in_its_turn(task, process)


def _on_the_device_asked_for(job: Job) -> Job:
    """The node's best device may be its CPU where a GPU was meant, or the other way round."""
    wanted = str(job.values.get("device") or "")
    if "device" not in job.notebook.defaults or ":" in wanted:
        return job.on_its_device()
    wants_cpu = job.node["gpu"] == "none"
    working, unusable = surveyed()
    for found in working:
        if found.id.startswith(wanted) and found.info.is_cpu == wants_cpu:
            return job.on_its_device(found)
    problems = "".join(f"; {id_}: {why}" for id_, why in unusable.items() if id_.startswith(wanted))
    raise UsageError(
        f"the node has no {'CPU runtime' if wants_cpu else 'GPU'} that works{problems}"
    )


def _ask(program: str, *options: str) -> subprocess.CompletedProcess[str]:
    """About this user's jobs, without the filters that their shell may set."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(f"{program.upper()}_")}
    command = [program, f"--user={getpass.getuser()}", *options]
    return subprocess.run(command, capture_output=True, errors="replace", env=env, check=False)


def _queue() -> dict[str, _Queued]:
    """The newest job of each name. submitit would ask sacct, which not every cluster has."""
    answer = _ask(
        "squeue", "--all", "--noheader", "--states=all", "--sort=i", "--format=%i|%T|%r|%j"
    )
    if answer.returncode:
        raise OSError(f"squeue failed: {' '.join(answer.stderr.split())}")
    rows = (line.split("|", 3) for line in answer.stdout.splitlines())
    return {row[3]: _Queued(*row[:3]) for row in rows if len(row) == 4}


def _wait(ids: dict[str, str], tasks: Mapping[str, Task], say: Say) -> None:
    """Jobs leave `ids` as they end."""
    said: dict[str, str] = {}
    pause_s = _FIRST_POLL_S
    while ids:
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.2, _LONGEST_POLL_S)
        try:
            queue = _queue()
        except OSError as error:  # The jobs outlive a controller's restart.
            say(f"{error}; still waiting")
            continue
        for name, job_id in list(ids.items()):
            task, job = tasks[name], queue.get(name, _Queued(job_id, "COMPLETED", ""))
            news = f"job {job_id} is {job.state.lower()}"
            news += f" ({job.reason})" if job.state == "PENDING" and job.reason != "None" else ""
            if job.state in _ENDINGS:
                del ids[name]
                news = _note_ending(task, job_id, job.state) or "finished"
            if said.get(name) != news and job.state != "COMPLETING":
                said[name], pause_s = news, _FIRST_POLL_S
                say(f"{_label(task)}: {news}")


def _note_ending(task: Task, job_id: str, state: str) -> str:
    """Gives what went wrong: Slurm's word, unless the notebook came to an end of its own."""
    execution = _execution(task)
    if "seconds" in execution and not (execution["error"] and state != "COMPLETED"):
        return str(execution["error"])
    error = f"Slurm job {job_id} {_ENDINGS[state]}"
    if state in ("FAILED", "COMPLETED"):
        has_log = any((task.out / LOGS).glob("*.out"))
        error += (
            f"; its log is in {LOGS}/" if has_log else " with no log: can nodes write to --out?"
        )
    task.record(error)
    return error


def _has_finished(task: Task) -> bool:
    return _execution(task).get("error") == ""


def _execution(task: Task) -> dict[str, Any]:
    with contextlib.suppress(OSError):
        os.utime(task.out)  # Makes NFS drop what it has cached of the folder.
    return folder.read_json(task.out / folder.EXECUTION_FILE)
