"""Class names: the model's own, or a label file's in the forms that docs/answers.md lists."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.description import Description
from ..core.errors import InvalidArgumentError, require
from ..core.forking import importing
from ..core.text_files import Row, document, read_text, table_rows

Labels = dict[int, str]
GivenLabels = Sequence[str] | Mapping[int, str] | str | os.PathLike[str] | None  # a text is a file's path
Reading = Labels | list[str]  # by number, or in order
log = logging.getLogger(__name__)

# Keys and column titles, the most telling first.
_LIST_KEYS = ("id2label", "names", "labels", "classes", "class_names", "categories", "label2id")
_NAME_KEYS = ("displayname", "name", "classname", "labelname", "label", "class", "category", "description")
_ID_KEYS = ("classid", "classindex", "labelid", "index", "id", "label", "class")

_DOCUMENT = re.compile(r"""\s*(\{\s*["'\d]|\[\s*["'\[{])""")
_YAML = re.compile(r"^names:(\s|$)|\A(- .*\n?)+\s*\Z", re.MULTILINE)
_ITEM = re.compile(r"^\s*item\s*:?\s*\{([^{}]*)", re.MULTILINE)
_FIELD = re.compile(r"""(\w+)\s*:\s*(?:"(.*?)"|'(.*?)'|(\d+))""")
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,.;)=|]\s*|\s+-\s+|\s+)(\S.*)")
_BACKGROUND = re.compile(r"background|^\?\?\?$|^dummy$", re.IGNORECASE)
_IMAGENET = 1000
_ADVICE = "write one label a line and nothing else, or start each line with its class's number (`3 cat`)"


class Labeller:
    """Lines labels up with a model's classes, once a run has shown how many those are."""

    def __init__(
        self, given: GivenLabels, described: Description, output: str | None, every_class: bool
    ) -> None:
        self._every_class, self._known = every_class, dict[int | None, Labels]()
        self._origin = "the model's metadata" if given is None else "`labels`"
        given = described.labels_of(output) if given is None else given
        self._source: str | Reading
        if isinstance(given, str | os.PathLike):
            self._source = os.fspath(given)
        elif isinstance(given, Mapping):
            require(all(map(_is_whole, given)), "the keys of `labels` must be the classes' numbers")
            self._source = _by_number(given.items(), self._origin)
        else:
            require(isinstance(given, Iterable), f"labels are names or a path, not a {type(given).__name__}")
            names = list(map(str, given))
            self._source = names if all(names) else {n: name for n, name in enumerate(names) if name}

    def labels(self, classes: int | None) -> Labels:
        if classes not in self._known and self._source:
            if isinstance(self._source, str):
                self._known[classes] = read_labels(self._source, classes, self._every_class)
            else:
                self._known[classes] = _best([self._source], self._origin, classes, self._every_class)
        return self._known.get(classes, {})


def read_labels(path: str, classes: int | None, every_class: bool = True) -> Labels:
    """`classes` is None if unknown. Without `every_class`, a list that is too short draws only a warning."""
    text = read_text(path, "text, CSV, JSON or YAML").replace("\N{NO-BREAK SPACE}", " ")
    readings = [*filter(None, _readings(text, path, classes))]
    require(readings, f"{path} holds no labels")
    return _best(readings, path, classes, every_class)


def _best(readings: list[Reading], path: str, classes: int | None, every_class: bool) -> Labels:
    numbered = [x if isinstance(x, dict) else dict(enumerate(x)) for x in readings]
    if classes is None:
        return numbered[0]
    for reading in numbered:
        if labels := _lined_up(reading, classes):
            return labels
    if isinstance(readings[0], dict):
        last = max(numbered[0])
        require(last < classes, f"{path} names a class {last}, but the model has {classes} classes")
    else:
        problem = f"{path} has {len(readings[0])} labels, but the model has {classes} classes"
        require(not every_class and len(readings[0]) < classes, f"{problem}: {_ADVICE}")
        log.warning("%s: they are taken as the first ones", problem)
    return numbered[0]


def _lined_up(labels: Labels, classes: int) -> Labels | None:
    """Models and label files come with and without a class 0 for the background, and count from 0 or 1."""
    first, last = min(labels), max(labels)
    if _BACKGROUND.search(labels[first]):
        shift = first + 1 if last - first == classes else first if last - first == classes - 1 else None
    elif first <= 1 and len(labels) == last + 1 - first == _IMAGENET == classes - 1:
        return {0: "background"} | {number + 1 - first: name for number, name in labels.items()}
    else:
        shift = 0 if last == classes - 1 else 1 if first and last == classes else None
    return None if shift is None else {n - shift: name for n, name in labels.items() if n >= shift}


def _readings(text: str, path: str, classes: int | None) -> Iterable[Reading]:
    """Gives the file's one reading, or those of plain lines, among which the count of classes decides."""
    suffix = Path(path).suffix.lower()
    is_yaml = suffix in (".yaml", ".yml") or _YAML.search(text)
    try:
        if is_yaml:
            return [_in_document(_yaml_document(text), path)]
        if suffix == ".json" or _DOCUMENT.match(text):
            return [_in_document(document(text), path)]
    except (RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"{path} is not valid {'YAML' if is_yaml else 'JSON'}: {error}") from None
    if items := _ITEM.findall(text):  # a label map of TensorFlow's object detection
        return [_in_document([{k: "".join(v) for k, *v in _FIELD.findall(item)} for item in items], path)]
    return [table] if (table := _in_csv(text, path)) else _in_lines(text, path, classes)


def _yaml_document(text: str) -> Any:
    with importing():
        import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # `no` and `007` stay text
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _in_document(content: Any, path: str) -> Reading:
    if isinstance(content, dict):
        for key in _LIST_KEYS:
            if isinstance(content.get(key), dict | list):
                return _in_document(content[key], path)
        # Keras gives each number a synset and a name.
        names = [x[-1] if isinstance(x, list | tuple) and x else x for x in content.values()]
        if all(map(_is_whole, content)) and all(map(_is_scalar, names)):
            return _by_number(zip(content, names, strict=True), path)
        if all(map(_is_whole, content.values())) and len(content) > 1:
            return _by_number(zip(content.values(), content, strict=True), path)
    elif isinstance(content, list | tuple):
        if all(map(_is_scalar, content)):
            return list(map(str, content))
        if all(isinstance(record, dict) for record in content):
            titles = list(dict.fromkeys(str(key) for record in content for key in record))
            rows = [Row(n, [str(x.get(key, "")) for key in titles]) for n, x in enumerate(content, 1)]
            if _columns(titles, _NAME_KEYS):
                return _under_header(titles, rows, path)
    raise InvalidArgumentError(
        f"{path} holds no labels: they are a list of names, or a mapping between numbers and names, "
        f"at the top or under one of {', '.join(_LIST_KEYS)}"
    )


def _in_csv(text: str, path: str) -> Reading | None:
    """A table has a header that says where the names are, or else a column that counts its rows."""
    text = re.sub(r"(?m)^(#(?![,;\t])|sep=).*", "", text)
    for delimiter in filter(text.__contains__, "\t;,"):
        rows = table_rows(text, delimiter, path)
        while rows and len(rows[0].cells) == 1:  # a title
            del rows[0]
        if len(rows) < 2 or len(rows[1].cells) == 1:
            continue
        titles, width = rows[0].cells, len(rows[0].cells)
        if not any(map(_is_whole, titles)):
            # The last column may hold the delimiter without quotes.
            padded = ((n, cells + [""] * (width - len(cells))) for n, cells in rows[1:] if cells != titles)
            rows = [Row(n, [*x[: width - 1], f"{delimiter} ".join(x[width - 1 :])]) for n, x in padded]
            if rows and _columns(titles, _NAME_KEYS):
                return _under_header(titles, rows, path)
        for at in range(width if all(len(row.cells) == width for row in rows) else 0):
            if _counts([cells[at] for _, cells in rows]):
                return _by_number(((x[at], ", ".join(x[:at] + x[at + 1 :])) for _, x in rows), path)
    return None


def _under_header(titles: list[str], rows: list[Row], path: str) -> Reading:
    columns = list(zip(*(row.cells for row in rows), strict=True))
    numeric = [at for at, column in enumerate(columns) if 2 * sum(map(_is_whole, column)) > len(column)]
    numbers = [at for at in _columns(titles, _ID_KEYS) if at in numeric]
    numbers += [at for at in numeric if _counts(columns[at])]
    named = _columns(titles, _NAME_KEYS)
    names = columns[next((at for at in (*named, *range(len(titles))) if at not in numeric), named[0])]
    if not numbers:
        return list(names)
    for row, number in zip(rows, columns[numbers[0]], strict=True):
        require(_is_whole(number), f"{path}, row {row.number}: {number!r} is not a class's number")
    return _by_number(zip(columns[numbers[0]], names, strict=True), path)


def _in_lines(text: str, path: str, classes: int | None) -> Iterator[Reading]:
    """A name may begin with a digit, or be `#`, `name` or empty, so lines have several readings."""
    lines = [line.strip() for line in text.rstrip().split("\n")]
    names = [_unquoted(line, path) for line in lines if line.strip(",;") and not line.startswith("#")]
    pairs = [match.groups() for name in names if (match := _NUMBERED.fullmatch(name))]
    numbers = [number for number, _ in pairs]
    if len(pairs) == len(names) and not len(set(numbers)) < len(names) == classes:
        yield _by_number(pairs, path)
    partly = len(pairs) < len(names) < 2 * len(pairs) and _counts(numbers)
    require(not partly, f"only some lines of {path} are numbered: {_ADVICE}")
    ends = [re.split(r"[\s:=]", name)[-1] for name in names]
    unordered = (
        len(pairs) < len(names) and ends != names and _counts(ends) and ends != sorted(ends, key=float)
    )
    require(not unordered, f"the lines of {path} end with numbers that may be their classes': {_ADVICE}")
    if _columns(names[:1], (*_NAME_KEYS, *_LIST_KEYS)):
        yield names[1:]
    yield names
    yield lines if names else []


def _unquoted(line: str, path: str) -> str:
    rows = table_rows(line, ",", path) if line.startswith('"') else []
    return rows[0].cells[0] if rows and len(rows[0].cells) == 1 else line


def _columns(titles: Sequence[str], keys: Sequence[str]) -> list[int]:
    plain = [re.sub(r"[\s_.-]", "", title.lower()) for title in titles]
    return [plain.index(key) for key in keys if key in plain]


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _is_whole(value: Any) -> bool:
    return _is_scalar(value) and bool(re.fullmatch(r"\d{1,9}(\.0+)?", str(value)))


def _counts(numbers: Sequence[str]) -> bool:
    """Whether they are all the numbers from 0 or 1 up, in any order."""
    found = sorted(float(number) if _is_whole(number) else -1 for number in numbers)
    return bool(found) and any(found == list(range(start, start + len(found))) for start in (0, 1))


def _by_number(pairs: Iterable[Sequence[Any]], path: str) -> Labels:
    labels: Labels = {}
    for number, name in pairs:
        known = labels.setdefault(int(float(number)), str(name))
        require(known == str(name), f"{path} gives the number {number} to both {known!r} and {name!r}")
    return labels
