"""Write a run's top-level files from its experiments' folders."""

from pathlib import Path
from urllib.parse import quote

import jinja2

from kernellab._files import write_whole
from kernellab.report.sections import Section, section_of
from kernellab.report.summary import render_summary
from kernellab.results import folder
from kernellab.results.drawing import svg_address


def render(run: Path) -> list[Section]:
    experiments = folder.read_run(run)
    sections = [section_of(stored) for stored in experiments]
    folder.merge(run, experiments)
    write_whole(run / "summary.md", render_summary(sections))
    write_whole(run / "index.html", _page(sections))
    return sections


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def _page(sections: list[Section]) -> str:
    return (
        templates()
        .get_template("index.html.j2")
        .render(sections=sections, svg_address=svg_address, links=_links)
    )


def _links(section: Section) -> dict[str, str]:
    files = {
        "executed notebook": folder.NOTEBOOK_PAGE,
        "as .ipynb": folder.NOTEBOOK_FILE,
        "results.csv": "results.csv",
        "raw samples": "samples.csv",
    }
    stored = section.stored
    links = {
        label: f"{quote(stored.name)}/{file}"
        for label, file in files.items()
        if (stored.path / file).exists()
    }
    source = str(stored.record.get("source", ""))
    return links | ({"published source": source} if source.startswith("https://") else {})
