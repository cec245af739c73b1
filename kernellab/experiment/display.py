"""What the handle gives a notebook to show."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class Shown:
    text: str
    markup: str

    def __add__(self, other: "Shown") -> "Shown":
        return Shown(f"{self.text}\n{other.text}", self.markup + other.markup)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.markup


def shown_table(table: pd.DataFrame) -> Shown:
    return Shown(
        table.to_string(index=False, na_rep=""), table.to_html(index=False, border=0, na_rep="")
    )


def excerpt(path: Path, label: str) -> Shown:
    """The lines of a kernel file from the comment `// [label]` to the next such comment."""
    marked = rf"// \[{re.escape(label)}\]\n(.*?)\n *// \[\w+\]"
    match = re.search(marked, path.read_text(encoding="utf-8"), re.DOTALL)
    if not match:
        raise ValueError(f"{path.name} has no part marked // [{label}]")
    return Shown(match[1], f"<pre><code>{html.escape(match[1])}</code></pre>")
