"""What exporters say about a model in its metadata's free entries: labels, scaling and a sample rate."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.description import EVERY_OUTPUT, Audio, Description, Normalization
from ..core.text_files import document

MOST_LABEL_BYTES = 4 << 20
_MOST_CLASSES = 1 << 20
_LABEL_KEYS = ("names", "id2label", "labels", "classes", "class_names", "class_labels")
_RATE_KEYS = ("sample_rate", "sampling_rate")


def with_entries_read(description: Description, inputs: Sequence[str], ranks: Sequence[int]) -> Description:
    """Adds what `description.metadata` says, where nothing else has said it. `ranks` are the outputs'."""
    entries, first = description.metadata, inputs[:1]
    # Ultralytics' models take pixels from 0 to 1, but for YOLOv5's classifiers, which name no task.
    if entries.keys() >= {"names", "stride"} and ("task" in entries or 3 in ranks):
        scaled = dict.fromkeys(first, Normalization((0.0,), (255.0,)))
        description = description._replace(normalizations={**scaled, **description.normalizations})
    for key in filter(entries.__contains__, _RATE_KEYS):
        if entries[key].isdecimal() and len(entries[key]) < 10 and not description.sounds:
            description = description._replace(sounds=dict.fromkeys(first, Audio(int(entries[key]), 0)))
    for key in filter(entries.__contains__, _LABEL_KEYS):
        try:
            if not description.labels and (names := _labels(entries[key])):
                description = description._replace(labels={EVERY_OUTPUT: names})
        except ValueError as error:
            return description._replace(damage=f"its entry {key!r} holds no labels: {error}")
    return description


def _labels(text: str) -> tuple[str, ...]:
    """Takes JSON or a Python literal, lines, or names between commas. A lone word may mean anything."""
    if len(text) > MOST_LABEL_BYTES:
        raise ValueError(f"it has over {MOST_LABEL_BYTES} characters")
    if not (text := text.strip()).startswith(("{", "[")):
        names = tuple(name.strip() for name in text.split("\n" if "\n" in text else ","))
        return names if len(names) > 1 else ()
    try:
        content = document(text)
    except ValueError:
        raise ValueError("it is neither JSON nor a Python literal, and may be cut short") from None
    if isinstance(content, dict) and all(str(number).isdecimal() for number in content):
        numbered = {int(number): name for number, name in content.items()}
        if (last := max(numbered, default=-1)) >= _MOST_CLASSES:
            raise ValueError(f"it names a class {last}")
        content = [numbered.get(number, "") for number in range(last + 1)]
    if not (isinstance(content, list) and all(isinstance(name, str | int) for name in content)):
        raise ValueError("it is neither a list of names nor a mapping from numbers to names")
    return tuple(map(str, content))
