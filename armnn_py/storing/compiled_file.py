"""Compiled files. docs/compiled-files.md describes the format."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..backend.options import BackendOptions
from ..dims import symbol_name
from ..errors import InvalidArgumentError, ParseError
from ..input_shapes import fixed_dimensions
from ..runtime.arguments import Run
from ..runtime.compiled import CompiledModel
from ..sources import COMPILED_MAGIC
from . import records
from .blobs import DamageError, Extent, bytes_of, check_blob, read_blob, read_blobs, write_blob

VERSION = 1
_HEAD = struct.Struct("<16sIQQI")  # the magic, the version, and the index's extent


class Build(NamedTuple):
    """What one set of plans is for."""

    target: str
    architecture: str
    system: str
    threads: int


class Terms(NamedTuple):
    """What holds for all of a file's builds."""

    ranges: Mapping[str, Sequence[int]]  # of each free dimension: the first, the last and the step
    fast_math: bool


class Writer:
    """Equal blobs, such as the weights of builds that pack them alike, are written once."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._extents, self._builds = stream, list[Extent](), list[Any]()
        self._written: dict[tuple[int, int], list[tuple[np.ndarray, int]]] = {}
        stream.write(bytes(_HEAD.size))

    def _add(self, content: np.ndarray | bytes) -> int:
        data = bytes_of(content)
        alike = self._written.setdefault((data.size, zlib.crc32(data.data)), [])
        if (number := next((k for other, k in alike if np.array_equal(other, data)), None)) is None:
            alike.append((data, number := len(self._extents)))
            self._extents.append(write_blob(self._stream, data))
        return number

    def add_build(self, build: Build, model: CompiledModel) -> None:
        used: set[int] = set()

        def add(content: np.ndarray | bytes) -> int:
            used.add(number := self._add(content))
            return number

        number = add(records.encoded(model, add))
        self._builds.append(build._asdict() | {"model": number, "blobs": sorted(used)})

    def finish(self, terms: Terms, planner: Any = None) -> None:
        index: dict[str, Any] = terms._asdict() | {"builds": self._builds, "blobs": self._extents}
        if planner:
            from .planners import pickled

            index["planner"] = {"release": _release(), "blob": self._add(pickled(planner, self._add))}
        extent = write_blob(self._stream, json.dumps(index).encode())
        self._stream.seek(0)
        self._stream.write(_HEAD.pack(COMPILED_MAGIC, VERSION, *extent))


class Opened(NamedTuple):
    model: CompiledModel
    build: Build
    terms: Terms
    planning: Any  # gives why no further plan can be made, or else None


def _release() -> str:
    from .digests import release

    return f"{release()} numpy {np.__version__}"


@contextlib.contextmanager
def _reading(source: str | bytes) -> Iterator[BinaryIO]:
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream:
            yield stream
    except DamageError as error:
        raise ParseError(f"the compiled file is damaged: {error}") from None
    except OSError as error:
        raise ParseError(f"the compiled file cannot be read: {error}") from None


def _read_index(stream: BinaryIO) -> dict[str, Any]:
    head = stream.read(_HEAD.size)
    if not head.startswith(COMPILED_MAGIC):
        raise ParseError(
            "this is no compiled file: `armnn-py compile --output` makes one, and `load` reads models"
        )
    if len(head) < _HEAD.size:
        raise DamageError("it is cut short")
    _, version, *place = _HEAD.unpack(head)
    if version != VERSION:
        raise ParseError(f"the compiled file has version {version}, and this release reads {VERSION}")
    extent = Extent(*place)
    if extent.offset + extent.size != stream.seek(0, os.SEEK_END):
        raise DamageError("it does not have the length that it states")
    return json.loads(read_blob(stream, extent).tobytes())


def read(source: str | bytes, options: BackendOptions) -> Opened:
    """The build that suits this machine. All of the file is checked, so that damage shows on any."""
    with _reading(source) as stream:
        index = _read_index(stream)
        builds = [Build(*map(entry.get, Build._fields)) for entry in index["builds"]]
        build, threads = records.backend_side().choose(builds, options.thread_count)
        extents, blobs = [Extent(*extent) for extent in index["blobs"]], dict[int, np.ndarray]()
        terms = Terms(index["ranges"], index["fast_math"])
        planning = functools.cache(functools.partial(_why_no_planning, index.get("planner")))

        def planner() -> Any:
            if reason := planning():
                raise InvalidArgumentError(f"the compiled file has no plan for these sizes, and {reason}")
            from .planners import unpickled

            with _reading(source) as again:
                get = functools.partial(_blob, again, extents, blobs)
                chosen = BackendOptions(threads=options.threads, fast_math=terms.fast_math)
                return unpickled(get(index["planner"]["blob"]), get, chosen)

        entry = index["builds"][builds.index(build)]
        blobs.update(
            zip(entry["blobs"], read_blobs([(stream, extents[k]) for k in entry["blobs"]]), strict=True)
        )
        model = records.decoded(blobs[entry["model"]], blobs.__getitem__, planner, threads)
        for number, extent in enumerate(extents):
            if number not in blobs:
                check_blob(stream, extent)
    return Opened(model, build, terms, planning)


def within_ranges(opened: Opened, run: Run) -> Run:
    """Plans reach beyond the stated ranges, but not so that anyone could rely on it."""
    outline, ranges, planning = opened.model.network.outline, opened.terms.ranges, opened.planning
    declared = {name: info.shape for name, info in outline.given.items()}
    axes = [
        (slot, name, axis, ranges.get(symbol))
        for slot, (name, shape) in enumerate(declared.items())
        for axis, symbol in enumerate(map(symbol_name, shape))
        if symbol
    ]

    def checked(arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        try:
            for slot, name, axis, stated in axes:
                for size in arrays[slot].shape[axis : axis + 1]:
                    if not (stated and size in range(stated[0], stated[1] + 1, stated[2])) and planning():
                        sizes = (
                            "{}..{}/{}".format(*stated).removesuffix("/1") if stated else "generators only"
                        )
                        raise InvalidArgumentError(
                            f"axis {axis} of input {name!r} has size {size}; "
                            f"the file was compiled for {sizes}, and {planning()}"
                        )
            return run(arrays, buffers)
        except InvalidArgumentError:  # a wrong shape is the better explanation
            fixed_dimensions(declared, {name: x.shape for name, x in zip(declared, arrays, strict=True)})
            raise

    return checked


def _blob(stream: BinaryIO, extents: list[Extent], known: dict[int, np.ndarray], number: int) -> np.ndarray:
    if number not in known:
        known[number] = read_blob(stream, extents[number])
    return known[number]


def _why_no_planning(planner: Mapping[str, Any] | None) -> str | None:
    if not records.backend_side().can_compile():
        return "no compiler is installed"
    if not planner or planner["release"] != _release():
        return "only the releases of this package and of numpy that wrote it can make more"
    return None
