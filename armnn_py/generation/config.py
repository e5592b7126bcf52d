"""What the files beside a model say about generating with it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ParseError
from ..sources import Locate, from_hub

_FILES = ("genai_config.json", "generation_config.json", "config.json")  # the first to say a thing holds
_LENGTHS = ("context_length", "max_position_embeddings", "n_positions", "max_target_positions")
_SECTIONS = ("model", "text_config")


class Config(NamedTuple):
    stop: tuple[int, ...] = ()
    context_length: int | None = None


def read_config(source: str | None) -> Config:
    """`source` is the model's path or hub address. Repositories keep theirs in a folder named onnx."""
    if source is None:
        return Config()
    found: dict[str, Any] = {}
    locate = from_hub(source)[1] if source.startswith("hf://") else Path(source).parent.joinpath
    for folder in ("", "../") if Path(source).parent.name == "onnx" else ("",):
        for name in _FILES:
            entries = _entries(locate, folder + name)
            for section in (entries, *(entries.get(key) for key in _SECTIONS)):
                if isinstance(section, dict):
                    found = {key: value for key, value in section.items() if value is not None} | found
    ends = found.get("eos_token_id", [])
    stop = tuple(ends) if isinstance(ends, list) else (ends,)
    length = next((found[key] for key in _LENGTHS if key in found), None)
    if not all(type(token) is int for token in stop):
        raise ParseError(f"the config beside the model has eos_token_id {ends!r}, which is no list of ids")
    if length is not None and not (type(length) is int and length > 0):
        raise ParseError(f"the config beside the model gives {length!r} as the context's length")
    return Config(stop, length)


def _entries(locate: Locate, name: str) -> dict[str, Any]:
    try:
        path = locate(name)
        content = path.read_bytes()
    except (ParseError, FileNotFoundError):
        return {}
    except OSError as error:
        raise ParseError(f"{name} beside the model cannot be read: {error}") from None
    try:
        entries = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ParseError(f"{path} is not JSON: {error}") from None
    return entries if isinstance(entries, dict) else {}
