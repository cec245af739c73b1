"""The command line: arguments in, exit status out. Each command imports what it needs."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import click

import kernellab
from kernellab._files import SIZES

FAULT, BAD_USAGE = 1, 2
_PATH = click.Path(path_type=Path)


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
@click.argument("names", nargs=-1, metavar="[EXPERIMENT|NOTEBOOK]...")
@click.option("--device", metavar="ID", help="As `kernellab devices` lists it. Default: the best.")
@click.option("--size", type=click.Choice(SIZES), help="Default: quick, which suits a CPU.")
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
@click.option("-f", "file", type=_PATH, metavar="PARAMS.yaml", help="Parameters; -p wins over it.")
@click.option("--out", type=_PATH, metavar="DIR", help="New or empty. Default: one in reports/.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=900,
    metavar="SECONDS",
    help="How long one cell may take. Default: 900.",
)
def run(
    names: tuple[str, ...],
    device: str | None,
    size: str | None,
    pairs: tuple[tuple[str, str], ...],
    file: Path | None,
    out: Path | None,
    timeout: int,
) -> None:
    """Run experiments (by default all), and write their report."""
    from kernellab.suite import run as suite
    from kernellab.suite.notebooks import UsageError
    from kernellab.suite.parameters import read_file

    with _bad_usage_on(UsageError):
        given = (read_file(file) if file else {}) | dict(pairs)
        given |= {name: value for name, value in (("device", device), ("size", size)) if value}
        folder = suite.run(names, given, out, timeout)
    sys.exit(_report(folder))


@app.command()
@click.argument("runs", nargs=-1, required=True, type=_PATH, metavar="RUN...")
def report(runs: tuple[Path, ...]) -> None:
    """Write a run's page, summary and merged tables again."""
    sys.exit(max([_report(folder) for folder in runs]))


def _report(folder: Path) -> int:
    from kernellab.report.render import render
    from kernellab.report.terminal import print_verdicts
    from kernellab.results.folder import FolderError

    with _bad_usage_on(FolderError, OSError):
        sections = render(folder)
    print_verdicts(sections)
    click.echo(f"\nReport: {folder.resolve() / 'index.html'}")
    return FAULT if any(section.stored.faults for section in sections) else 0


@contextlib.contextmanager
def _bad_usage_on(*errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        click.echo(f"kernellab: {error}", err=True)
        sys.exit(BAD_USAGE)


def main() -> None:
    app(prog_name="kernellab")
