"""From a case file's text to its header and rows, with none lost to a stray quote or bracket."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernellab.experiment.schemas import Schema
from kernellab.experiment.spellings import plain

_DELIMITERS = ",;\t|"
_ALIASES = {"type": "dtype", "datatype": "dtype", "shapes": "inputs"}
_QUOTE_ADVICE = "close the quote or remove it, and write out what a ditto mark stands for"


class LineError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Row(NamedTuple):
    line: int
    """Where it starts."""
    cells: list[str]
    source: list[str]
    """Its lines of the file: several, if a quote holds a line break."""

    @property
    def is_remark(self) -> bool:
        return not any(self.cells) or self.cells[0].startswith(("# ", "```"))


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]
    delimiter: str

    def as_typed(self, row: Row) -> list[str]:
        """With the spaces that tell `(16, 384)` from `(16,384)`, which the csv module drops."""
        kept = [re.sub(r"(?<=,) (?=\d)", "\xa0", line) for line in row.source]
        cells = _cells(next(_reader(kept, self.delimiter)), self.delimiter)
        return [cell.replace("\xa0", " ") for cell in cells]


def read_table(text: str, schema: Schema) -> Table:
    """The header is the first row that has the columns that are needed, with any delimiter."""
    lines = list(io.StringIO(f"{text}\n", newline=""))  # An open quote always holds a line break.
    readings = {delimiter: list(_rows(lines, delimiter)) for delimiter in _DELIMITERS}
    headers = {
        delimiter: header
        for delimiter, rows in readings.items()
        if (header := next((row for row in rows if _is_header(row, schema)), None))
    }
    if not headers:
        for row in readings[","]:
            if _is_left_open(row, ","):
                raise LineError(row.line, f"a quote is not closed; {_QUOTE_ADVICE}")
        raise ValueError(f"no line has the columns {', '.join(schema.needed)}")
    delimiter = max(headers, key=lambda delimiter: len(headers[delimiter].cells))
    top = headers[delimiter]
    table = Table(_names(top.cells), [], delimiter)
    for name in ("case", "name", *schema.columns):
        if table.header.count(name) > 1:
            raise ValueError(f"line {top.line} has the column {name} twice")
    for row in readings[delimiter]:
        is_case = row.line > top.line and not row.is_remark and _names(row.cells) != table.header
        _refuse_lost_rows(row, is_case, table, schema)
        if is_case:
            _refuse_ditto_marks(row, table, schema)
            _refuse_lost_cells(row, table, schema)
            table.rows.append(row)
    return table


def _is_header(row: Row, schema: Schema) -> bool:
    return not row.is_remark and set(schema.needed) <= set(_names(row.cells))


def _names(cells: list[str]) -> list[str]:
    return [_ALIASES.get(name, name) for name in map(plain, cells)]


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Not in strict mode, which would refuse a harmless note such as `"fast" path`."""
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            if cells:
                yield Row(start + 1, _cells(cells, delimiter), lines[start : reader.line_num])
            start = reader.line_num
    except csv.Error as error:
        raise LineError(start + 1, f"{error}; is a quote not closed?") from None


def _cells(pieces: list[str], delimiter: str) -> list[str]:
    return [cell.strip() for cell in _joined(pieces, delimiter)]


def _joined(pieces: list[str], delimiter: str) -> list[str]:
    """Puts together again a shape that nobody put in quotes."""
    groups: list[list[str]] = []
    depth = 0
    for piece in pieces:
        if depth <= 0:
            groups.append([])
            depth = 0
        groups[-1].append(piece)
        depth += piece.count("(") + piece.count("[") - piece.count(")") - piece.count("]")
    return pieces if depth > 0 else list(map(delimiter.join, groups))


def _has_more_lines(row: Row) -> bool:
    return any(line.strip() for line in row.source[1:])


def _is_left_open(row: Row, delimiter: str) -> bool:
    """Whether a quote runs on into other lines and does not end as CSV requires."""
    if not _has_more_lines(row):
        return False
    try:
        next(_reader(row.source, delimiter, strict=True))
    except csv.Error:
        return True
    return False


def _refuse_lost_rows(row: Row, is_case: bool, table: Table, schema: Schema) -> None:
    """Two stray quotes make valid CSV: one cell, which holds the rows between them."""
    if _is_left_open(row, table.delimiter):
        raise LineError(row.line, f"a quote is not closed; {_QUOTE_ADVICE}")
    if _has_more_lines(row) and _hides_a_case(row, is_case, table, schema):
        last = row.line + len(row.source) - 1
        problem = f"a quote runs on to line {last}, over what looks like other cases"
        raise LineError(row.line, f"{problem}; {_QUOTE_ADVICE}")


def _hides_a_case(row: Row, is_case: bool, table: Table, schema: Schema) -> bool:
    header, delimiter = table.header, table.delimiter
    spanning = {at: c for at, c in enumerate(_unstripped(row, table)) if "\n" in c or "\r" in c}
    last_needed = max(map(header.index, schema.needed))
    # A hidden row brings its delimiters with it, at least up to its last needed column.
    if "".join(spanning.values()).count(delimiter) < max(1, last_needed):
        return False
    for at, cell in spanning.items():
        start = cell.splitlines()[0].split(delimiter)
        is_ditto = not start[0].strip() and cell.count(delimiter) >= len(header) - 1
        unquoted = [*row.cells[:at], *map(str.strip, start)]
        ends_a_case = at < last_needed and _readable(unquoted, table, schema) == len(schema.needed)
        if is_ditto or ends_a_case:
            return True
    given = dict(zip(header, row.cells, strict=False))
    values = ["".join(given.get(name, "").split()) for name in schema.needed]
    cases = [
        "".join(line.split()) for line in row.source if _looks_like_a_case(line, table, schema)
    ]
    is_its_own = is_case and len(cases) == 1 and any(value in cases[0] for value in values)
    return bool(cases) and not is_its_own


def _looks_like_a_case(line: str, table: Table, schema: Schema) -> bool:
    """If it is read alone: as it is, without its last quote, or without any."""
    texts = (line, "".join(line.rsplit('"', 1)), line.replace('"', ""))
    readings = [
        _cells(next(_reader([text], table.delimiter), []), table.delimiter) for text in texts
    ]
    return any(2 * _readable(cells, table, schema) >= len(schema.needed) for cells in readings)


def _readable(cells: list[str], table: Table, schema: Schema) -> int:
    """How many of the needed columns hold a value that they take."""
    given = dict(zip(table.header, cells, strict=False))
    return sum(schema.columns[name].takes(given.get(name, "")) for name in schema.needed)


def _refuse_ditto_marks(row: Row, table: Table, schema: Schema) -> None:
    """One at the end of the file, or two around a tab, read as an empty cell: the default."""
    for name, cell in zip(table.header, _unstripped(row, table), strict=False):
        if name in schema.columns and cell.isspace() and {"\r", "\n", table.delimiter} & set(cell):
            raise LineError(row.line, f"{name} holds a quote and no value; {_QUOTE_ADVICE}")


def _unstripped(row: Row, table: Table) -> list[str]:
    return _joined(next(_reader(row.source, table.delimiter)), table.delimiter)


def _refuse_lost_cells(row: Row, table: Table, schema: Schema) -> None:
    """Stray quotes or brackets in notes make one cell of several, and defaults fill the rest."""
    header, delimiter = table.header, table.delimiter
    if len(row.cells) >= len(header):
        return
    missing = [schema.columns[name] for name in header[len(row.cells) :] if name in schema.columns]
    last = max(at for at, name in enumerate(header) if name in schema.columns)
    last_needed = max(map(header.index, schema.needed))
    for at, cell in enumerate(_unstripped(row, table)[:last]):
        first, *rest = cell.split(delimiter)
        if header[at] in schema.columns or not rest:
            continue
        pieces = [*rest, *row.cells[at + 1 :]]  # The lost value is in the cell, or a column early.
        has_value = any(column.takes(piece.strip()) for piece in pieces for column in missing)
        if not first.strip() or (has_value and at > last_needed):
            problem = f"quotes or brackets make one cell of {cell!r}, and the row is short"
            raise LineError(row.line, f"{problem}; remove them, or give every column a value")
