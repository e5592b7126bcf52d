"""Packages into a container and out of it: the same for the plan cache, compiled files and pickles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np

from ..core.backend_options import BackendOptions
from ..core.errors import InvalidArgumentError
from ..core.options import Options
from ..runtime.package import LazyPlanner, Package, StoredPlanner
from . import records
from .container import Blobs, read_blobs
from .digests import release

if TYPE_CHECKING:
    from ..compiler.planner import Planner

Revive: TypeAlias = Callable[[StoredPlanner, BackendOptions], "Planner"]  # the compiler's


def packed(
    builds: Sequence[tuple[Mapping[str, Any], Package]], planner: StoredPlanner | None, level: int = 1
) -> tuple[Blobs, dict[str, Any]]:
    """Takes packages of one model, each with the fields that say what it is for. Gives the index too.

    `level` is zlib's, for their records.
    """
    blobs, index = Blobs(), dict[str, Any](builds=[])
    for fields, package in builds:
        used: set[int] = set()

        def add(content: np.ndarray | bytes, used: set[int] = used) -> int:
            used.add(number := blobs.add(content))
            return number

        index["builds"].append(
            {**fields, "model": add(records.encoded(package, add, level)), "blobs": sorted(used)}
        )
    if planner:
        arrays = list(map(blobs.add, planner.arrays))
        index["planner"] = {"release": release(), "blob": blobs.add(planner.content), "arrays": arrays}
    return blobs, index


def unpacked(
    stream: BinaryIO,
    index: Mapping[str, Any],
    build: Mapping[str, Any],
    options: Options,
    revive: Revive | str,
) -> tuple[Package, set[int]]:
    """Also gives the numbers of the blobs that it has read. A text as `revive` says why none can plan."""
    own = () if isinstance(revive, str) else (index["planner"]["blob"], *index["planner"]["arrays"])
    numbers = sorted({*build["blobs"], *own})
    blobs = read_blobs(stream, index["blobs"], numbers)
    if isinstance(revive, str):
        planner = LazyPlanner(functools.partial(_refuse, revive))
    else:
        stored = StoredPlanner(blobs[own[0]], [blobs[number] for number in own[1:]])
        planner = LazyPlanner(functools.partial(revive, stored, options.backend_options), stored)
    return records.decoded(blobs[build["model"]], blobs.__getitem__, planner, options), set(numbers)


def _refuse(reason: str) -> Planner:
    raise InvalidArgumentError(f"the compiled file has no plan for these sizes, and {reason}")
