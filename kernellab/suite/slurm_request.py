"""From the command's options for Slurm to the kinds of device, and what sbatch is asked for."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from kernellab.suite.jobs import Runs, jobs_of
from kernellab.suite.notebooks import UsageError

_TIME = re.compile(r"(\d+-)?\d+(:\d\d?){0,2}")
_RESERVED = {"job-name", "output", "error", "array", "clusters", "requeue"}
_RESERVED |= {"parsable", "quiet", "test-only", "wait"}
"""With any of these, the job could not be followed."""
_RIVALS = {
    "mem": {"mem-per-cpu", "mem-per-gpu"},
    "cpus-per-task": {"cpus-per-gpu"},
    "gres": {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"},
    "exclusive": {"oversubscribe"},
}
_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
"""Where sbatch's variable is not named after the option."""


class Request(NamedTuple):
    partition: str | None
    gpu: Sequence[str]
    constraint: Sequence[str]
    time: str | None
    sbatch: Sequence[str]
    """As NAME=VALUE or NAME."""

    def options_for(self, node: Mapping[str, str]) -> dict[str, Any]:
        for name, value in {"partition": self.partition or "", **node}.items():
            refuse_line_break(f"--{name}", value)
        if self.time and not _TIME.fullmatch(self.time):
            raise UsageError(f"--time must be like 30 (minutes) or 1:30:00, not {self.time!r}")
        options: dict[str, Any] = {"time": self.time or "30", "no-requeue": True}
        options |= {"partition": self.partition, "constraint": node.get("constraint")}
        if node["gpu"] == "none":
            options["exclusive"] = True  # The CPU is the device, and neighbours would disturb it.
        else:
            options["gres"] = "gpu:1" if node["gpu"] == "any" else f"gpu:{node['gpu']}:1"
            options |= {"cpus-per-task": 4, "mem": "16G"}
        given = dict(map(_option, self.sbatch))
        if node["gpu"] != "any" and (asked := given.keys() & {"gres", *_RIVALS["gres"]}):
            raise UsageError(f"--sbatch {min(asked)} and --gpu {node['gpu']} both choose the GPU")
        kept = (name for name in options if not given.keys() & _RIVALS.get(name, ()))
        return {name: options[name] for name in kept if options[name]} | given


def refuse_line_break(what: str, value: str) -> None:
    """What follows one would be a line of the job script, however the value is quoted."""
    if "".join(value.splitlines()) != value:
        raise UsageError(f"{what} cannot hold a line break, as {value!r} does")


def _option(text: str) -> tuple[str, str | bool]:
    refuse_line_break("--sbatch", text.strip())
    if not (match := re.fullmatch(r"-*([a-z][\w-]*)(?:=(.+))?", text.strip())):
        raise UsageError(f"--sbatch takes NAME=VALUE, such as account=lab, not {text!r}")
    if (name := match[1].replace("_", "-")) in _RESERVED:
        raise UsageError(f"--sbatch cannot set {name}, since kernellab must follow its jobs")
    return name, match[2] or True


def overriding_variables(options: Collection[str]) -> set[str]:
    """sbatch lets these win over a script's options."""
    names = {*options, *_RESERVED, *(rival for name in options for rival in _RIVALS.get(name, ()))}
    return {f"SBATCH_{_VARIABLES.get(name, name.upper().replace('-', '_'))}" for name in names}


def on_a_cluster(
    names: Sequence[str], given: Mapping[str, Any], devices: Sequence[str], request: Request
) -> Runs:
    """A kind of device is a GPU type, a constraint and a device id. This machine needs none."""
    devices = [device.strip().lower() for device in devices]
    for device in devices:
        if not re.fullmatch(r"(cuda|opencl)(:\d+)?", device):
            raise UsageError(f"with --slurm, --device must be like cuda or opencl, not {device!r}")
    gpus = [gpu.lower() if gpu.lower() in ("any", "none") else gpu for gpu in request.gpu]
    listed = {"gpu": gpus or ["any"], "constraint": request.constraint, "device": devices}
    choices = {name: list(dict.fromkeys(each)) for name, each in listed.items() if each}
    runs: Runs = {}
    for values in itertools.product(*choices.values()):
        node = dict(zip(choices, values, strict=True))
        request.options_for(node)  # Any fault shows before something is written.
        varied = "-".join(value for name, value in node.items() if len(choices[name]) > 1)
        if (name := re.sub(r"[^\w-]+", "-", varied)) in runs:
            raise UsageError(f"two kinds of device would share the folder {name}")
        share = {**given, "device": node["device"]} if devices else given
        runs[name] = [job._replace(node=node) for job in jobs_of(names, share)]
    return runs
