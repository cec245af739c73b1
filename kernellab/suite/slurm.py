"""`kernellab run --slurm`: a job for each experiment and kind of device, through submitit."""

import contextlib
import getpass
import hashlib
import importlib.util
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernellab.results import folder
from kernellab.suite import resume, run
from kernellab.suite.execute import Task
from kernellab.suite.jobs import Runs, jobs_of
from kernellab.suite.kernel_process import processes_for
from kernellab.suite.notebooks import UsageError

LOGS = "slurm"
_TIME = re.compile(r"(\d+-)?\d+(:\d\d?){0,2}")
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


class Request(NamedTuple):
    """The command's options for Slurm."""

    partition: str | None
    gpu: Sequence[str]
    constraint: Sequence[str]
    time: str | None
    sbatch: Sequence[str]
    """As NAME=VALUE or NAME."""

    def shared_options(self) -> dict[str, Any]:
        """Those that a resumed run may change."""
        if self.time and not _TIME.fullmatch(self.time):
            raise UsageError(f"--time must be like 30 (minutes) or 1:30:00, not {self.time!r}")
        options: dict[str, Any] = {"time": self.time or "30", "no-requeue": True}
        options |= {"partition": self.partition} if self.partition else {}
        for text in self.sbatch:
            if not (match := re.fullmatch(r"-*([a-z][\w-]*)(?:=(.+))?", text.strip())):
                raise UsageError(f"--sbatch takes NAME=VALUE, such as account=lab, not {text!r}")
            if (name := match[1].replace("_", "-")) in ("job-name", "output", "error", "array"):
                raise UsageError(f"kernellab sets sbatch's {name} itself")
            options[name] = match[2] or True
        return options


class _Queued(NamedTuple):
    id: str
    state: str
    reason: str


def on_a_cluster(
    names: Sequence[str], given: Mapping[str, Any], devices: Sequence[str], request: Request
) -> Runs:
    """A kind of device is a GPU type, a constraint and a device id. This machine needs none."""
    request.shared_options()
    for device in devices:
        if not re.fullmatch(r"(cuda|opencl)(:\d+)?", device.strip().lower()):
            raise UsageError(f"with --slurm, --device must be like cuda or opencl, not {device!r}")
    choices = {"gpu": request.gpu or ["any"], "constraint": request.constraint, "device": devices}
    choices = {name: list(dict.fromkeys(each)) for name, each in choices.items() if each}
    runs: Runs = {}
    for values in itertools.product(*choices.values()):
        node = dict(zip(choices, values, strict=True))
        varied = "-".join(value for name, value in node.items() if len(choices[name]) > 1)
        if (name := re.sub(r"[^\w-]+", "-", varied)) in runs:
            raise UsageError(f"two kinds of device would share the folder {name}")
        share = {**given, "device": node["device"]} if devices else given
        runs[name] = [job._replace(node=node) for job in jobs_of(names, share)]
    return runs


def require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise UsageError('--slurm needs submitit: `pip install ".[cluster]"` in the checkout')
    for command in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(command):
            raise UsageError(f"--slurm needs Slurm's {command}, which is not on the PATH")


def submit_and_wait(tasks: Sequence[Task], request: Request, say: Say) -> None:
    """Jobs that an earlier command left in the queue are waited for, not submitted again."""
    if odd := [task.out for task in tasks if re.search(r"[%\\\n]", str(task.out))]:
        raise UsageError(f"Slurm cannot write its log under {odd[0]}, for its % or \\")
    named, queue = {_job_name(task): task for task in tasks}, _queue()
    ids = {n: queue[n].id for n in named.keys() & queue.keys() if queue[n].state not in _ENDINGS}
    # Not one that has finished since the caller looked.
    fresh = [t for name, t in named.items() if name not in ids and not _has_finished(t)]
    run.clear(fresh)
    try:
        for task in fresh:
            ids[_job_name(task)] = _submit(task, request)
        _wait(ids, named, say)
    except BaseException:
        for name, job_id in ids.items():
            subprocess.run(["scancel", job_id], check=False, capture_output=True)
            _note_ending(named[name], job_id, "CANCELLED")
        raise


def _job_name(task: Task) -> str:
    digest = hashlib.sha256(bytes(task.out)).hexdigest()[:10]
    return f"kernellab-{re.sub(r'[^A-Za-z0-9]+', '-', task.out.name)[:20]}-{digest}"


def _submit(task: Task, request: Request) -> str:
    import submitit

    options: dict[str, Any] = {}
    if (gpu := task.job.node["gpu"]).lower() == "none":
        options["exclusive"] = True  # The CPU is the device, and neighbours would disturb it.
    else:
        options["gres"] = "gpu:1" if gpu.lower() == "any" else f"gpu:{gpu}:1"
        options |= {"cpus-per-task": 4, "mem": "16G"}
    if constraint := task.job.node.get("constraint"):
        options["constraint"] = constraint
    options |= request.shared_options()
    if "mem-per-cpu" in options or "mem-per-gpu" in options:
        options.pop("mem", None)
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
        return str(executor.submit(_on_the_node, task).job_id)
    except submitit.core.utils.FailedJobError as error:
        cause = " ".join(str(error).split())
        hint = " On a cluster with no GPUs, add --gpu none." if "gres" in cause.lower() else ""
        raise OSError(f"Slurm refused {task.out.name}: {cause.rstrip('.')}.{hint}") from None


def _on_the_node(task: Task) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it.
    try:
        if changed := resume.differences(task.fingerprint, resume.fingerprint(task.job)):
            raise UsageError(f"{changed} changed while the job was queued")
        task = task._replace(job=task.job.on_its_device())
    except (UsageError, OSError) as error:
        task.record(str(error), seconds=0)
        return
    with processes_for([task.job]) as (process,):
        run.in_its_turn(task, process)


def _queue() -> dict[str, _Queued]:
    """The newest job of each name. submitit would ask sacct, which not every cluster has."""
    command = ["squeue", "--all", "--noheader", "--states=all", "--sort=i"]
    command += [f"--user={getpass.getuser()}", "--format=%i|%T|%r|%j"]
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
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
                say(f"{task.out.parent.name}/{task.out.name}: {news}")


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
