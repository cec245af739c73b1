"""Write a run's top-level files from its experiments' folders."""

import functools
from pathlib import Path

import jinja2

from kernellab._files import link_to, write_whole
from kernellab.report import first_screen
from kernellab.report.axis import Axis
from kernellab.report.overview import Overview
from kernellab.report.sections import Section, section_of
from kernellab.report.summary import render_summary
from kernellab.results import folder
from kernellab.results.drawing import svg_address


def render(run: Path) -> list[Section]:
    experiments = folder.read_run(run)
    sections = [section_of(stored, run.resolve().name) for stored in experiments]
    folder.merge(run, experiments)
    _write_report(sections, run)
    return sections


def render_experiment(experiment: Path) -> list[Section]:
    """A report of one experiment, inside its folder: the folder above may be anything."""
    sections = [section_of(folder.read_experiment(experiment))]
    _write_report(sections, experiment)
    return sections


def _write_report(sections: list[Section], where: Path) -> None:
    write_whole(where / "summary.md", render_summary(sections))
    write_page(sections, where / "index.html")


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def write_page(sections: list[Section], page: Path) -> None:
    template = templates().get_template("index.html.j2")
    links = functools.partial(_links, page)
    helpers = {"Axis": Axis, "svg_address": svg_address, "first_screen": first_screen}
    text = template.render(run=Overview(sections), links=links, **helpers)
    write_whole(page, text)


def link_from(page: Path, target: Path) -> str:
    return link_to(target.resolve(), page.parent.resolve())


def _links(page: Path, section: Section) -> dict[str, str]:
    files = {
        "executed notebook": folder.NOTEBOOK_PAGE,
        "notebook.ipynb": folder.NOTEBOOK_FILE,
        "results.csv": "results.csv",
        "raw samples": "samples.csv",
    }
    stored = section.stored
    links = {
        label: link_from(page, path)
        for label, file in files.items()
        if (path := folder.stored_file(stored.path, file))
    }
    source = str(stored.record.get("source", ""))
    return links | ({"published source": source} if source.startswith("https://") else {})
