"""The command line in a child process, and notebooks to give it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil

import kernellab

NO_DEVICE = {"OCL_ICD_VENDORS": "/nonexistent", "CUDA_VISIBLE_DEVICES": ""}
MEASURE = """
import numpy as np
from kernellab.experiment import Experiment
lab = Experiment("tiny", out=out)
lab.compare("case", {{"f": lambda x: {}}}, (np.ones(3),), reference=lambda x: 2 * x, budget=0)
lab.finish()
"""


def started(*args, cwd, before=None, **env):
    paths = [str(Path(kernellab.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | env
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, args)], cwd=cwd, env=env, preexec_fn=before, **pipes
    )


def finished(process):
    stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def python(*args, **options):
    return finished(started(*args, **options))


def cli(*args, **options):
    return python("-m", "kernellab", *args, **options)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def errors(run):
    outcomes = json.loads((run / "run.json").read_text())["experiments"]
    return {name: each["error"] for name, each in outcomes.items()}


def notebook(path, *cells, parameters=""):
    first = nbformat.v4.new_code_cell(f'out = ""\n{parameters}', metadata={"tags": ["parameters"]})
    nbformat.write(
        nbformat.v4.new_notebook(cells=[first, *map(nbformat.v4.new_code_cell, cells)]), path
    )
    return path.name
