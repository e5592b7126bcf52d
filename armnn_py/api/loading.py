"""From a source to its package: out of the plan cache, or else from the compiler."""

from __future__ import annotations

import contextlib
import zlib
from typing import TYPE_CHECKING, Any

from ..core.backend_options import BackendOptions
from ..core.errors import BackendUnavailableError
from ..core.forking import importing
from ..core.options import Options
from ..core.sources import OWN, Files, InMemory, Source, Watched, files_of
from ..core.tuples import NamedTuple
from ..runtime.package import Package, StoredPlanner
from ..storing.digests import LARGE_BYTES, Fingerprint, Fingerprints, has_content
from ..storing.forms import FOR_FILES, form_of, is_storable, storable_backend
from ..storing.plan_cache import CacheEntry

if TYPE_CHECKING:
    from ..compiler.planner import Planner

_SMALLEST_CACHED = 1 << 16  # of bytes that are given as a model: smaller ones are mostly made on the spot
_MOST_WRITTEN_TWICE = 32 << 20  # bytes of weights


def the_compiler() -> Any:
    with importing():
        from .. import compiler
    return compiler


def revived(stored: StoredPlanner, options: BackendOptions) -> Planner:
    return the_compiler().Planner.revived(stored, options)


class Loaded(NamedTuple):
    package: Package
    locations: list[str]  # of the files that it was made from
    prints: dict[str, Fingerprint]  # theirs, if the cache has needed them


class Fingerprinted(InMemory):
    """One file's content, which is loaded several times and summed once."""

    def __init__(self, content: bytes, fingerprint: Fingerprint) -> None:
        super().__init__({OWN: content})
        self.fingerprint = fingerprint


def held(source: Source, options: Options, cache: bool) -> InMemory:
    """Reads a model's own file. The result is `Fingerprinted` if the cache serves it."""
    with (files := files_of(source)).open() as stream:
        plain = InMemory({OWN: (content := stream.read())})
    if not (cache and (backend := storable_backend(options))) or _is_small(files):
        return plain
    try:
        form_of(backend)  # `release` asks where the backends lie
    except ImportError:
        return plain
    if len(content) > LARGE_BYTES:
        guess = Fingerprints(files).of(OWN)
        if isinstance(files, InMemory) or guess[:2] == (len(content), zlib.crc32(content)):
            return Fingerprinted(content, guess)
    return Fingerprinted(content, Fingerprints(plain).of(OWN))


def _is_small(files: Files) -> bool:
    return type(files) is InMemory and sum(map(len, files.contents.values())) < _SMALLEST_CACHED


def package_from(files: Files, options: Options, cache: bool) -> Loaded:
    prints, entry = Fingerprints(files), None
    if isinstance(files, Fingerprinted):
        prints.known[OWN] = files.fingerprint
    if cache and storable_backend(options) and not _is_small(files):
        with contextlib.suppress(BackendUnavailableError, ImportError, OSError):  # it shows in the placement
            entry = CacheEntry(prints, options)
    if entry and (package := entry.read(revived)):
        return Loaded(package, list(prints.known), prints.known)
    if storable_backend(options) == FOR_FILES:
        form_of(FOR_FILES).expect_kernels()
    watched = Watched(files, prints.of) if entry else Watched(files)
    package, locations = the_compiler().compiled(watched, options), list(watched.stamps)
    # If a file has changed meanwhile, nothing tells which content was read.
    if not (entry and prints.are_right() and all(has_content(files, x, prints.of(x)) for x in locations)):
        return Loaded(package, locations, {})
    if is_storable(package):
        entry.adopt(package, [OWN, *locations[1:]])
    return Loaded(package, locations, prints.known)


def store_if_due(package: Package) -> None:
    """Once a model is loaded. Large weights wait for the first plan, which packs them anew."""
    network = package.network
    if network.unstored and all(x.is_fixed for x in network.outline.inputs.values()):
        # No run may need another plan for long.
        network.foresee([x.shape for x in network.outline.given.values()])
    if network.unstored or (
        network.planner.is_made and network.planner().graph.stored_bytes <= _MOST_WRITTEN_TWICE
    ):
        package.store()
