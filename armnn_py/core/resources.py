"""What a model may ask of the machine, and what happens when the machine has less."""

from __future__ import annotations

import contextlib
import gc
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .errors import InvalidArgumentError, UnsupportedError, require

T = TypeVar("T")
# Beyond these, numpy's axes, Python's stack or 64-bit offsets run out.
_HIGHEST = {"rank": 16, "nesting": 64}
_HIGHEST_OTHERWISE = 1 << 46
MOST_ELEMENTS = 2**31 - 1  # kernels may index a tensor with 32 bits
_watchers: dict[weakref.ref[Any], Callable[[Any], None]] = {}


@dataclass(slots=True)
class Limits:
    """Bounds for the whole process; assign to one to change it. docs/limits.md explains each."""

    tensor_bytes: int = 8 << 30
    arena_bytes: int = 32 << 30
    rank: int = 8
    layers: int = 200_000
    nesting: int = 32
    inlined_operators: int = 50_000
    loop_steps: int = 1_000_000
    folded_bytes: int = 256 << 20
    cache_bytes: int = 1 << 30
    idle_bytes: int = 32 << 20

    def __setattr__(self, name: str, value: int) -> None:
        names = list(self.__dataclass_fields__)
        require(name in names, f"there is no limit {name!r}; there are: {', '.join(names)}")
        highest = _HIGHEST.get(name, _HIGHEST_OTHERWISE)
        valid = type(value) is int and 0 <= value <= highest
        require(valid, f"limits.{name} must be an int from 0 to {highest}, not {value!r}")
        object.__setattr__(self, name, value)
        for reference, function in _watchers.copy().items():
            if watcher := reference():
                function(watcher)


limits = Limits()


def watch_limits(watcher: T, function: Callable[[T], None]) -> None:
    """It is called after each change, for as long as the watcher lives. So no run needs to look."""
    _watchers[weakref.ref(watcher, _watchers.pop)] = function  # a `WeakMethod` may raise as Python exits


def over_limit(name: str, finding: str) -> UnsupportedError:
    return UnsupportedError(f"{finding}: the limit is {getattr(limits, name)} (armnn_py.limits.{name})")


def out_of_memory(error: MemoryError) -> InvalidArgumentError:
    return InvalidArgumentError(f"the model needs more memory than can be allocated. {error}".strip())


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    """Around work on a model's own numbers, which may overflow whatever the caller's `np.seterr` says."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError as error:
        raise out_of_memory(error) from None
    except RecursionError:
        raise UnsupportedError("the model's subgraphs or size formulas nest too deeply") from None


@contextlib.contextmanager
def no_full_collections() -> Iterator[None]:
    """Each walks the whole growing graph, which doubles a large network's time. Young garbage still goes."""
    thresholds, never = gc.get_threshold(), 1 << 30
    if thresholds[2] == never:  # another load is under way, and will put them back
        yield
        return
    _held_off.append(thresholds)
    try:
        gc.set_threshold(thresholds[0] and max(thresholds[0], 100_000), thresholds[1], never)
        yield
    finally:
        _resume_collections()


def _resume_collections() -> None:
    with contextlib.suppress(IndexError):
        gc.set_threshold(*_held_off.pop())


_held_off: list[tuple[int, int, int]] = []  # the collector's thresholds, while a load has changed them
if hasattr(os, "register_at_fork"):  # the loading thread does not exist in a child
    os.register_at_fork(after_in_child=_resume_collections)
