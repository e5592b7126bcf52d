"""An input's values from text: a list, a table, or what JSON, Python or numpy prints."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator

import numpy as np

from ..errors import InvalidArgumentError, require
from ..runtime.arguments import TensorSpec
from .terminal import log
from .text_files import Row, document, table_rows

_SPELLINGS = {"true": "1", "false": "0"}
_WORD = re.compile(r"(?!(n/?a|null|none|nan|inf|infinity|true|false)$)[^\W\d]", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_AMBIGUOUS_COMMA = "a comma may be a decimal mark here, or part two numbers: write decimals with a point"
_WRAPPER = re.compile(r"\A\s*(?:(?:np\.)?array|tensor)\((.*?)(?:,\s*(?:dtype|shape)=.*)?\)\s*\Z", re.DOTALL)


def read_numbers(text: str, spec: TensorSpec, source: str) -> np.ndarray:
    """Flat, unless the text's rows decide free dimensions."""
    text = _WRAPPER.sub(r"\1", text).replace("\N{MINUS SIGN}", "-")
    if text.lstrip().startswith(("[", "(", "{")):
        if (array := _nested(text)) is not None:
            widths = [array.shape[-1]] * math.prod(array.shape[:-1]) if array.ndim else [1]
            return _arranged(array, list(enumerate(widths, 1)), spec, source)
        text = re.sub(r"[\[\]]", " ", text)
    text = re.sub(r"(?m)^\s*?(#(?!N/A|[A-Z/0]+[!?])|sep=).*", "", text)  # not a spreadsheet's #DIV/0!
    delimiter = _delimiter(text, spec, source)
    rows = _without_header(table_rows(text, delimiter, source), source)
    require(rows, f"{source} is not a picture, a numpy file or a list of numbers")
    fitting, problems = [], []
    for reading in _readings(rows, delimiter, source):
        try:
            lengths = [(row.number, len(row.cells)) for row in reading]
            fitting.append(_arranged(_values(reading, source), lengths, spec, source))
        except InvalidArgumentError as error:
            problems.append(error)
    if not fitting:
        raise problems[-1]
    require(len(fitting) == 1, f"{source}: {_AMBIGUOUS_COMMA}")
    _require_no_column_numbers(rows, spec, source)
    return fitting[0]


def _delimiter(text: str, spec: TensorSpec, source: str) -> str:
    """A comma is none in `0,5 1,5`, nor in one column of decimal commas, which only the count reveals."""
    delimiter = next(filter(text.__contains__, ";\t,"), " ")
    lines = [line for line in map(str.strip, text.split("\n")) if line and not _WORD.match(line)]
    if delimiter != "," or not all(_DECIMAL_COMMA.fullmatch(word) for line in lines for word in line.split()):
        return delimiter
    if any(" " in line for line in lines):
        return " "
    if len(lines) == 1 or not any("," in line for line in lines):
        return delimiter
    require([size for size in spec.shape if size != 1] != [None], f"{source}: {_AMBIGUOUS_COMMA}")
    wholes = [line.partition(",")[0] for line in lines]
    numbered = any(wholes == list(map(str, range(start, start + len(lines)))) for start in (0, 1))
    return ";" if len(lines) == math.prod(size or 0 for size in spec.shape) and not numbered else delimiter


def _nested(text: str) -> np.ndarray | None:
    with contextlib.suppress(ValueError):
        content = document(text)
        if isinstance(content, dict) and len(content) == 1:
            (content,) = content.values()
        if (array := np.array(content)).dtype.kind in "biuf":
            return array
    return None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _without_header(rows: list[Row], source: str) -> list[Row]:
    """Also without the column of row numbers that pandas writes, which has no title."""
    start, indexed = 0, False
    for _, cells in rows:
        counted = len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]
        if not (counted or all(_WORD.match(cell) for cell in cells if cell)):
            break
        start, indexed = start + 1, not cells[0]
    if 0 < start < len(rows):
        log.warning("%s: the first %d row(s) are taken as a header: %.60r", source, start, rows[0].cells[0])
    return [Row(number, cells[indexed:]) for number, cells in rows[start:]]


def _readings(rows: list[Row], delimiter: str, source: str) -> Iterator[list[Row]]:
    """A comma inside a cell may part numbers, as in `1,2;3,4`, or be a decimal mark, as in `0,5;1,5`."""
    with_comma = [(row.number, cell) for row in rows for cell in row.cells if "," in cell]
    decimal = with_comma and all(_DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row.cells if cell)
    quoted = delimiter == "," and decimal
    if not quoted and not (decimal and any(re.search(r",0\d", cell) for _, cell in with_comma)):
        parts = re.compile(r"[ \t]*,[ \t]*|[ \t]+")
        yield [
            Row(n, [part for cell in cells for part in parts.split(cell.rstrip(","))]) for n, cells in rows
        ]
    if decimal:
        number, cell = with_comma[0]
        require(
            not all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma),
            f"{source}, row {number}: the comma in {cell!r} may mark decimals or thousands: avoid it",
        )
        yield [Row(number, [cell.replace(",", ".") for cell in cells]) for number, cells in rows]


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


def _require_no_column_numbers(rows: list[Row], spec: TensorSpec, source: str) -> None:
    first = rows[0].cells
    counted = first == list(map(str, range(len(first)))) and len(rows) > 1 and None in spec.shape
    require(
        not (counted and all("." in cell for cell in rows[1].cells)),
        f"{source}: row {rows[0].number} may be data, or a header that numbers the columns: "
        "remove it, or write its numbers with a point",
    )
