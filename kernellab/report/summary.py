"""summary.md: the tables, ready to paste into a pull request."""

import re
from collections.abc import Iterable

import pandas as pd

from kernellab.report.diff import Diff
from kernellab.report.sections import Section

_MARKUP = re.compile(r"([\\`*_\[\]<>|&~$#@!])")


def render_summary(sections: list[Section]) -> str:
    blocks = ["# kernellab"]
    for section in sections:
        blocks += [f"## {_text(section.stored.name)}", _text(section.setting)]
        blocks += [f"**Fault:** {_text(fault)}" for fault in section.stored.faults]
        if len(section.claims):
            blocks.append(_table(section.claims))
        for caption, table in section.tables.items():
            blocks += [_text(caption), _table(table)]
        if section.cases:
            blocks.append("<details><summary>Every measurement</summary>")
            for case, table in section.cases.items():
                blocks += [f"### {_text(case)}", _table(table)]
            blocks.append("</details>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_diff(found: Diff) -> str:
    blocks = [_table(found.rows)] if len(found.rows) else []
    blocks.append("\n".join(f"- {_text(note)}" for note in found.notes))
    blocks += [f"**Regression:** {_text(each)}" for each in found.regressions]
    blocks.append(_text(found.summary))
    return "\n\n".join(filter(None, blocks))


def _text(value: object) -> str:
    return _MARKUP.sub(r"\\\1", " ".join(str(value).split()))


def _table(table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(_text, cells)) + " |"

    rule = "|" + "---|" * len(table.columns)
    return "\n".join([line(table.columns), rule, *map(line, table.to_numpy())])
