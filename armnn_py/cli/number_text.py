"""An input's values from text: a list, a table, or what JSON, Python or numpy prints."""

from __future__ import annotations

import contextlib
import math
import re

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.text_files import Row, document, table_rows
from ..runtime.arguments import TensorSpec
from .terminal import log

_SPELLINGS = {"true": "1", "false": "0"}
_COMMENT = re.compile(r"(?m)^[ \t]*(#(?!N/A|[A-Z/0]+[!?])|sep=).*")  # not a spreadsheet's #DIV/0!
_WORD = re.compile(r"(?i)(?!(n/?a|null|none|nan|inf|infinity|true|false)\b)[^\w#+.-]*[^\W\d]")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_AMBIGUOUS_COMMA = "a comma may be a decimal mark here, or part two numbers: write decimals with a point"
_WRAPPER = re.compile(r"\A\s*(?:(?:np\.)?array|tensor)\((.*?)(?:,\s*(?:dtype|shape)=.*)?\)\s*\Z", re.DOTALL)


def read_numbers(text: str, spec: TensorSpec, source: str) -> np.ndarray:
    """The result is flat, unless the text's rows decide free dimensions."""
    text = _WRAPPER.sub(r"\1", text).replace("\N{MINUS SIGN}", "-")
    if text.lstrip().startswith(("[", "(")):
        with contextlib.suppress(ValueError):
            if (array := np.array(document(text))).dtype.kind in "biuf" and array.ndim:
                widths = [array.shape[-1]] * math.prod(array.shape[:-1])
                return _arranged(array, list(enumerate(widths, 1)), spec, source)
        text = re.sub(r"[\[\]]", " ", text)
    elif text.lstrip().startswith("{"):
        with contextlib.suppress(AttributeError, ValueError):
            (inner,) = document(text).values()
            return read_numbers(f"{inner if isinstance(inner, list) else [inner]}", spec, source)
        raise InvalidArgumentError(f"{source} is not a JSON list of numbers, or an object with one such list")
    text = _COMMENT.sub("", text)
    rows = _without_header(table_rows(text, _delimiter(text, spec, source), source), source)
    require(rows, f"{source} is not a picture, a numpy file or a list of numbers")
    rows = _with_decimal_points(rows, source)
    if not any("," in cell for row in rows for cell in row.cells):  # ExecuteNetwork's lists mix in spaces
        rows = [Row(n, [part for cell in cells for part in cell.split() or [""]]) for n, cells in rows]
    values = _arranged(_values(rows, source), [(n, len(cells)) for n, cells in rows], spec, source)
    counted = len(rows) > 1 and rows[0].cells == list(map(str, range(len(rows[0].cells))))
    require(
        not (counted and None in spec.shape and all("." in cell for cell in rows[1].cells)),
        f"{source}: row {rows[0].number} may be data, or a header that numbers the columns: "
        "remove it, or write its numbers with a point",
    )
    return values


def _delimiter(text: str, spec: TensorSpec, source: str) -> str:
    """The lines of numbers tell it. Only the count reveals one column of decimal commas."""
    lines = [line for line in map(str.strip, text.split("\n")) if line and not _WORD.match(line)]
    data = "\n".join(lines)
    in_doubt = len(lines) == 1 and None in spec.shape and re.fullmatch(r"\d+,\d+(;\d+,\d+)+", data)
    require(not in_doubt, f"{source}: {_AMBIGUOUS_COMMA}")
    delimiter = next((mark[0] for mark in (";", ",\t", "\t", ",", " ") if mark in data), ",")
    if delimiter != "," or "," not in data or not all(map(_DECIMAL_COMMA.fullmatch, data.split())):
        return delimiter
    if " " in data or len(lines) == 1:
        return " " if " " in data else ","
    require([size for size in spec.shape if size != 1] != [None], f"{source}: {_AMBIGUOUS_COMMA}")
    wholes = [line.partition(",")[0] for line in lines]
    numbered = any(wholes == list(map(str, range(start, start + len(lines)))) for start in (0, 1))
    return ";" if len(lines) == math.prod(size or 0 for size in spec.shape) and not numbered else ","


def _without_header(rows: list[Row], source: str) -> list[Row]:
    """Also drops the column of row numbers that pandas writes, which has no title."""
    start, indexed = 0, False
    for _, cells in rows:
        counted = len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]
        titles = any(map(_WORD.match, cells)) and not any(_is_number(x.replace(",", ".")) for x in cells)
        if not (counted or titles):
            break
        start, indexed = start + 1, not cells[0]
    if 0 < start < len(rows):
        log.warning("%s: the first %d row(s) are taken as a header: %.60r", source, start, rows[0].cells[0])
    return [Row(number, cells[indexed:]) for number, cells in rows[start:]]


def _with_decimal_points(rows: list[Row], source: str) -> list[Row]:
    """A comma inside a cell is a decimal mark, in a table that has no other."""
    cells = [(row.number, cell) for row in rows for cell in row.cells]
    with_comma = [(number, cell) for number, cell in cells if "," in cell]
    if not with_comma or any("." in cell for _, cell in cells):
        return rows
    number, cell = with_comma[0]
    require(
        not all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma),
        f"{source}, row {number}: the comma in {cell!r} may mark decimals or thousands: avoid it",
    )
    return [Row(n, [x.replace(",", ".") if _DECIMAL_COMMA.fullmatch(x) else x for x in xs]) for n, xs in rows]


def _is_number(text: str) -> bool:
    try:
        float(_SPELLINGS.get(text.lower(), text))
    except ValueError:
        return False
    return True


def _values(rows: list[Row], source: str) -> np.ndarray:
    words = [_SPELLINGS.get(cell.lower(), cell) for row in rows for cell in row.cells]
    for dtype in (np.int64, np.float64):
        with contextlib.suppress(OverflowError, ValueError):
            return np.array(words, dtype)
    places = ((row.number, column) for row in rows for column in range(1, len(row.cells) + 1))
    (number, column), word = next(each for each in zip(places, words, strict=True) if not _is_number(each[1]))
    raise InvalidArgumentError(f"{source}, row {number}, column {column}: {word!r:.60} is not a number")


def _arranged(
    values: np.ndarray, lengths: list[tuple[int, int]], spec: TensorSpec, source: str
) -> np.ndarray:
    """A fixed shape checks the count. A free one would take almost any, so the rows must agree with it."""
    shape, width = spec.shape, lengths[0][1] if lengths else 0
    sizes, sample = [size for size in shape if size != 1], math.prod(size or 1 for size in shape)
    about = f"input {spec.name!r} of shape {shape}"
    fits = values.size % sample == 0 if None in shape else values.size == sample
    is_table = len(lengths) > 1 and width > 1
    uneven = next(((number, length) for number, length in lengths if length != width), None)
    if is_table and uneven and (not fits or (None in shape and values.size != sample and sizes != [None])):
        raise InvalidArgumentError(
            f"{source}: row {uneven[0]} has {uneven[1]} numbers, and the first has {width}"
        )
    rows = f"{source} has {len(lengths)} rows of {width} numbers"
    require(fits, f"{values.size} numbers do not fill {about}" + f": {rows}" * is_table)
    if not is_table or uneven:
        return values.ravel()
    require(
        sizes != [width, len(lengths)] or width == len(lengths), f"{rows}, but {about} has them the other way"
    )
    if sizes.count(None) > 1:
        values = values if values.ndim > 1 else values.reshape(-1, width)
        if values.ndim == len(sizes):
            return np.expand_dims(values, [axis for axis, size in enumerate(shape) if size == 1])
        return values
    if None in shape and values.size != sample:
        trailing = [math.prod(size or 0 for size in sizes[axis:]) for axis in range(len(sizes))]
        along_free = sizes[-1] is None and len(lengths) == sample
        require(
            width in trailing or along_free or sizes == [None],
            f"{rows}, which do not fit {about}",
        )
    return values.ravel()
