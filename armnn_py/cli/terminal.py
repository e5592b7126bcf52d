"""What commands print: tables or JSON on stdout, progress and notes on stderr."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import logging
import math
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

# INFO is progress, which the next line replaces on a terminal; WARNING is a note, which stays.
log = logging.getLogger("armnn_py.cli")
_LONGEST_NAME = 64
T = TypeVar("T")


class Report(NamedTuple):
    data: dict[str, Any]
    lines: list[str]
    failed: bool = False  # a check that the user asked for
    verbatim: str = ""  # a document to print in place of the lines


def printable(text: str) -> str:
    """Names come from model files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def shortened(name: str) -> str:
    """Exporters put what tells layers apart at the end of their long names."""
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """A title that starts with > aligns its column to the right."""
    cells = [[title.lstrip(">") for title in header], *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [
        f"{'>' if title[:1] == '>' else '<'}{width}" for title, width in zip(header, widths, strict=True)
    ]
    return ["  ".join(map(format, row, formats)).rstrip() for row in cells]


def amount(value: float | None, unit: str = "") -> str:
    """Three digits and a decimal prefix, such as 3.47 MB."""
    if value is None:
        return "?"
    rounded = float(f"{value:.3g}")
    power = min(int(math.log10(rounded)) // 3, 4) if rounded >= 1 else 0
    return f"{rounded / 1000**power:g} {' kMGT'[power].strip()}{unit}".strip()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(data: Any) -> str:
    """Strict JSON: NaN and infinity become null."""
    return json.dumps(_plain(data), indent=2)


def counted(items: Iterable[T], unit: str, quiet: bool) -> Iterable[T]:
    """With a progress bar, but for a board that has numpy alone."""
    if quiet or not importlib.util.find_spec("tqdm"):
        return items
    from tqdm import tqdm

    return tqdm(items, unit=unit, leave=False)


class _Progress(logging.Handler):
    """Kernels that are announced get a bar on a terminal, and one line elsewhere."""

    _bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if hasattr(record, "to_compile") and sys.stderr.isatty():
            from tqdm import tqdm

            self.show("")
            self._bar = tqdm(desc="compiling", total=record.to_compile, unit="kernel", leave=False)
        elif hasattr(record, "compiled") and self._bar is not None:
            self._bar.update(record.compiled)
        elif hasattr(record, "compiled") and not sys.stderr.isatty():
            pass
        elif record.levelno == logging.INFO and sys.stderr.isatty():
            self.show(text[: shutil.get_terminal_size().columns - 1])
        else:
            self.show(text + "\n")

    def show(self, text: str) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
        print("\r\033[K" * sys.stderr.isatty() + text, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def listening(name: str, handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def progress_shown(shown: bool) -> Iterator[None]:
    handler = _Progress(logging.INFO if shown else logging.ERROR)
    try:
        with listening("armnn_py", handler):
            yield
    finally:
        handler.show("")
