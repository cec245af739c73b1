"""Kernel files, flattened into the one text that a compiler sees."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

DIALECT = Path(__file__).with_name("dialect.h")
_LINE_MARK = re.compile(r'#line (\d+) "(.*)"')
_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    is_exact: bool = False
    """Each operation rounds as IEEE 754 says: nothing is contracted or approximated."""

    def with_defines(self, defines: Mapping[str, int | str]) -> "Source":
        lines = [
            f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
            for name, value in sorted(defines.items())
        ]
        return replace(self, text="".join(lines) + self.text)

    def origin(self, line: int) -> str:
        """The `file:line` that a line of the text came from, for compilers that ignore `#line`."""
        name, number = self.name, 1
        for earlier in self.text.split("\n")[: line - 1]:
            mark = _LINE_MARK.match(earlier)
            name, number = (mark[2], int(mark[1])) if mark else (name, number + 1)
        return f"{name}:{number}"


@functools.cache
def load(path: Path) -> Source:
    """Read a kernel file and its quoted includes. `#line` marks keep errors in the right file."""
    return Source(path.name, _flatten(path, set()))


def from_text(path: Path, text: str, *, is_exact: bool = False) -> Source:
    """As `load`, for text that stands for a file at `path`."""
    return Source(path.name, _flatten(path, set(), text), is_exact)


def _flatten(path: Path, included: set[Path], text: str | None = None) -> str:
    if path.resolve() in included:
        return ""
    included.add(path.resolve())
    name = re.sub(r'["\\\n]', "_", path.name)
    parts = [f'#line 1 "{name}"']
    text = path.read_text(encoding="utf-8-sig") if text is None else text
    for number, line in enumerate(text.splitlines(), start=1):
        if match := _INCLUDE.match(line):
            header = DIALECT if match[1] == DIALECT.name else path.parent / match[1]
            parts += [_flatten(header, included), f'#line {number + 1} "{name}"']
        else:
            parts.append(line)
    return "\n".join(parts) + "\n"
