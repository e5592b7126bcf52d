"""Class names from a label file. A reading is taken only if it lines up with the model's classes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InvalidArgumentError, require
from .terminal import log
from .text_files import Row, document, read_text, table_rows

Labels = dict[int, str]
Reading = Labels | list[str]  # by number, or in order

# Keys and column titles, the most telling first.
_LIST_KEYS = (
    "id2label",
    "names",
    "labels",
    "classes",
    "class_names",
    "label_names",
    "categories",
    "label2id",
)
_NAME_KEYS = (
    "displayname", "name", "classname", "labelname", "label", "class", "category", "description",
    "names", "labels", "classes",
)  # fmt: skip
_ID_KEYS = ("classid", "classindex", "labelid", "index", "idx", "id", "number", "no", "label", "class")

_DOCUMENT = re.compile(r"""\s*(?:\w+\s*=\s*)?(?=\{\s*["'\d}]|\[\s*["'\[\]{]|[\[{]\s*(//.*)?\n\s)""")
_YAML = re.compile(r"^(names|labels|classes):(\s|$)|\A(#.*\n|\n|---\n)*(- .*\n?)+\s*\Z", re.MULTILINE)
_ITEM = re.compile(r"^\s*item\s*:?\s*\{([^{}]*)", re.MULTILINE)
_FIELD = re.compile(r"""(\w+)\s*:\s*(?:"(.*?)"|'(.*?)'|(\d+))""")
_WHOLE = re.compile(r"\d{1,9}(\.0+)?")
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})(?:\s*[:,.;)=|]\s*|\s+-\s+|\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*?\S)(?:\s*[:=]\s*|\s+)(?P<number>\d{1,9})")
_BACKGROUND = re.compile(r"background|^\?\?\?$|^dummy$", re.IGNORECASE)
_IMAGENET = 1000
_MOST_TITLE_ROWS = 5


def read_labels(path: str, classes: int | None, every_class: bool = True) -> Labels:
    """`classes` is None if unknown. Without `every_class`, a list that is too short draws only a warning."""
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    require(text.strip(), f"{path} holds no labels")
    require("\0" not in text, f"{path} is not a text file: save the labels as text, CSV, JSON or YAML")
    readings = list(_readings(text, path, classes))
    if classes is None:
        return readings[0] if isinstance(readings[0], dict) else dict(enumerate(readings[0]))
    for reading in readings:
        if labels := _lined_up(reading, classes):
            return labels
    best = readings[0]
    if isinstance(best, dict):
        require(best, f"{path} holds no labels")
        require(max(best) < classes, f"{path} names a class {max(best)}, but the model has {classes} classes")
        return best
    problem = f"{path} has {len(best)} labels, but the model has {classes} classes"
    advice = "remove what is no label, or number the lines (`3 cat`) to say which class each is"
    require(not every_class and len(best) < classes, f"{problem}: {advice}")
    log.warning("%s: they are taken as the first ones", problem)
    return dict(enumerate(best))


def _lined_up(reading: Reading, classes: int) -> Labels | None:
    """Models and label files come with and without a class 0 for the background, and count from 0 or 1."""
    labels = reading if isinstance(reading, dict) else dict(enumerate(reading))
    if not labels:
        return None
    first, last = min(labels), max(labels)
    if _BACKGROUND.search(labels[first]):
        shift = first + 1 if last - first == classes else first if last - first == classes - 1 else None
    elif first <= 1 and len(labels) == last + 1 - first == _IMAGENET == classes - 1:
        return {0: "background"} | {number + 1 - first: name for number, name in labels.items()}
    else:
        shift = 0 if last == classes - 1 else 1 if first and last == classes else None
    return None if shift is None else {n - shift: name for n, name in labels.items() if n >= shift}


def _readings(text: str, path: str, classes: int | None) -> Iterator[Reading]:
    """The likeliest first."""
    suffix, opening = Path(path).suffix.lower(), _DOCUMENT.match(text)
    if suffix in (".yaml", ".yml") or _YAML.search(text):
        yield _in_document(_yaml(text, path), path)
    elif suffix in (".json", ".jsonl") or opening:
        yield _in_document(_json(text[opening.end() if opening else 0 :], path), path)
    elif items := _ITEM.findall(text):  # a label map of TensorFlow's object detection
        records = [{key: "".join(value) for key, *value in _FIELD.findall(item)} for item in items]
        yield _in_document(records, path)
    else:
        yield from _in_lines(text, path, classes)


def _yaml(text: str, path: str) -> Any:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # every scalar stays text, also `no` and `007`
    except (RecursionError, yaml.YAMLError) as error:
        raise InvalidArgumentError(f"{path} is not valid YAML: {error}") from None


def _json(text: str, path: str) -> Any:
    try:
        return document(text)
    except ValueError as error:
        try:
            return [document(line) for line in text.split("\n") if line.strip()]  # JSON Lines
        except ValueError:
            raise InvalidArgumentError(f"{path} is not valid JSON: {error}") from None


def _in_document(content: Any, path: str) -> Reading:
    if isinstance(content, dict) and content:
        inner = [content[key] for key in _LIST_KEYS if isinstance(content.get(key), dict | list)]
        if inner:
            return _in_document(inner[0], path)
        if all(map(_is_whole, content)):  # Keras gives each number a synset and a name
            names = [
                name[-1] if isinstance(name, list | tuple) and name else name for name in content.values()
            ]
            if all(map(_is_scalar, names)):
                return _by_number(zip(content, names, strict=True), path)
        elif all(map(_is_whole, content.values())) and len(set(content.values())) == len(content) > 1:
            return _by_number(((number, name) for name, number in content.items()), path)
        elif len(content) == 1:
            return _in_document(next(iter(content.values())), path)
    elif isinstance(content, list | tuple):
        if all(map(_is_scalar, content)):
            return list(map(str, content))
        if all(isinstance(record, dict) for record in content):
            titles = list(dict.fromkeys(key for record in content for key in record))
            rows = [
                Row(i, [str(record.get(key, "")) for key in titles]) for i, record in enumerate(content, 1)
            ]
            if _column(list(map(str, titles)), _NAME_KEYS) is not None:
                return _in_table(list(map(str, titles)), rows, path)
        elif all(
            isinstance(pair, list | tuple) and len(pair) == 2 and _is_whole(pair[0]) for pair in content
        ):
            return _by_number(content, path)
    raise InvalidArgumentError(
        f"{path} holds no labels: they are a list of names, or a mapping between numbers and names, "
        f"at the top or under one of {', '.join(_LIST_KEYS)}"
    )


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _is_whole(value: Any) -> bool:
    return _is_scalar(value) and bool(_WHOLE.fullmatch(str(value)))


def _by_number(pairs: Iterable[Sequence[Any]], path: str) -> Labels:
    labels: Labels = {}
    for number, name in pairs:
        known = labels.setdefault(int(float(number)), str(name))
        require(known == str(name), f"{path} gives the number {number} to both {known!r} and {name!r}")
    return labels


def _counts(numbers: Sequence[str]) -> bool:
    """Whether they are all the numbers from 0 or 1 up, in any order."""
    found = sorted(int(float(number)) for number in numbers if _is_whole(number))
    return (
        len(found) == len(numbers) > 0
        and found[0] <= 1
        and found == list(range(found[0], found[0] + len(found)))
    )


def _in_lines(text: str, path: str, classes: int | None) -> Iterator[Reading]:
    """A name may hold commas, begin with a digit or be a `#`, so lines have several readings."""
    lines = [line.strip() for line in text.rstrip().split("\n")]
    filled = [line for line in lines if line.strip(",;") and not line.startswith("#")]
    if (table := _table(text, path)) is not None:
        yield table
        return
    numbered = [match for line in filled if (match := _NUMBER_FIRST.fullmatch(line))]
    numbers = [match["number"] for match in numbered]
    if len(numbered) == len(filled) > 0 and not (len(filled) == classes and len(set(numbers)) < len(filled)):
        yield _by_number((match.group("number", "name") for match in numbered), path)
    trailing = [match for line in filled if (match := _NUMBER_LAST.fullmatch(line))]
    ends = [match["number"] for match in trailing]
    if len(trailing) == len(filled) and _counts(ends) and ends != sorted(ends, key=int):
        yield _by_number((match.group("number", "name") for match in trailing), path)
    no_accident = len(numbered) > _MOST_TITLE_ROWS or len(filled) != classes
    if len(numbered) < len(filled) < 2 * len(numbered) and _counts(numbers) and no_accident:
        yield _by_number((match.group("number", "name") for match in numbered), path)  # below a title
    names = [_unquoted(line, path) for line in filled]
    if names and _column(names[:1], _NAME_KEYS) is not None:
        yield names[1:]
    yield names
    yield lines  # an empty line may stand for a class without a name
    if len(filled) == 1:
        for delimiter in ",;\t ":
            yield [cell for row in table_rows(filled[0], delimiter, path) for cell in row.cells]


def _unquoted(line: str, path: str) -> str:
    cells = table_rows(line, ",", path) if line.startswith('"') else []
    return cells[0].cells[0] if cells and len(cells[0].cells) == 1 else line


def _table(text: str, path: str) -> Reading | None:
    """A table has a header that says where the names are, or else a column that counts its rows."""
    text = re.sub(r"(?m)^#(?![,;\t]).*", "", text)
    for delimiter in filter(text.__contains__, "\t;,|"):
        rows = table_rows(text, delimiter, path)
        starts = range(min(len(rows) - 1, _MOST_TITLE_ROWS))
        for start in starts:
            titles = rows[start].cells
            named = _column(titles, _NAME_KEYS) is not None and not any(map(_is_whole, titles))
            if named and len(titles) > 1 and len(rows[start + 1].cells) > 1:
                body = [_rejoined(row, len(titles), delimiter) for row in rows[start:] if row.cells != titles]
                return _in_table(titles, body, path)
        for start in starts:
            if labels := _counted_rows([row.cells for row in rows[start:]], path):
                return labels
            if any(map(_is_whole, rows[start].cells)):  # so it is no title
                break
    return None


def _counted_rows(rows: list[list[str]], path: str) -> Labels | None:
    if len(rows[0]) > 1 and all(len(cells) == len(rows[0]) for cells in rows):
        for at, column in enumerate(zip(*rows, strict=True)):
            if _counts(column):
                return _by_number(
                    ((cells[at], ", ".join(cells[:at] + cells[at + 1 :])) for cells in rows), path
                )
    return None


def _rejoined(row: Row, width: int, delimiter: str) -> Row:
    """The last column may hold the delimiter without quotes."""
    cells = row.cells + [""] * (width - len(row.cells))
    return Row(row.number, [*cells[: width - 1], f"{delimiter} ".join(cells[width - 1 :])])


def _column(titles: Sequence[str], keys: Sequence[str], among: Sequence[int] | None = None) -> int | None:
    plain = {
        re.sub(r"[\s_.-]", "", title.lower()): i
        for i, title in enumerate(titles)
        if among is None or i in among
    }
    return next((plain[key] for key in keys if key in plain), None)


def _in_table(titles: list[str], rows: list[Row], path: str) -> Reading:
    columns = list(zip(*(row.cells for row in rows), strict=True))
    numeric = [i for i, column in enumerate(columns) if 2 * sum(map(_is_whole, column)) > len(column)]
    others = [i for i in range(len(titles)) if i not in numeric]
    numbers = _column(titles, _ID_KEYS, numeric)
    if numbers is None:
        numbers = next((i for i in numeric if _counts(columns[i])), None)
    names = _column(titles, _NAME_KEYS, others)
    if names is None:
        names = next(iter(others or [i for i in numeric if i != numbers]), numbers)
    assert names is not None
    if numbers is None:
        return list(columns[names])
    for row, number in zip(rows, columns[numbers], strict=True):
        require(_is_whole(number), f"{path}, row {row.number}: {number!r} is not a class's number")
    return _by_number(zip(columns[numbers], columns[names], strict=True), path)
