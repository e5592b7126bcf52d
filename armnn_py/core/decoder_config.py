"""What the files beside a model say about generating with it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .errors import ParseError
from .sources import Files
from .tensor_info import TensorInfo
from .tuples import NamedTuple

CONFIG_FILES = (
    "genai_config.json",
    "generation_config.json",
    "config.json",
)  # the first to say a thing holds
_LENGTHS = ("context_length", "max_position_embeddings", "n_positions", "max_target_positions")
_HEAD_SIZES = ("head_size", "head_dim")


class DecoderConfig(NamedTuple):
    stop: tuple[int, ...] = ()
    context_length: int | None = None
    head_size: int | None = None
    problem: str = ""  # why the files could not be read. Only a generator minds.
    max_new_tokens: int | None = None
    names: tuple[
        tuple[str, str], ...
    ] = ()  # GenAI's roles of inputs and outputs, each with its name or pattern


def read_config(files: Files, inputs: Mapping[str, TensorInfo]) -> DecoderConfig:
    """Only a model with a past has one."""
    like_a_cache = sum(x.rank == 4 and not x.is_fixed for x in inputs.values()) >= 2
    if not (like_a_cache or any(name.startswith("past") for name in inputs)):
        return DecoderConfig()
    found: dict[str, Any] = {}
    try:
        for folder in _folders(files):
            for name in CONFIG_FILES:
                entries = _entries(folder + name, _content(files, folder + name))
                model = _section(entries, "model")
                for section in (entries, model, _section(model, "decoder"), _section(entries, "text_config")):
                    found = {key: value for key, value in section.items() if value is not None} | found
        ends = found.get("eos_token_id", [])
        stop = tuple(ends) if isinstance(ends, list) else (ends,)
        if not all(type(token) is int for token in stop):
            raise ParseError(
                f"the config beside the model has eos_token_id {ends!r}, which is no list of ids"
            )
        length = _count(found, _LENGTHS, "the context's length")
        head_size = _count(found, _HEAD_SIZES, "a head's size")
        roles = _section(found, "inputs") | _section(found, "outputs")
        names = tuple((role, name) for role, name in roles.items() if isinstance(name, str))
        most = _count(found, ["max_new_tokens"], "max_new_tokens")
        return DecoderConfig(stop, length, head_size, max_new_tokens=most, names=names)
    except ParseError as error:
        return DecoderConfig(problem=str(error))


def _count(found: dict[str, Any], keys: Iterable[str], meaning: str) -> int | None:
    count = next((found[key] for key in keys if key in found), None)
    if count is not None and not (type(count) is int and count > 0):
        raise ParseError(f"the config beside the model gives {count!r} as {meaning}")
    return count


def _section(entries: dict[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := entries.get(key), dict) else {}


def _folders(files: Files) -> tuple[str, ...]:
    """Repositories keep their models in a folder named onnx, and the other files above it."""
    return ("", "../") if files.folder_name == "onnx" else ("",)


def _content(files: Files, name: str) -> bytes | None:
    try:
        return files.read_beside(name)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ParseError(f"{name} beside the model cannot be read: {error}") from None


def beside(files: Files, name: str) -> bytes | None:
    """The nearest file of that name."""
    return next((x for folder in _folders(files) if (x := _content(files, folder + name)) is not None), None)


def json_beside(files: Files, name: str) -> dict[str, Any]:
    return _entries(name, beside(files, name))


def _entries(name: str, content: bytes | None) -> dict[str, Any]:
    try:
        entries = {} if content is None else json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ParseError(f"{name} is not JSON: {error}") from None
    return entries if isinstance(entries, dict) else {}
