"""Where a model's bytes come from, and what a file is if it is not a model."""

from __future__ import annotations

import contextlib
import io
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from .errors import InvalidArgumentError, ParseError, require

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Locate: TypeAlias = Callable[[str], Path]  # from a relative path that a model names to that file

InputShapes: TypeAlias = Mapping[str, Sequence[int | None]]

HEAD_BYTES = 512
COMPILED_MAGIC = b"\x89armnn-py code\r\n"


class Reading(NamedTuple):
    """Other ways to read an ONNX model's inputs."""

    fed: frozenset[str] = frozenset()  # inputs whose initializers are left out
    untied: bool = False  # dimensions of one name may differ


# Patterns for a file's first bytes.
_NOT_MODELS = {
    rb"\Z": "an empty file",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the model itself with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "an HTML page: download the raw file",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive, as PyTorch, Keras and .task files are: unpack or convert it",
    rb"\x1f\x8b": "a gzip archive: unpack it first",
    rb"BZh[1-9]": "a bzip2 archive: unpack it first",
    rb"\xfd7zXZ\0": "an xz archive: unpack it first",
    rb"\x28\xb5\x2f\xfd": "a zstd archive: unpack it first",
    rb"7z\xbc\xaf": "a 7z archive: unpack it first",
    rb"Rar!\x1a": "a RAR archive: unpack it first",
    rb".{257}ustar(\0|  \0)": "a tar archive: unpack it first",
    rb"\x89HDF": "an HDF5 (Keras) file: convert it to TFLite or ONNX",
    COMPILED_MAGIC: "a compiled file, which is a program: if you trust it, use `armnn_py.load_compiled`",
    rb"GGUF": "a GGUF file: convert it to ONNX",
    rb"\x80[\x02-\x05]": "a Python pickle: export the model to ONNX",
    rb"....ORTM": "in ONNX Runtime's own .ort format: use the .onnx file",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"\s*\{\s*\"": "JSON text",
}


def refuse_other_formats(head: bytes) -> None:
    for pattern, description in _NOT_MODELS.items():
        if re.match(pattern, head, re.DOTALL):
            raise ParseError(f"this is not a model but {description}")


def is_compiled_file(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        with contextlib.suppress(OSError, ValueError), open(source, "rb") as file:
            source = file.read(len(COMPILED_MAGIC))
    return isinstance(source, bytes) and source.startswith(COMPILED_MAGIC)


def address_of(source: Source) -> str | None:
    """What finds the file again from any working folder. Bytes have none."""
    if not isinstance(source, str | os.PathLike):
        return None
    return (
        source
        if isinstance(source, str) and source.startswith("hf://")
        else os.path.abspath(os.fsdecode(source))
    )


def open_source(source: Source) -> tuple[BinaryIO, Locate | None]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(bytes(source)), None
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"a model is a path, bytes or a Network, not a {type(source).__name__}")
    if isinstance(source, str) and source.startswith("hf://"):
        path, locate = from_hub(source)
    else:
        path = Path(os.fsdecode(source))
        locate = _beside(path)
    try:
        stream = path.open("rb")
        if stream.seekable():
            return stream, locate
        with stream:
            return io.BytesIO(stream.read()), locate
    except (OSError, ValueError) as error:
        raise ParseError(f"the model cannot be read: {error}") from None


def _beside(model: Path) -> Locate:
    def locate(location: str) -> Path:
        folder, path = (Path(os.path.realpath(p)) for p in (model.parent, model.parent / location))
        # A Hugging Face cache keeps <cache>/<repo>/snapshots/<commit>/<file> as a link into <repo>/blobs,
        # whose entry may be another, into a folder of <cache>/blobs.
        repos = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
        in_cache = any(
            path.parent == repo / "blobs" or repo.parent / "blobs" in path.parents[:2] for repo in repos
        )
        if not (path.is_relative_to(folder) or in_cache):
            raise ParseError(f"the external data {location!r} is a link to outside the model's folder")
        return path

    return locate


def from_hub(address: str) -> tuple[Path, Locate]:
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri
    except ImportError:
        raise ParseError("hf:// needs huggingface_hub 1.14 or newer: pip install 'armnn-py[hub]'") from None
    problem = f"{address!r} must be hf://owner/repo/file or hf://owner/repo@revision/file"
    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise InvalidArgumentError(f"{problem}: {error}") from None
    require(uri.path_in_repo and uri.type != "bucket", problem)
    repo, name = uri.id, uri.path_in_repo

    def download(file: str) -> Path:
        try:
            return Path(hf_hub_download(repo, file, repo_type=uri.type, revision=uri.revision))
        except Exception as error:  # the hub's errors and those of its HTTP client have no common base
            raise ParseError(f"{file!r} cannot be fetched from {repo}: {error}") from error

    folder = posixpath.dirname(name)
    return download(name), lambda location: download(posixpath.normpath(posixpath.join(folder, location)))
