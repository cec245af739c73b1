"""The command line: arguments in, exit status out. Each command imports what it needs."""

import contextlib
import io
import itertools
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import kernellab
from kernellab._files import SIZES

FAULT, BAD_USAGE = 1, 2
_PATH = click.Path(path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group(help=kernellab.__doc__, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(kernellab.__version__)
def app() -> None:
    pass


@app.command()
def devices() -> None:
    """List the devices that work, and what the others lack."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from kernellab.devices.discovery import survey

    findings = survey()
    table = Table("id", "device", "runtime", "memory", "float16", box=None)
    for found in findings:
        if found.device:
            facts = found.device.describe()
            memory = f"{facts['memory_bytes'] / 2**30:.0f} GiB"
            name = f"{facts['name']} ({facts['kind']})"
            table.add_row(*map(Text, (found.id, name, facts["runtime"], memory, facts["float16"])))
    if table.row_count:
        Console().print(table)
    for found in findings:
        if not found.device:
            click.echo(f"\n{found.id} is not usable: {found.problem}")
    sys.exit(0 if table.row_count else FAULT)


@app.command("list")
def list_experiments() -> None:
    """List the experiments and their parameters."""
    from kernellab.suite.notebooks import built_in

    for notebook in built_in():
        defaults = (
            f"{name}={value!r}" for name, value in notebook.defaults.items() if name != "out"
        )
        click.echo(f"{notebook.name:12} {notebook.title}\n{'':12} {', '.join(defaults)}")


@app.command()
@click.argument("names", nargs=-1, metavar="[EXPERIMENT|NOTEBOOK|SCRIPT]...")
@click.option(
    "--device",
    multiple=True,
    metavar="ID",
    help="As `kernellab devices` lists it, or all. May be repeated. Default: the best.",
)
@click.option("--size", type=click.Choice(SIZES), help="Default: quick, which suits a CPU.")
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
@click.option("-f", "file", type=_PATH, metavar="PARAMS.yaml", help="Parameters; -p wins over it.")
@click.option("--cases", type=_PATH, metavar="FILE.csv", help="Your own shapes.")
@click.option("--dry-run", is_flag=True, help="Print the parameters and cases, and run nothing.")
@click.option("--resume", is_flag=True, help="Run only what is missing from --out.")
@click.option("--out", type=_PATH, metavar="DIR", help="New or empty. Default: one in reports/.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=900,
    metavar="SECONDS",
    help="How long one cell may take. Default: 900.",
)
@click.option("--slurm", is_flag=True, help="Submit a job for each experiment and kind of device.")
@click.option("--partition", metavar="NAME", help="With --slurm.")
@click.option(
    "--gpu",
    multiple=True,
    metavar="TYPE",
    help="With --slurm: a type, any (the default) or none. May be repeated.",
)
@click.option("--constraint", multiple=True, metavar="LIST", help="With --slurm. May be repeated.")
@click.option("--time", metavar="LIMIT", help="With --slurm: for each job. Default: 30 minutes.")
@click.option("--sbatch", multiple=True, metavar="NAME=VALUE", help="With --slurm: any other.")
def run(
    names: tuple[str, ...],
    device: tuple[str, ...],
    size: str | None,
    pairs: tuple[tuple[str, str], ...],
    file: Path | None,
    cases: Path | None,
    dry_run: bool,
    resume: bool,
    out: Path | None,
    timeout: int,
    slurm: bool,
    **cluster: Any,
) -> None:
    """Run experiments (by default all), .ipynb notebooks or .py scripts, and write their report."""
    from kernellab.suite import run as suite
    from kernellab.suite import slurm as scheduler
    from kernellab.suite.jobs import on_this_machine
    from kernellab.suite.notebooks import UsageError
    from kernellab.suite.parameters import read_file
    from kernellab.suite.slurm_request import Request, on_a_cluster

    with _bad_usage_on(UsageError), contextlib.ExitStack() as stack:
        given = (read_file(file) if file else {}) | dict(pairs)
        options = {"size": size, "case_file": cases and str(cases)}
        given |= {name: value for name, value in options.items() if value}
        request = Request(**cluster)
        if slurm:
            runs = on_a_cluster(names, given, device, request)
        elif stray := [name for name, value in cluster.items() if value]:
            raise UsageError(f"--{stray[0]} needs --slurm")
        else:
            runs = on_this_machine(names, given, device)
        if dry_run:
            for job in itertools.chain(*runs.values()):
                click.echo("\n".join(job.described()))
            return
        if slurm:
            scheduler.require_slurm()
        are_several = len(runs) > 1
        folder = stack.enter_context(suite.claimed_folder(out, resume, 1 + are_several))
        folders = [folder / name for name in runs] if are_several else [folder]
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        stopped = ""
        try:
            tasks = suite.unfinished(dict(zip(folders, runs.values(), strict=True)), timeout)
            if slurm:
                scheduler.submit_and_wait(tasks, request, _say)
            else:
                suite.run(tasks)
        except (KeyboardInterrupt, OSError) as error:
            stopped = str(error).rstrip(".") or "interrupted"
        try:
            status = _report(folders, folder / "index.html" if are_several else None)
        except (OSError, ValueError) as error:
            stopped, status = stopped or f"the report could not be written: {error}", FAULT
        if stopped:
            click.echo(f"kernellab: {stopped}. What had finished is kept; to go on, add", err=True)
            click.echo(f"  --resume --out {_quoted(folder)}", err=True)
    sys.exit(FAULT if stopped else status)


@app.command()
@click.argument("problem", type=_FILE, metavar="PROBLEM.py")
@click.argument("candidates", nargs=-1, required=True, type=_FILE, metavar="CANDIDATE.py...")
@click.option("--out", type=_PATH, metavar="DIR", help="New or empty. Default: one in reports/.")
@click.option("--device", metavar="ID", help="As `kernellab devices` lists it. Default: the best.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=300,
    metavar="SECONDS",
    help="How long importing, building or measuring one candidate may take. Default: 300.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31),
    default=0,
    metavar="N",
    help="For the weights and inputs. Default: 0.",
)
@click.option("--rtol", type=click.FloatRange(min=0), metavar="X", help="Default: from the type.")
@click.option("--atol", type=click.FloatRange(min=0), metavar="X", help="Default: from the type.")
def judge(problem: Path, candidates: tuple[Path, ...], out: Path | None, **options: Any) -> None:
    """Check and time each candidate's ModelNew against a KernelBench problem's Model."""
    from kernellab.report.render import render
    from kernellab.suite.judge import Judge, require_empty
    from kernellab.suite.notebooks import UsageError
    from kernellab.suite.run import claimed_folder

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        with _bad_usage_on(UsageError):
            require_empty(out)
            referee = Judge(problem, candidates, _say, **options)
            folder = stack.enter_context(claimed_folder(out, resumes=False))
        stopped = ""
        try:
            referee.run(folder)
        except (KeyboardInterrupt, OSError, UsageError) as error:
            stopped = str(error) or "interrupted"
        referee.print_table()
        try:
            has_faults = any(section.stored.faults for section in render(folder))
            click.echo(f"\nReport: {folder / 'index.html'}")
        except (OSError, ValueError) as error:
            stopped = stopped or f"the report could not be written: {error}"
    if stopped:
        click.echo(f"kernellab: {stopped}", err=True)
    sys.exit(FAULT if stopped or has_faults else 0)


@app.command()
@click.argument("runs", nargs=-1, required=True, type=_PATH, metavar="RUN...")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The page. Default: the run's index.html, or claims-by-device.html for several runs.",
)
def report(runs: tuple[Path, ...], out: Path | None) -> None:
    """Write a run's page, summary and tables again; for several, a page of claims by devices."""
    from kernellab.results.folder import FolderError, runs_in

    with _bad_usage_on(FolderError, OSError):
        folders = [each for run in runs for each in runs_in(run) or [run]]
        status = _report(folders, out)
    sys.exit(status)


@app.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option(
    "--threshold",
    metavar="PERCENT",
    help="The slowdown that counts in every row, such as 10%. "
    "Default: 5% on a GPU and 25% on a CPU, and more where unchanged code drifts further.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Also fail if a row or experiment is gone, unavailable, or has other operands.",
)
@click.option("--markdown", is_flag=True, help="Print a table to paste into a pull request.")
def diff(old: Path, new: Path, threshold: str | None, strict: bool, markdown: bool) -> None:
    """Compare two runs row by row, and exit with 1 on a regression."""
    from kernellab.report import diff as differences
    from kernellab.report.summary import render_diff
    from kernellab.report.terminal import print_diff

    with _bad_usage_on(ValueError, OSError):
        found = differences.diff(old, new, differences.read_threshold(threshold), strict)
    click.echo(render_diff(found)) if markdown else print_diff(found)
    sys.exit(FAULT if found.regressions else 0)


@app.command()
@click.argument("name", type=_PATH)
def new(name: Path) -> None:
    """Write NAME.ipynb and NAME.cl: an experiment of your own, ready to run."""
    from kernellab.suite.new import create
    from kernellab.suite.notebooks import UsageError

    with _bad_usage_on(UsageError):
        notebook, kernels = create(name)
    click.echo(f"Wrote {notebook} and {kernels}. Next: kernellab run {_quoted(notebook)}")


def _quoted(path: Path) -> str:
    """For this system's shell."""
    return subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(str(path))


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal is no reason to stop waiting.
        click.echo(line, err=True)


def _report(folders: Sequence[Path], page: Path | None) -> int:
    from kernellab.report.devices_page import render_devices
    from kernellab.report.render import render, render_experiment, write_page
    from kernellab.report.terminal import print_verdicts
    from kernellab.results.folder import is_experiment

    runs = {each: (render_experiment if is_experiment(each) else render)(each) for each in folders}
    for folder, sections in runs.items():
        print_verdicts(sections)
        shown = folder / "index.html"
        if page and len(runs) == 1:
            write_page(sections, shown := page)
        click.echo(f"\nReport: {shown.resolve()}")
    if len(runs) > 1:
        page = page or Path("claims-by-device.html")
        render_devices(runs, page)
        click.echo(f"\nClaims by devices: {page.resolve()}")
    has_faults = any(section.stored.faults for sections in runs.values() for section in sections)
    return FAULT if has_faults else 0


@contextlib.contextmanager
def _bad_usage_on(*errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        click.echo(f"kernellab: {error}", err=True)
        sys.exit(BAD_USAGE)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may be outside the locale's alphabet.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="kernellab")
