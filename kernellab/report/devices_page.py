"""One page of claims by devices, from several runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernellab._files import write_whole
from kernellab.report.render import link_from, templates
from kernellab.report.sections import Section


def render_devices(runs: Mapping[Path, list[Section]], page: Path) -> None:
    columns, experiments = [], dict[str, dict[tuple[str, ...], dict[int, Any]]]()
    for number, (run, sections) in enumerate(runs.items()):
        devices = (section.stored.record.get("device") for section in sections)
        names = dict.fromkeys(f"{each['name']} ({each['runtime']})" for each in devices if each)
        link = link_from(page, run / "index.html")
        faults = sum(len(section.stored.faults) for section in sections)
        columns.append(
            {"devices": ", ".join(names), "run": run.resolve().name, "link": link, "faults": faults}
        )
        for section in sections:
            rows = experiments.setdefault(section.stored.name, {})
            for claim in section.claims.to_dict("records"):
                # Cases differ between sizes, so they share a row.
                row = rows.setdefault((claim["claim"], claim["compared"], claim["metric"]), {})
                row.setdefault(number, []).append(claim)
    for name, rows in experiments.items():  # A claim's rows stay together.
        claims = list(dict.fromkeys(key[0] for key in rows))
        experiments[name] = dict(sorted(rows.items(), key=lambda row: claims.index(row[0][0])))
    template = templates().get_template("devices.html.j2")
    write_whole(page, template.render(columns=columns, experiments=experiments))
