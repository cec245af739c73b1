"""The verdicts, for a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernellab.report.sections import Section

_STYLES = {"holds": "bold green", "reversed": "bold red", "no effect": "cyan"}


def print_verdicts(sections: list[Section]) -> None:
    console = Console()
    for section in sections:
        console.print(Text.assemble("\n", (section.stored.name, "bold"), "  ", section.setting))
        table = Table("claim", "published", "here (95% interval)", "verdict", show_lines=False)
        previous = None
        for claim in section.claims.to_dict("records"):
            if claim["claim"] != previous:
                table.add_section()
            heading = "" if claim["claim"] == previous else claim["claim"] + "\n"
            previous = claim["claim"]
            detail = f"{claim['compared']} ({claim['metric']}; {claim['case']})"
            is_measured = claim["verdict"] in (*_STYLES, "inconclusive")
            table.add_row(
                Text.assemble((heading, "bold"), detail),
                Text(claim["published"].partition(" ")[0]),
                Text(claim["here"] or (claim["values"] if is_measured else "")),
                Text(claim["verdict"], _STYLES.get(claim["verdict"], "dim")),
            )
        if table.row_count:
            console.print(table)
        for fault in section.stored.faults:
            console.print(Text(fault, "red"))
