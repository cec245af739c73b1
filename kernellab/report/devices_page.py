"""One page of claims by devices, from several runs."""

from collections.abc import Collection, Mapping
from pathlib import Path

from kernellab._files import write_whole
from kernellab.report.findings import Finding
from kernellab.report.overview import Overview
from kernellab.report.render import link_from, templates
from kernellab.report.sections import Section


def render_devices(runs: Mapping[Path, list[Section]], page: Path) -> None:
    overviews = [Overview(sections) for sections in runs.values()]
    columns = [
        {"name": name, "link": link_from(page, run / "index.html"), "run": overview}
        for run, name, overview in zip(runs, _names(runs), overviews, strict=True)
    ]
    experiments: dict[str, dict[str, dict[int, Finding]]] = {}
    for number, overview in enumerate(overviews):
        for section in overview.sections:
            for finding in section.findings:
                claims = experiments.setdefault(finding.experiment, {})
                claims.setdefault(finding.claim, {})[number] = finding
    sizes = [*dict.fromkeys(overview.size for overview in overviews if overview.size)]
    template = templates().get_template("devices.html.j2")
    write_whole(page, template.render(columns=columns, experiments=experiments, sizes=sizes))


def _names(runs: Collection[Path]) -> list[str]:
    """The ends of the paths, just long enough to tell the runs apart."""
    paths = [run.resolve().parts for run in runs]
    length = 1
    while len({parts[-length:] for parts in paths}) < len(set(paths)):
        length += 1
    return [Path(*parts[-length:]).as_posix() for parts in paths]
