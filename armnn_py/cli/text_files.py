"""What label files and number files have in common: text, a JSON or Python document, and rows of cells."""

from __future__ import annotations

import ast
import csv
import io
import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InvalidArgumentError


class Row(NamedTuple):
    number: int  # of its last line, from 1
    cells: list[str]


def read_text(path: str) -> str:
    """Every line ends in a line feed."""
    content = Path(path).read_bytes()
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace").read()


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
    """Without empty rows, empty cells at a row's end, and the `sep=;` that tells Excel the delimiter."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (reader.line_num == 1 and cells[0].startswith("sep=")):
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InvalidArgumentError(f"{source}, row {reader.line_num}: {error}") from None
    return rows
