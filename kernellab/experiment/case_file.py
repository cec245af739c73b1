"""Read a user's CSV file of cases, as a spreadsheet or a person saved it."""

import difflib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from kernellab._files import decoded
from kernellab.experiment.case_table import LineError, Row, Table, read_table
from kernellab.experiment.schemas import Schema
from kernellab.experiment.spellings import plain

LARGEST_BYTES, MOST_CASES = 1 << 20, 1000
# Terminals obey these; SVG refuses them.
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]")
_NAMES = ("case", "name")
_LABELS = ("casename", "layername", "layer", "label")
"""These name the rows too, but may repeat, as when `layer` numbers a model's blocks."""
_QUALIFIERS = ("model", "network", "module", "op", "operator", "operation", "id")
"""These name the rows only where nothing else tells them apart."""
_HEAD, _TAIL = re.compile(r"(?<!\d)[1-9]\d?\d?$"), re.compile(r"\d{3}(?!\d)")
"""What stands before and after a thousands separator."""
_TOTALS = {"total", "totals", "subtotal", "grandtotal"}


class CaseFileError(ValueError):
    pass


class _Cases(dict[str, SimpleNamespace]):
    """A case with a label also answers to its values, by which scripts choose it in `only`."""

    def __init__(self) -> None:
        self.by_values: dict[str, SimpleNamespace] = {}

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.by_values

    def __missing__(self, name: str) -> SimpleNamespace:
        return self.by_values[name]


def read_cases(path: Path, schema: Schema) -> dict[str, SimpleNamespace]:
    """By name. Each has its columns as attributes, in the spelling of the files in data/."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
        if len(content) > LARGEST_BYTES:
            raise ValueError("it is over 1 MiB, the limit for a case file")
        table = read_table(decoded(content), schema)
        if not 0 < len(table.rows) <= MOST_CASES:
            raise CaseFileError(
                f"{path} has {len(table.rows):,} cases; it may have from 1 to {MOST_CASES:,}"
            )
        cases, named_by = _cases(table, schema)
    except CaseFileError:
        raise
    except LineError as error:
        raise CaseFileError(f"{path}, {error}") from None
    except (OSError, ValueError) as error:
        raise CaseFileError(f"{path} cannot be read: {error}") from None
    # Such a column, a batch count say, may be meant to change the work.
    if ignored := [name for name in table.header if name not in ("", *named_by, *schema.columns)]:
        print(f"{path.name}: these columns are ignored: {', '.join(map(repr, ignored))}")
        for name in ignored:
            for like in difflib.get_close_matches(name, schema.columns.keys() - table.header, 1):
                print(f"If {name!r} is meant as the column {like!r}, rename it.")
    return cases


def _cases(table: Table, schema: Schema) -> tuple[_Cases, list[str]]:
    """Also gives the columns that name them."""
    naming = [name for name in (*_NAMES, *_LABELS) if name in table.header][:1]
    unnamed = []
    for row in table.rows:
        try:
            label = _label(row, table, naming)
            _refuse_total(label if label and naming[0] in _NAMES else row.cells[0])
            _refuse_total(label)
            unnamed.append(_case(table.header, table.as_typed(row), schema))
        except ValueError as error:
            raise LineError(row.line, str(error)) from None
    _refuse_split_numbers(table, schema)
    values = [case.case for case in unnamed]
    for names, columns in _namings(table, naming, values):  # noqa: B007
        if len(set(names)) == len(names):
            break
    cases = _Cases()
    if not set(columns) & set(_NAMES) and len(set(values)) == len(values):
        cases.by_values = dict(zip(values, unnamed, strict=True))
    lines: dict[str, int] = {}
    for row, name, case in zip(table.rows, names, unnamed, strict=True):
        if (first := lines.setdefault(name, row.line)) != row.line:
            advice = "rename one" if columns else "a column `name` can tell them apart"
            problem = f"the case {name!r} is there already, on line {first}; {advice}"
            raise LineError(row.line, problem)
        cases[name] = SimpleNamespace(**vars(case) | {"case": name})
    return cases, columns


def _namings(
    table: Table, naming: list[str], values: list[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """The rows' names and the columns that give them, the best first."""
    rows = list(zip(table.rows, values, strict=True))
    yield [_label(row, table, naming) or text for row, text in rows], naming
    if not set(naming) & set(_NAMES):
        yield values, []
        columns = [name for name in table.header if name in (*_LABELS, *_QUALIFIERS)]
        yield [_label(row, table, columns) or text for row, text in rows], columns
        yield [f"{_label(row, table, columns)} {text}".strip() for row, text in rows], columns


def _label(row: Row, table: Table, columns: list[str]) -> str:
    given = dict(zip(table.header, row.cells, strict=False))
    return " ".join(_CONTROL.sub(" ", " ".join(given.get(name, "") for name in columns)).split())


def _refuse_split_numbers(table: Table, schema: Schema) -> None:
    """An unquoted `4,096` is two cells, and a spare column at the end hides the extra one."""
    header = table.header
    usual_width = max(len(header), min(len(row.cells) for row in table.rows))
    for at, (column, following) in enumerate(itertools.pairwise(header)):
        if table.delimiter != "," or column not in schema.columns:
            continue
        # In a column of its own numbers, such as ids, `096` need not be the end of another.
        has_own_numbers = following not in schema.columns and all(
            "".join(row.cells[at + 1 : at + 2]).isdigit() for row in table.rows
        )
        for row in table.rows:
            written = ",".join(pair := row.cells[at : at + 2])
            if len(pair) < 2 or not (_HEAD.search(pair[0]) and _TAIL.match(pair[1])):
                continue
            is_suspect = (
                len(row.cells) > usual_width
                or (pair[1].startswith("0") and not has_own_numbers)
                or re.match(r"\d+,\d+\s*[x×]\s*\d", written)
            )
            joined = [*row.cells[:at], "".join(pair), *row.cells[at + 2 :]]
            if is_suspect and written in "".join(row.source) and _is_a_case(header, joined, schema):
                problem = f"{written!r} may be one value or two"
                raise LineError(row.line, f"{problem}; write it with no thousands separator")


def _is_a_case(header: list[str], cells: list[str], schema: Schema) -> bool:
    try:
        _case(header, cells, schema)
    except ValueError:
        return False
    return True


def _refuse_total(label: str) -> None:
    if plain(label).rstrip(":") in _TOTALS:
        raise ValueError(f"{label!r} looks like a sum of other rows; delete the row, or rename it")


def _case(header: list[str], cells: list[str], schema: Schema) -> SimpleNamespace:
    """Named by its values."""
    if any(cells[len(header) :]):
        raise ValueError(
            f"it has {len(cells)} values for {len(header)} columns; quote any with a comma"
        )
    given = dict(zip(header, cells, strict=False))
    values = {}
    for name, (read, default, _) in schema.columns.items():
        text = given.get(name) or default
        if text is None:
            raise ValueError(f"{name} is empty")
        try:
            values[name] = read(text)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    columns = schema.columns
    naming = (
        v for name, v in values.items() if columns[name].always_names or v != columns[name].default
    )
    case = SimpleNamespace(case=" ".join(naming), **values, floor="")
    schema.sizes(case)
    return case
