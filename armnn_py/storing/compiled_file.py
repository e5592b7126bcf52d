"""Compiled files, and the packages in pickles. docs/compiled-files.md describes the format."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from ..core.backend_options import BackendOptions
from ..core.errors import InvalidArgumentError, ParseError, require
from ..core.options import Options
from ..core.sizes.dims import ANY_SIZE, symbol_name
from ..core.tuples import NamedTuple
from ..runtime.arguments import Run
from ..runtime.package import Package, Shipped
from .container import BlobPlace, Blobs, DamageError, check_blob, read_index
from .digests import release
from .forms import FOR_FILES, form_of
from .packages import Revive, packed, unpacked


class Build(NamedTuple):
    """What one set of plans is for."""

    target: str
    architecture: str
    system: str
    threads: int


def write(
    stream: BinaryIO,
    builds: Mapping[Build, Package],
    ranges: Mapping[str, Sequence[int]],
    shrink: Callable[[Blobs, Mapping[str, Any]], None] | None = None,
) -> None:
    """The last package's planner goes along, unless the model has no size that could need it."""
    *_, last = builds.values()
    outline = last.network.outline
    is_fixed = not outline.script and outline.shapes_of_only_plan is not None
    planner = None if is_fixed else last.network.planner.stored()
    blobs, index = packed(
        [(build._asdict(), package) for build, package in builds.items()], planner, 0 if shrink else 1
    )
    if shrink:  # it compresses the builds' records together
        shrink(blobs, index)
    blobs.write(stream, index | {"ranges": ranges, "fast_math": last.options.backend_options.fast_math})


@contextlib.contextmanager
def _reading(source: str | bytes) -> Iterator[BinaryIO]:
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream:
            yield stream
    except DamageError as error:
        raise ParseError(f"the compiled file is damaged: {error}") from None
    except OSError as error:
        raise ParseError(f"the compiled file cannot be read: {error}") from None


def read(source: str | bytes, threads: int | None, revive: Revive) -> Package:
    """Takes the build that suits this machine. All of the file is checked, so that damage shows on any."""
    with _reading(source) as stream:
        index = read_index(stream)
        options = Options((FOR_FILES,), BackendOptions(threads=threads, fast_math=index["fast_math"]))
        builds = _builds(index)
        build = form_of(FOR_FILES).choose(builds, options.backend_options)
        refusal = _why_no_planning(index.get("planner"))
        entry = index["builds"][builds.index(build)]
        package, numbers = unpacked(stream, index, entry, options, refusal or revive)
        _check_all_but(numbers, stream, index)
    steps = [stage for step in package.derived.values() for stage in step.plans]
    for plan in itertools.chain(*steps, *(stage.all for stage in package.network.stages)):
        plan.is_kept = True
    package.shipped = Shipped(build, index["ranges"], refusal)
    return package


def contents(path: str) -> tuple[list[Build], Package]:
    """The builds, and the first one's package, which is to be looked at: this machine may not run it."""
    with _reading(path) as stream:
        index = read_index(stream)
        options = Options((FOR_FILES,), BackendOptions(fast_math=index["fast_math"]))
        package, numbers = unpacked(stream, index, index["builds"][0], options, "it is not open for runs")
        _check_all_but(numbers, stream, index)
    builds = _builds(index)
    package.shipped = Shipped(builds[0], index["ranges"], None)
    return builds, package


def _builds(index: Mapping[str, Any]) -> list[Build]:
    return [Build(*map(entry.get, Build._fields)) for entry in index["builds"]]


def _check_all_but(numbers: set[int], stream: BinaryIO, index: Mapping[str, Any]) -> None:
    for number, extent in enumerate(index["blobs"]):
        if number not in numbers and type(extent) is BlobPlace:
            check_blob(stream, extent)


def _why_no_planning(planner: Mapping[str, Any] | None) -> str | None:
    if not form_of(FOR_FILES).can_compile():
        return "no compiler is installed"
    if not planner or planner["release"] != release(remember=False):  # nothing is written
        return "only the releases of this package and of numpy that wrote it can make more"
    return None


def to_bytes(package: Package) -> bytes:
    """For a pickle. The package must be storable."""
    stream = io.BytesIO()
    if package.shipped:
        write(stream, {package.shipped.build: package}, package.shipped.ranges)
    else:
        blobs, index = packed([({"host": _host(package.options)}, package)], package.network.planner.stored())
        blobs.write(stream, index)
    return stream.getvalue()


def from_bytes(content: bytes, options: Options, revive: Revive) -> Package:
    """Plans that were made for other hardware, or for another number of threads, are left out."""
    with _reading(content) as stream:
        if "ranges" in (index := read_index(stream)):
            return read(content, options.backend_options.threads, revive)
        (build,) = index["builds"]
        package, _ = unpacked(stream, index, build, options, revive)
    if build["host"] != _host(options):
        package.derived.clear()
        for plans in package.network.stages:
            plans.all, plans.general = [], ()
    return package


def _host(options: Options) -> str:
    return repr(form_of(options.backends[0]).host(options.backend_options))


def require_within(shipped: Shipped, ranges: Mapping[str, range]) -> None:
    for name, sizes in ranges.items():
        first, last, step = shipped.ranges.get(name, (0, -1, 1))
        inside = all(size in range(first, last + 1, step) for size in (*sizes[:2], sizes[-1]))
        require(inside, f"the file was not compiled for all these sizes of {name}, and {shipped.refusal}")


def within_ranges(package: Package, run: Run) -> Run:
    """Plans reach beyond the stated ranges, but not so that anyone could rely on it."""
    if not (package.shipped and (refusal := package.shipped.refusal)):
        return run
    outline = package.network.outline
    axes = [
        (slot, name, axis, package.shipped.ranges.get(symbol))
        for slot, (name, info) in enumerate(outline.inputs.items())
        for axis, symbol in enumerate(map(symbol_name, info.shape))
        if symbol and not symbol.startswith(ANY_SIZE)
    ]

    def checked(arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        for slot, name, axis, stated in axes:
            for size in arrays[slot].shape[axis : axis + 1]:
                if not (stated and size in range(stated[0], stated[1] + 1, stated[2])):
                    # A wrong shape is the better explanation.
                    outline.check(tuple(x.shape for x in arrays))
                    sizes = "{}..{}/{}".format(*stated).removesuffix("/1") if stated else "generators only"
                    raise InvalidArgumentError(
                        f"axis {axis} of input {name!r} has size {size}; "
                        f"the file was compiled for {sizes}, and {refusal}"
                    )
        return run(arrays, buffers)

    return checked
