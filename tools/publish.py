"""Make a run into one of the reference reports, and write the page of claims across them.

    python tools/publish.py h100 RUN ...

NAME is h100, which keeps its figures and executed notebooks, or h200 or cpu, which keep only their
tables. Of an experiment that is in several RUNs, the last is taken. Warnings are printed and left
out. A run with a fault or a path of the machine is refused, and then nothing is replaced.
With no arguments, it only writes the pages again.
"""

import base64
import json
import lzma
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import click
import nbformat

from kernellab.report.devices_page import render_devices
from kernellab.report.render import render
from kernellab.results import folder
from kernellab.results.drawing import svg_address

REPORTS = Path(__file__).resolve().parents[1] / "reports"
NAMES = ("h100", "h200", "cpu")
WITH_NOTEBOOKS = "h100"
PAGE = "claims-by-device.html"
MOST_BYTES = 12_000_000
_IMAGE = re.compile(r"data:image/svg\+xml;base64,([\w+/=]+)")
_PATH = re.compile(r"""(?:^|(?<=[\s"'`=(,]))(?:/[A-Za-z_.][\w.-]*/|[A-Z]:\\)[^\s"'`,]*""")
_PROGRESS = re.compile(r"^measuring .*\n", re.MULTILINE)
_SVG = "http://www.w3.org/2000/svg"


def smaller(svg: bytes) -> bytes:
    """The same picture in half the bytes. The report holds each figure three times."""
    root = ElementTree.fromstring(svg)
    linked = set(re.findall(r"#([\w.-]+)", svg.decode()))
    styles: dict[str, str] = {}
    for element in root.iter():
        given = element.attrib
        if given.get("id") not in linked:
            given.pop("id", None)
        if re.fullmatch(r"rotate\(-?0 [^)]*\)", given.get("transform", "")):
            del given["transform"]
        for name in given.keys() & {"d", "x", "y"}:  # To a hundredth of a point.
            given[name] = " ".join(re.sub(r"(\.\d\d)\d+\b", r"\1", given[name]).split())
        if style := given.pop("style", ""):
            given["class"] = styles.setdefault(style, f"s{len(styles)}")
        if not element.tag.endswith(("}text", "}tspan")):
            element.text, element.tail = (element.text or "").strip(), None
    sheet = ElementTree.SubElement(root, f"{{{_SVG}}}style")
    sheet.text = "".join(f".{name}{{{style}}}" for style, name in styles.items())
    _ungroup(root)
    ElementTree.register_namespace("", _SVG)
    ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")
    return ElementTree.tostring(root, encoding="unicode").encode()


def _ungroup(parent: ElementTree.Element) -> None:
    children: list[ElementTree.Element] = []
    for child in parent:
        _ungroup(child)
        children += list(child) if child.tag.endswith("}g") and not child.attrib else [child]
    parent[:] = children


def _published_notebook(path: Path, place: str) -> str:
    """`place` stands for the folder in which it ran."""
    notebook = nbformat.read(path, 4)
    ran_in = notebook.metadata.pop("papermill", {}).get("parameters", {}).get("out")
    for cell in notebook.cells:
        for timings in ("papermill", "execution"):
            cell.metadata.pop(timings, None)
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":
                click.echo(f"Left out of {path}:\n{output.text}", err=True)
                cell.outputs.remove(output)
            elif output.get("name") == "stdout":
                output.text = _PROGRESS.sub("", output.text)
                if not output.text:
                    cell.outputs.remove(output)
    text = str(nbformat.writes(notebook))
    text = text.replace(json.dumps(ran_in, ensure_ascii=False)[1:-1], place) if ran_in else text
    return _IMAGE.sub(lambda found: svg_address(smaller(base64.b64decode(found[1]))), text) + "\n"


def _copy(stored: folder.Stored, target: Path, commit: str | None) -> None:
    if stored.faults:
        raise ValueError(f"{stored.path} has a fault: {stored.faults[0]}")
    report, device = target.parent.name, stored.record["device"]
    if report not in f"{device['name']} {device['kind']}".lower():
        raise ValueError(f"{stored.path} ran on {device['name']}, so it cannot be part of {report}")
    (target / "figures").mkdir(parents=True)
    for name in ("results.csv", "claims.csv", folder.EXECUTION_FILE):
        shutil.copyfile(stored.path / name, target / name)
    for name in ("samples.csv", "clocks.csv"):
        if large := folder.stored_file(stored.path, name):
            content = large.read_bytes()
            packed = content if large.suffix == ".xz" else lzma.compress(content)
            (target / f"{name}.xz").write_bytes(packed)
    record = stored.record | {"commit": stored.record.get("commit") or commit}
    if report == WITH_NOTEBOOKS:
        for file in (figure["file"] for figure in record["figures"]):
            (target / file).write_bytes(smaller((stored.path / file).read_bytes()))
        place = f"reports/{report}/{stored.name}"
        text = _published_notebook(stored.path / folder.NOTEBOOK_FILE, place)
        (target / folder.NOTEBOOK_FILE).write_text(text, "utf-8", newline="\n")
    else:
        record["figures"] = []
        (target / "figures").rmdir()
    folder.write_json(target / folder.EXPERIMENT_FILE, record)


def _strings(content: Any) -> Iterator[str]:
    if isinstance(content, dict | list):
        for each in [*content, *content.values()] if isinstance(content, dict) else content:
            yield from _strings(each)
    elif isinstance(content, str):
        yield content


def paths_in(report: Path) -> Iterator[str]:
    """Each absolute path that its files show."""
    for file in sorted(report.rglob("*")):
        if file.suffix in (".json", ".ipynb", ".csv"):
            text = file.read_text("utf-8")
            for part in [text] if file.suffix == ".csv" else _strings(json.loads(text)):
                yield from (f"{file.relative_to(report)}: {path}" for path in _PATH.findall(part))


def published_bytes(reports: Path) -> int:
    """Of the reference reports alone: a user's own runs are in that folder too."""
    files = [reports / PAGE, *(file for name in NAMES for file in (reports / name).rglob("*"))]
    return sum(file.stat().st_size for file in files if file.is_file())


def write_pages(reports: Path) -> None:
    runs = {reports / name: render(reports / name) for name in NAMES if (reports / name).exists()}
    if len(runs) > 1:
        render_devices(runs, reports / PAGE)


def publish(name: str, runs: Iterable[Path], reports: Path, commit: str | None = None) -> None:
    experiments = {stored.name: stored for run in runs for stored in folder.read_run(run)}
    reports.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=reports) as scratch:
        trial = Path(scratch)
        for other in (each for each in NAMES if each != name and (reports / each).exists()):
            shutil.copytree(reports / other, trial / other)
        for stored in experiments.values():
            _copy(stored, trial / name / stored.name, commit)
        if path := next(paths_in(trial / name), None):
            raise ValueError(f"a path of the machine is in {path}")
        write_pages(trial)
        if (total := published_bytes(trial)) >= MOST_BYTES:
            raise ValueError(f"the reports would take {total:,} bytes; the limit is {MOST_BYTES:,}")
        if (reports / name).exists():
            (reports / name).rename(trial / "replaced")
        (trial / name).rename(reports / name)
    write_pages(reports)


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(NAMES), required=False, metavar="[NAME")
@click.argument("runs", nargs=-1, type=click.Path(path_type=Path), metavar="RUN...]")
@click.option("--commit", help="The commit that was measured, if it ran outside a git checkout.")
@click.option("--into", default=REPORTS, type=click.Path(path_type=Path), help="Default: reports/.")
def main(name: str | None, runs: tuple[Path, ...], commit: str | None, into: Path) -> None:
    if name and not runs:
        raise click.UsageError(f"name the run that is to become {name}")
    try:
        publish(name, runs, into, commit) if name else write_pages(into)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"The reports in {into} take {published_bytes(into) / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
