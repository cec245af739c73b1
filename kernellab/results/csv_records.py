"""A stored CSV file's records, whole or not at all. pandas would pad a row that is cut short."""

import csv
import io
import re

# Before Python 3.13 the writer leaves a lone carriage return unquoted, and the reader ends the row
# there. A surrogate, which no decoded text holds, stands in for it meanwhile.
_LONE_RETURN, _STAND_IN = re.compile(r"\r(?!\n)"), "\ud800"


def records_of(text: str) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and each row by its line's number. A ValueError names the damage."""
    if "\n" in text:
        text = _LONE_RETURN.sub(_STAND_IN, text)
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    rows: dict[int, list[str]] = {}
    usual_limit = csv.field_size_limit(len(text))  # A reason may be a compiler's whole log.
    try:
        for row in filter(None, reader):
            rows[reader.line_num] = [cell.replace(_STAND_IN, "\r") for cell in row]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    finally:
        csv.field_size_limit(usual_limit)
    if not rows:
        raise ValueError("it is empty")
    header = rows.pop(min(rows))
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"it has two columns {repeated[0]!r}")
    for line, row in rows.items():
        if len(row) != len(header):
            raise ValueError(f"line {line} has {len(row)} cells, and the header has {len(header)}")
    if not text.endswith(("\n", "\r", ",")):
        raise ValueError(f"it stops in the middle of line {reader.line_num}")
    return header, rows
