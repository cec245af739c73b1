"""Read a user's CSV file of cases, as a spreadsheet or a person saved it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from kernellab._files import decoded
from kernellab.experiment.schemas import Schema
from kernellab.experiment.spellings import plain

LARGEST_BYTES, MOST_CASES = 1 << 20, 1000
_CONTROL = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]"
)  # Terminals obey these; SVG refuses them.
_DELIMITERS = ",;\t|"
_ALIASES = {"name": "case", "type": "dtype", "datatype": "dtype", "shapes": "inputs"}
_TOTALS = {"total", "totals", "subtotal", "grandtotal"}

Row = tuple[int, list[str]]
"""A line's number and cells."""


class CaseFileError(ValueError):
    pass


def read_cases(path: Path, schema: Schema) -> dict[str, SimpleNamespace]:
    """By name. Each has its columns as attributes, in the spelling of the files in data/."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
        if len(content) > LARGEST_BYTES:
            raise ValueError("it is over 1 MiB, the limit for a case file")
        header, rows = _table(decoded(content), schema)
    except (OSError, ValueError, csv.Error) as error:
        raise CaseFileError(f"{path} cannot be read: {error}") from None
    if not 0 < len(rows) <= MOST_CASES:
        raise CaseFileError(f"{path} has {len(rows):,} cases; it may have from 1 to {MOST_CASES:,}")
    cases: dict[str, SimpleNamespace] = {}
    for line, cells in rows:
        try:
            case = _case(header, cells, schema)
            if case.case in cases:
                raise ValueError(f"the case {case.case!r} is there already")
        except ValueError as error:
            raise CaseFileError(f"{path}, line {line}: {error}") from None
        cases[case.case] = case
    # Such a column, a batch count say, may be meant to change the work.
    if ignored := [name for name in header if name not in ("", "case", *schema.columns)]:
        print(f"{path.name}: these columns are ignored: {', '.join(map(repr, ignored))}")
    return cases


def _table(text: str, schema: Schema) -> tuple[list[str], list[Row]]:
    """The header is the first row that has the columns that are needed, with any delimiter."""
    needed = [name for name, column in schema.columns.items() if column.default is None]
    tables = []
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        for line, cells in rows:
            header = _names(cells)
            if set(needed) <= set(header):
                for name in ("case", *schema.columns):
                    if header.count(name) > 1:
                        raise ValueError(f"line {line} has the column {name} twice")
                tables.append((header, [row for row in rows if _names(row[1]) != header]))
                break
    if not tables:
        raise ValueError(f"no line has the columns {', '.join(needed)}")
    return max(tables, key=lambda table: len(table[0]))


def _names(cells: list[str]) -> list[str]:
    return [_ALIASES.get(plain(cell), plain(cell)) for cell in cells]


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        joined: list[str] = []
        for cell in cells:  # A shape that nobody put in quotes.
            if joined and sum(map(joined[-1].count, "([")) > sum(map(joined[-1].count, ")]")):
                joined[-1] += delimiter + cell
            else:
                joined.append(cell)
        is_balanced = not joined or sum(map(joined[-1].count, "([")) <= sum(
            map(joined[-1].count, ")]")
        )
        stripped = [cell.strip() for cell in (joined if is_balanced else cells)]
        if any(stripped) and not re.match(r"# |```", stripped[0]):
            yield reader.line_num, stripped


def _case(header: list[str], cells: list[str], schema: Schema) -> SimpleNamespace:
    if any(cells[len(header) :]):
        raise ValueError(
            f"it has {len(cells)} values for {len(header)} columns; quote any with a comma"
        )
    given = dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
    if plain(label := given.get("case") or cells[0]).rstrip(":") in _TOTALS:
        raise ValueError(f"{label!r} looks like a sum of other rows; delete the row, or rename it")
    values = {}
    for name, (read, default) in schema.columns.items():
        text = given.get(name) or default
        if text is None:
            raise ValueError(f"{name} is empty")
        try:
            values[name] = read(text)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    name = " ".join(_CONTROL.sub(" ", given.get("case", "")).split() or values.values())
    case = SimpleNamespace(case=name, **values, floor="")
    schema.sizes(case)
    return case
