"""What label files and number files have in common: text, a JSON or Python document, and rows of cells."""

from __future__ import annotations

import ast
import csv
import io
import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from .errors import InvalidArgumentError, require


class Row(NamedTuple):
    number: int  # of its last line, from 1
    cells: list[str]


def read_text(path: str, expected: str) -> str:
    """`expected` says in words what the file should be."""
    problem = f"{path} is not {expected} in UTF-8: if it is text, save it as UTF-8"
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"{problem} (see byte {error.start})") from None
    require("\0" not in text, problem)
    return text


def document(text: str) -> Any:
    """JSON, or what Python's `repr` writes. Raises JSON's ValueError if it is neither."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    except ValueError as error:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text.strip())
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            raise error from None


def table_rows(text: str, delimiter: str, source: str) -> list[Row]:
    """Splits the text into cells. Empty rows, and empty cells at a row's end, are left out."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InvalidArgumentError(f"{source}, row {reader.line_num}: {error}") from None
    return rows
