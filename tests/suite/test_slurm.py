"""`kernellab run --slurm`, against real daemons where the test is marked so."""

import signal
from types import SimpleNamespace

import pandas as pd
import pytest

import kernellab as kl
from kernellab.devices import discovery
from kernellab.suite import probe
from kernellab.suite.notebooks import UsageError
from kernellab.suite.slurm import _on_the_device_asked_for, submit_and_wait
from kernellab.suite.slurm_request import Request, on_a_cluster
from tests.suite import cluster
from tests.suite.cluster import output
from tests.suite.commands import (
    MEASURE,
    NO_DEVICE,
    cli,
    errors,
    finished,
    is_alive,
    notebook,
    started,
    until,
)

# Notes each start, and goes on once there is no file named hold.
HELD = """
import os, pathlib, time
pathlib.Path('pid').write_text(str(os.getpid()))
with open('starts', 'a') as starts:
    print(os.environ['SLURM_JOB_ID'], file=starts)
while pathlib.Path('hold').exists():
    time.sleep(0.1)
"""
SHELL = {"SBATCH_GRES": "gpu:old:1", "SBATCH_TIMELIMIT": "3", "SQUEUE_PARTITION": "closed"}


@pytest.fixture(scope="module")
def slurm():
    with pytest.MonkeyPatch.context() as monkeypatch, cluster.running(monkeypatch):
        yield


def starts(folder):
    return (folder / "starts").read_text().split() if (folder / "starts").exists() else []


def held_run(folder, *options):
    """Gives the command's arguments, its process, and the id of the job that is being held."""
    (folder / "hold").touch()
    names = [
        notebook(folder / "quick.ipynb", MEASURE.format("x + x")),
        notebook(folder / "held.ipynb", HELD, MEASURE.format("x + x")),
    ]
    arguments = ["run", *names, "--slurm", "--gpu", "none", "--out", "my run", *options]
    process = started("-m", "kernellab", *arguments, cwd=folder)
    return arguments, process, until(lambda: starts(folder))[0]


@pytest.mark.slurm
def test_a_job_for_each_experiment_and_kind_of_device(slurm, tmp_path):
    asked = "import os, subprocess\nwith open(out + '/job', 'w') as file: subprocess.run("
    asked += "['scontrol', 'show', 'job', os.environ['SLURM_JOB_ID']], stdout=file)"
    options = ["--slurm", "--gpu", "old", "--gpu", "new", "--constraint", "fast", "--time", "9"]
    options += ["--partition", "main", "--sbatch", "comment=it's mine", "--out", "run"]
    options += ["--device", kl.device().id]  # The GPUs are only counts.
    mine = notebook(tmp_path / "mine.ipynb", asked)
    done = cli("run", mine, "calibration", "-p", "trials", "1", *options, cwd=tmp_path, **SHELL)
    assert done.returncode == 0, done.stderr
    for kind in ("old", "new"):
        job = (tmp_path / "run" / kind / "mine/job").read_text()
        for wanted in (f"gpu:{kind}:1", "Features=fast", "TimeLimit=00:09:00", "it's mine"):
            assert wanted in job
        assert errors(tmp_path / "run" / kind) == {"calibration": "", "mine": ""}
        assert pd.read_csv(tmp_path / "run" / kind / "claims.csv").ratio.notna().all()
    page = (tmp_path / "run/index.html").read_text()
    assert 'href="old/index.html"' in page and "A planted slowdown is found" in page


@pytest.mark.slurm
def test_a_script_is_a_job_too(slurm, tmp_path):
    script = '# %% tags=["parameters"]\nfactor = 3\n# %%\n' + MEASURE.format("factor * x")
    (tmp_path / "mine.py").write_text(script.replace(", out=out", ""))
    options = ["-p", "factor", "2", "--slurm", "--gpu", "none", "--out", "run"]
    done = cli("run", "mine.py", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "run/results.csv").status.tolist() == ["ok"]


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (["scancel"], "was cancelled"),
        (["scancel", "--signal=KILL", "--batch"], "failed"),
        (["scontrol", "update", "TimeLimit=1", "job"], "ran out of time"),
    ],
    ids=["cancelled", "killed", "timed out"],
)
def test_a_job_that_is_ended_is_reported_and_alone_is_resumed(slurm, tmp_path, ending, words):
    arguments, process, job = held_run(tmp_path)
    output(*ending, job)
    done, run = finished(process), tmp_path / "my run"
    assert done.returncode == 1 and f"Slurm job {job} {words}" in errors(run)["held"]
    assert words in done.stdout and words in (run / "index.html").read_text()
    assert errors(run)["quick"] == ""
    until(lambda: not is_alive(int((tmp_path / "pid").read_text())), 10)

    before = (run / "quick/results.csv").stat().st_mtime_ns
    (tmp_path / "hold").unlink()
    done = cli(*arguments, "--resume", "--time", "5", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert errors(run) == {"held": "", "quick": ""} and len(starts(tmp_path)) == 2
    assert (run / "quick/results.csv").stat().st_mtime_ns == before


@pytest.mark.slurm
def test_an_interrupt_cancels_the_jobs(slurm, tmp_path):
    _, process, job = held_run(tmp_path)
    process.send_signal(signal.SIGINT)
    done = finished(process)
    assert done.returncode == 1 and "--resume" in done.stderr
    assert errors(tmp_path / "my run")["held"] == f"Slurm job {job} was cancelled"
    until(lambda: not output("squeue", "-h"), 30)


@pytest.mark.slurm
def test_jobs_outlive_a_killed_command_and_are_not_submitted_twice(slurm, tmp_path):
    arguments, process, job = held_run(tmp_path)
    process.kill()
    finished(process)
    (tmp_path / "my run").rename(tmp_path / "moved")
    done = cli(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and "of another run writes to" in done.stderr
    (tmp_path / "moved").rename(tmp_path / "my run")

    process = started("-m", "kernellab", *arguments, "--resume", cwd=tmp_path)
    assert any(f"job {job} is running" in line for line in iter(process.stderr.readline, ""))
    (tmp_path / "hold").unlink()
    assert finished(process).returncode == 0
    assert starts(tmp_path) == [job]


@pytest.mark.slurm
def test_a_notebook_edited_in_the_queue_is_not_run(slurm, tmp_path):
    name = notebook(tmp_path / "mine.ipynb", "1")
    options = ["--slurm", "--partition", "closed", "--out", "run"]
    process = started("-m", "kernellab", "run", name, *options, cwd=tmp_path)
    assert "is pending" in process.stderr.readline()
    notebook(tmp_path / name, "2")
    output("scontrol", "update", "Partition=main", "job", output("squeue", "-h", "-o", "%i"))
    assert finished(process).returncode == 1
    assert errors(tmp_path / "run") == {"mine": "the notebook changed while the job was queued"}


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--partition", "absent"], "invalid partition"),
        (["--gpu", "absent"], "Slurm refused it"),
        (["--device", "opencl:9"], "device opencl:9 is not usable"),
        (["--gpu", "new"], "the node has no GPU that works"),
    ],
)
def test_what_the_cluster_lacks_is_named(slurm, tmp_path, options, words):
    done = cli("run", "concat", "--slurm", *options, "--out", "run", cwd=tmp_path, **NO_DEVICE)
    assert done.returncode == 1 and words in done.stderr, done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slurm
def test_one_refusal_leaves_the_other_jobs_alone(slurm, tmp_path):
    options = ["--slurm", "--gpu", "old", "--gpu", "absent", "--sbatch", "cpus-per-gpu=2"]
    done = cli(
        "run", notebook(tmp_path / "mine.ipynb", "1"), *options, "--out", "run", cwd=tmp_path
    )
    assert done.returncode == 1 and errors(tmp_path / "run/old") == {"mine": ""}
    assert errors(tmp_path / "run/absent")["mine"].startswith("Slurm refused it")


@pytest.mark.parametrize(("gpu", "chosen"), [("any", "opencl:1"), ("none", "opencl:2")])
def test_a_job_measures_the_kind_of_device_that_it_asked_for(monkeypatch, gpu, chosen):
    devices = {
        name: SimpleNamespace(id=name, info=SimpleNamespace(is_cpu=is_cpu), describe=dict)
        for name, is_cpu in (("cuda:0", False), ("opencl:1", False), ("opencl:2", True))
    }
    monkeypatch.setattr(probe, "_in_child", lambda function, *args: function(*args))
    monkeypatch.setattr(discovery, "device", devices.__getitem__)
    monkeypatch.setattr(
        discovery, "survey", lambda: [discovery.Finding(*d) for d in devices.items()]
    )
    ((job,),) = on_a_cluster(
        ["fusion"], {}, ["opencl"], Request(None, [gpu], [], None, [])
    ).values()
    assert _on_the_device_asked_for(job).parameters["device"] == chosen
    del devices[chosen]
    with pytest.raises(UsageError, match="the node has no"):
        _on_the_device_asked_for(job)


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n", "\u2028"])
@pytest.mark.parametrize("option", Request._fields)
def test_no_option_adds_a_line_to_the_job_script(option, ending):
    value = f"{'comment=a' if option == 'sbatch' else '1'}{ending}2"
    given = {option: value if option in ("partition", "time") else [value]}
    with pytest.raises(UsageError, match=f"--{option} (cannot hold a line break|must be like)"):
        on_a_cluster(["fusion"], {}, [], Request(None, [], [], None, [])._replace(**given))


def test_no_folder_adds_a_line_to_the_job_script(tmp_path):
    task = SimpleNamespace(out=tmp_path / "a\rb")
    with pytest.raises(UsageError, match="path cannot hold a line break"):
        submit_and_wait([task], Request(None, [], [], None, []), print)


def test_the_submitting_machine_needs_no_device(tmp_path):
    options = ["--slurm", "--gpu", "a100", "--device", "cuda", "--device", "opencl", "--dry-run"]
    done = cli("run", "fusion", *options, cwd=tmp_path, **NO_DEVICE)
    assert [line for line in done.stdout.splitlines() if line.startswith("fusion")] == [
        "fusion on a node with gpu a100, device cuda",
        "fusion on a node with gpu a100, device opencl",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpu", "h100"], "--gpu needs --slurm"),
        (["--slurm", "--time", "1h"], "--time must be like"),
        (["--slurm", "--device", "all"], "--device must be like cuda"),
        (["--slurm", "--sbatch", "a b"], "--sbatch takes NAME=VALUE"),
        (["--slurm", "--sbatch", "--job-name=x"], "cannot set job-name"),
        (["--slurm", "--constraint", "a&b", "--constraint", "a|b"], "would share the folder a-b"),
        (["--slurm", "--gpu", "a100", "--sbatch", "gpus=1"], "both choose the GPU"),
        (["--slurm", "--partition", "gpu\necho"], "--partition cannot hold a line break"),
        (["--slurm"], "--slurm needs"),
    ],
)
def test_bad_usage_submits_and_writes_nothing(tmp_path, options, words):
    done = cli("run", "fusion", *options, cwd=tmp_path, PATH="")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert not any(tmp_path.iterdir())
