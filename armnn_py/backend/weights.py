"""A model's constants, and what backends derive from them. Neither is kept longer than it is needed."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ..core.forking import OwnsLocks
from ..core.recipes import Step
from ..core.tuples import NamedTuple

T = TypeVar("T")
LARGE_BYTES = 1 << 15  # smaller constants are not worth letting go


def _apart(array: np.ndarray) -> np.ndarray:
    """A small part of a file's bytes is copied, or it would keep them all."""
    base: Any = array
    while isinstance(base, np.ndarray) and base.base is not None:
        base = base.base
    whole = len(base) if isinstance(base, bytes) else getattr(base, "nbytes", 0)
    return array.copy() if whole > 2 * array.nbytes else array


class Weight:
    """A large constant. Once a backend has it in a packed form that loses nothing, that is the only copy."""

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.dtype, self.nbytes = array.shape, array.dtype, array.nbytes
        self._source: np.ndarray | Callable[[], np.ndarray] = np.require(array, requirements=["C", "A"])
        self._read_in_runs = False

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        source = self._source
        return source if isinstance(source, np.ndarray) else source().reshape(self.shape)

    def resident(self) -> np.ndarray:
        """For kernels that read it as it is. It then stays."""
        if not self._read_in_runs:
            self._read_in_runs, self._source = True, _apart(np.asarray(self))
        return np.asarray(self)

    def let_go(self, unpack: Callable[[], np.ndarray]) -> None:
        """`unpack` gives its elements back in row-major order, for a pickle or another packing."""
        if not self._read_in_runs and isinstance(self._source, np.ndarray):
            self._source = unpack


def as_weight(array: np.ndarray | Weight) -> Any:
    if isinstance(array, Weight):
        return array
    return Weight(array) if array.nbytes >= LARGE_BYTES else _apart(array)


def _bytes_of(value: Any) -> int:
    """A derived value is an array, a device's buffer with a `size`, or a tuple of those."""
    if isinstance(value, tuple | list):
        return sum(map(_bytes_of, value))
    return getattr(value, "nbytes", 0) or getattr(value, "size", 0)


def _is_on_a_device(value: Any) -> bool:
    return any(map(_is_on_a_device, value)) if type(value) is tuple else hasattr(value, "stays_in_process")


class Derivation(NamedTuple):
    """How an array follows from a constant's bytes. It is a claim, which a compiled file's writer checks."""

    array: np.ndarray
    source: np.ndarray | Weight
    steps: Sequence[Step]


class _Entry:
    def __init__(self, value: Any, sources: Sequence[object]) -> None:
        self.value, self.sources = value, sources  # these are kept, so that their ids stay theirs


class _Entries(OwnsLocks):
    def __init__(self) -> None:
        super().__init__()
        self.alive: weakref.WeakValueDictionary[tuple[Hashable, ...], _Entry] = weakref.WeakValueDictionary()

    def _make_locks(self) -> None:
        self._lock = threading.RLock()


class WeightCache:
    """What backends derive from a model's constants. An entry lives as long as a cache that asked for it."""

    def __init__(
        self, shared_with: WeightCache | None = None, derivations: list[Derivation] | None = None
    ) -> None:
        """Backends add to `derivations`, if there are any: a compiled file then stores each constant once."""
        self.derivations: list[Derivation] | None = shared_with.derivations if shared_with else derivations
        self._entries: _Entries = shared_with._entries if shared_with else _Entries()
        self._used: set[_Entry] = set()

    @contextlib.contextmanager
    def _frozen(self) -> Iterator[list[tuple[Sequence[object], Any, Any]]]:
        """Each entry's sources, key and value. Meanwhile none is added, and no `Weight` is let go."""
        with self._entries._lock:
            entries = self._entries.alive.items()
            yield [(x.sources, key[-1], x.value) for key, x in entries if not _is_on_a_device(x.value)]

    def bytes_for_others(self) -> int:
        """Of the entries that only the caches which it shares with have asked for."""
        with self._entries._lock:
            return sum(_bytes_of(x.value) for x in self._entries.alive.values() if x not in self._used)

    def get(self, sources: Sequence[object], key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for these very objects and this key."""
        full_key = (*map(id, sources), key)
        with self._entries._lock:
            if (entry := self._entries.alive.get(full_key)) is None:
                entry = self._entries.alive[full_key] = _Entry(make(), sources)
            self._used.add(entry)
            return entry.value
