"""Where a model's bytes come from, and what a file is if it is not a model."""

from __future__ import annotations

import abc
import contextlib
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from .errors import InvalidArgumentError, ParseError, require
from .forking import importing

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Locate: TypeAlias = Callable[[str], BinaryIO]  # opens a file that a model names by a relative path

OWN = ""  # the location of the model's own file
HEAD_BYTES = 512
_SUFFIXES = (".onnx", ".tflite", ".armnn")  # of the models in a folder
_BUNDLE = re.compile(r"(?i)\.task(?=[/\\]|$)")  # the path may go on to a model in it
_DEEPEST = 3  # levels of a folder, so that a large tree is not walked
COMPILED_MAGIC = b"\x89armnn-py code\r\n"

# Patterns for a file's first bytes.
_NOT_MODELS = {
    rb"\Z": "an empty file",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the model itself with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "an HTML page: download the raw file",
    rb"\0{0,8}PK(\x03\x04|\x05\x06)": "a zip archive, as PyTorch's and Keras's files are: "
    "unpack or convert it, or name it .task if it is MediaPipe's bundle",
    rb"\x1f\x8b": "a gzip archive: unpack it first",
    rb"BZh[1-9]": "a bzip2 archive: unpack it first",
    rb"\xfd7zXZ\0": "an xz archive: unpack it first",
    rb"\x28\xb5\x2f\xfd": "a zstd archive: unpack it first",
    rb"7z\xbc\xaf": "a 7z archive: unpack it first",
    rb"Rar!\x1a": "a RAR archive: unpack it first",
    rb".{257}ustar(\0|  \0)": "a tar archive: unpack it first",
    rb"\x89HDF": "an HDF5 (Keras) file: convert it to TFLite or ONNX",
    COMPILED_MAGIC: "a compiled file, which is a program and can do whatever you can. If you trust it, use "
    "`armnn_py.load_compiled`, or `--trust-compiled` with `run`, `bench`, `profile`, `inspect` or `exec`",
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


class Files(abc.ABC):
    """A model's own file and those beside it. It holds none open, and pickles."""

    folder_name = ""

    @abc.abstractmethod
    def open(self, location: str = OWN) -> BinaryIO:
        """Raises FileNotFoundError for a file that is known to be absent, and else ParseError or OSError."""

    def read_beside(self, location: str) -> bytes:
        """Reads a file that this package names itself, and which may therefore lie anywhere."""
        with self.open(location) as stream:
            return stream.read()


def files_of(source: Source | Files) -> Files:
    if isinstance(source, Files):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return _unbundled(bytes(source), "", "the bundle")
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"a model is a path, bytes or a Network, not a {type(source).__name__}")
    is_on_hub, path = isinstance(source, str) and source.startswith("hf://"), os.fsdecode(source)
    kind = OnHub if is_on_hub else InFolder
    for match in _BUNDLE.finditer(path):
        if is_on_hub or os.path.isfile(path[: match.end()]):
            bundle, wanted = path[: match.end()], path[match.end() + 1 :].replace(os.sep, "/").strip("/")
            with kind(bundle).open() as stream:
                return _unbundled(stream.read(), wanted, bundle)
    return kind(path)


def _unbundled(content: bytes, wanted: str, place: str) -> Files:
    """MediaPipe's bundles are zip archives, after a few zeros that align them."""
    if wanted or re.match(rb"\0{0,8}PK\x03\x04", content):
        with importing():
            from .archives import bundled_model  # `zipfile` would add to every start

        content = bundled_model(content, wanted, place)
    return InMemory({OWN: content})


def _only_model(names: Iterable[str], place: str) -> str:
    """`names` are a folder's files, with their paths in it."""
    models = sorted(name for name in names if name.lower().endswith(_SUFFIXES) and "/." not in f"/{name}")
    if not models:
        raise ParseError(f"{place} has no {', '.join(_SUFFIXES)} file")
    choices = "".join(f"\n  {place.rstrip('/')}/{name}" for name in models)
    require(len(models) == 1, f"{place} has {len(models)} models. Name one of them:{choices}")
    return models[0]


class InMemory(Files):
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self.contents = contents  # by location

    def open(self, location: str = OWN) -> BinaryIO:
        if location not in self.contents:
            raise FileNotFoundError(
                f"it is in the file {location!r}, so the model must be loaded by its path"
            )
        return io.BytesIO(self.contents[location])


class InFolder(Files):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(os.fsdecode(path)).absolute()
        if os.path.isdir(self._path):
            found = (
                x for depth in range(_DEEPEST) for x in self._path.glob("*/" * depth + "*") if x.is_file()
            )
            self._path /= _only_model(
                (x.relative_to(self._path).as_posix() for x in found), os.fsdecode(path)
            )
        self.folder_name = self._path.parent.name
        self._piped: bytes | None = None  # a pipe can be read only once

    def open(self, location: str = OWN) -> BinaryIO:
        if location != OWN:
            if not (path := self._inside(location)).is_file():
                raise FileNotFoundError(f"its external data {location!r} is not a file beside the model")
            return path.open("rb")
        try:
            if self._piped is None:
                if (stream := self._path.open("rb")).seekable():
                    return stream
                with stream:
                    self._piped = stream.read()
            return io.BytesIO(self._piped)
        except (OSError, ValueError) as error:
            raise ParseError(f"the model cannot be read: {error}") from None

    def read_beside(self, location: str) -> bytes:
        return (self._path.parent / location).read_bytes()

    def _inside(self, location: str) -> Path:
        folder, path = (Path(os.path.realpath(self._path.parent / part)) for part in ("", location))
        # A Hugging Face cache keeps <cache>/<repo>/snapshots/<commit>/<file> as a link into <repo>/blobs,
        # whose entry may be another, into a folder of <cache>/blobs.
        repos = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
        in_cache = any(
            path.parent == repo / "blobs" or repo.parent / "blobs" in path.parents[:2] for repo in repos
        )
        if not (path.is_relative_to(folder) or in_cache):
            raise ParseError(f"the external data {location!r} is a link to outside the model's folder")
        return path


class OnHub(Files):
    """All files come from the commit that the model's own came from."""

    def __init__(self, address: str) -> None:
        try:
            with importing():
                from huggingface_hub import hf_hub_download, parse_hf_uri  # noqa: F401
        except ImportError:
            raise ParseError(
                "hf:// needs huggingface_hub 1.14 or newer: pip install 'armnn-py[hub]'"
            ) from None
        problem = f"{address!r} must be hf://owner/repo/file or hf://owner/repo[@revision][/folder]"
        try:
            uri = parse_hf_uri(address)
        except ValueError as error:
            raise InvalidArgumentError(f"{problem}: {error}") from None
        require(uri.type != "bucket", problem)
        self._repo, self._type, self._revision, self._name = uri.id, uri.type, uri.revision, uri.path_in_repo
        if not self._name.lower().endswith((*_SUFFIXES, ".safetensors")):
            self._name = self._chosen(address)
        self.folder_name = posixpath.basename(posixpath.dirname(self._name))
        self._paths: dict[str, Path] = {}
        try:
            commit = self._downloaded(self._name).parents[self._name.count("/")]
        except FileNotFoundError as error:
            raise ParseError(str(error)) from error
        if commit.parent.name == "snapshots":
            self._revision = commit.name

    def open(self, location: str = OWN) -> BinaryIO:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(self._name), location))
        return self._downloaded(self._name if location == OWN else beside).open("rb")

    def _chosen(self, address: str) -> str:
        """The file that is named, or the one model in the folder that is."""
        from huggingface_hub import repo_info, snapshot_download

        which: dict[str, Any] = {"repo_type": self._type, "revision": self._revision}
        try:
            info: Any = repo_info(self._repo, **which)
            names = [x.rfilename for x in info.siblings or ()]
        except Exception as error:  # without a network, what was fetched before still loads
            try:
                root = Path(snapshot_download(self._repo, local_files_only=True, **which))
            except Exception:
                if self._name:
                    return self._name
                raise ParseError(f"the files of {self._repo} cannot be listed: {error}") from error
            names = [x.relative_to(root).as_posix() for x in root.rglob("*") if x.is_file()]
        folder = posixpath.join(self._name, "")
        inside = [name.removeprefix(folder) for name in names if name.startswith(folder)]
        return folder + _only_model(inside, address) if inside or not self._name else self._name

    def _downloaded(self, name: str) -> Path:
        from huggingface_hub import errors, hf_hub_download

        if name not in self._paths or not self._paths[name].exists():
            try:
                path = hf_hub_download(self._repo, name, repo_type=self._type, revision=self._revision)
            except Exception as error:  # the hub's errors and those of its HTTP client have no common base
                # A mirror's 404 lacks the header by which the client tells a missing file.
                answer = getattr(error, "response", getattr(error.__cause__, "response", None))
                gone = isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError)
                kind = (
                    FileNotFoundError if getattr(answer, "status_code", 0) == 404 and not gone else ParseError
                )
                raise kind(f"{name!r} cannot be fetched from {self._repo}: {error}") from error
            self._paths[name] = Path(path)
        return self._paths[name]


def stamp_of(stream: BinaryIO) -> tuple[int, ...] | None:
    """What nearly always changes when a file does. Bytes in memory have none."""
    with contextlib.suppress(OSError):
        status = os.fstat(stream.fileno())
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


class Watched(Files):
    """Notes which files a parser opens, and refuses one that changes between two of its tensors."""

    def __init__(self, files: Files, on_first_open: Callable[[str], object] = lambda location: None) -> None:
        self.files, self._on_first_open = files, on_first_open
        self.stamps: dict[str, tuple[int, ...] | None] = {}

    @property
    def bytes_read(self) -> int:
        """The size of the files that have been opened."""
        with contextlib.ExitStack() as streams:
            return sum(streams.enter_context(self.files.open(x)).seek(0, os.SEEK_END) for x in self.stamps)

    def open(self, location: str = OWN) -> BinaryIO:
        if location not in self.stamps:
            self._on_first_open(location)
        stream = self.files.open(location)
        if self.stamps.setdefault(location, stamp := stamp_of(stream)) != stamp:
            stream.close()
            raise ParseError(f"the external data {location!r} has changed while it was read")
        return stream
