"""The memory of a very large output, which the next run uses again if the caller has let go of it."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import numpy as np

# From here on malloc maps each block afresh, and faulting its pages in can take longer than filling them.
MAPPED_ANEW_BYTES = 32 << 20


class _Lent:
    """The base of a lent array, and so alive while that or any view of it is."""

    def __init__(self, block: np.ndarray) -> None:
        self._block, self.__array_interface__ = block, block.__array_interface__


class Spare:
    def __init__(self, like: np.ndarray) -> None:
        self._block = np.empty_like(like)
        self._loan: Callable[[], _Lent | None] = lambda: None

    def is_lent(self) -> bool:
        return self._loan() is not None

    def lend(self) -> np.ndarray:
        loan = _Lent(self._block)
        self._loan = weakref.ref(loan)
        return np.asarray(loan)
