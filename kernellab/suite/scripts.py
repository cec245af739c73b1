"""A Python script as a notebook: in Jupytext's percent format, or else as one cell."""

import ast
import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jupytext
import nbformat

_CELL_MARK = re.compile(r"^[ \t]*#[ \t]*%%+(\s|$)", re.MULTILINE)
_CODING = re.compile(r"(cod)(?=ing[:=])")
_MAGIC = re.compile(r"\s*(\w+\s*=\s*)?%%?[A-Za-z]")
_IPYTHON_LINE = re.compile(r"^[ \t]*(# ?%%|%%?|!)[A-Za-z]", re.MULTILINE)
# Jupytext would end a line at each of these, and Python does not. It gets Unicode's
# noncharacters in their place, and one after each `#` that it must not interpret.
_NOT_LINE_ENDS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_STAND_INS = "".join(chr(0xFDD0 + number) for number in range(len(_NOT_LINE_ENDS)))
_SHIELD = "\ufdef"
_HIDE = str.maketrans(_NOT_LINE_ENDS, _STAND_INS)
_RESTORE = str.maketrans(_STAND_INS, _NOT_LINE_ENDS, _SHIELD)


def as_notebook(path: Path) -> dict[str, Any]:
    """Raises ValueError if Python would refuse it, or if the cells would not do what it says."""
    try:
        text = importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise ValueError(f"Python cannot decode it, so save it as UTF-8 ({error})") from None
    statements = _statements(text, path)
    lines = text.translate(_HIDE).split("\n")
    for statement in statements:  # No cell starts inside a function, a loop or a string.
        for inside in range(statement.lineno, statement.end_lineno or 0):
            lines[inside] = lines[inside].replace("#", f"#{_SHIELD}")
    lines[:2] = [_CODING.sub(rf"\1{_SHIELD}", line) for line in lines[:2]]  # It is decoded now.
    if not _CELL_MARK.search(shielded := "\n".join(lines)):
        return dict(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text)]))

    cells = _cells(shielded)
    code = [cell for cell in cells if cell.cell_type == "code" and cell.source.strip()]
    kept = {line for cell in code for line in cell.source.split("\n")}
    for statement in statements:
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not is_text and lines[statement.lineno - 1] not in kept:
            problem = "is in a cell that holds no code, and would not run; put `# %%` before it"
            raise ValueError(f"line {statement.lineno} {problem}")
    if code and "parameters" in code[-1].metadata.get("tags", []):
        raise ValueError("its parameters cell runs to the end; put `# %%` after the parameters")
    for cell in cells:
        cell.source = cell.source.translate(_RESTORE)
    return dict(nbformat.v4.new_notebook(cells=cells))


def _statements(text: str, path: Path) -> list[ast.stmt]:
    """None if it needs IPython: the body of a `%%kernel` cell is not Python."""
    try:
        return ast.parse(text, path.name).body
    except SyntaxError as error:
        if _IPYTHON_LINE.search(text):
            return []
        raise ValueError(f"line {error.lineno or 1}: {error.msg}") from None


def _cells(text: str) -> list[Any]:
    """Jupytext takes the comment `# rm the old ones` for a command, so only `%` magics count."""
    percent = {"extension": ".py", "format_name": "percent"}
    try:
        cells, uncommented = (
            jupytext.reads(text, percent | {"comment_magics": each}).cells for each in (False, True)
        )
    except Exception as error:  # From YAML, nbformat or Jupytext itself.
        cause = " ".join(str(error).partition("\n\n")[0].split())
        raise ValueError(f"Jupytext cannot read its header or a cell's mark: {cause}") from None
    for cell, other in zip(cells, uncommented, strict=True):
        if cell.cell_type == "code":
            pairs = zip(cell.source.split("\n"), other.source.split("\n"), strict=True)
            cell.source = "\n".join(magic if _MAGIC.match(magic) else line for line, magic in pairs)
    return list(cells)


def first_cell(path: Path, variables: Mapping[str, str]) -> dict[str, Any]:
    """Gives a script what `python script.py` would, and sets these environment variables."""
    lines = [
        "# Added by `kernellab run`.",
        f"__file__ = {str(path)!r}",
        "__import__('sys').argv[:] = [__file__]",
        f"__import__('os').environ.update({dict(variables)!r})",
    ]
    return dict(nbformat.v4.new_code_cell("\n".join(lines)))
