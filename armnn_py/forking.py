"""A forked child has only the forking thread, so a lock that another thread held would never be released."""

from __future__ import annotations

import os
import weakref

_owners: weakref.WeakSet[OwnsLocks] = weakref.WeakSet()


class OwnsLocks:
    """Gets new locks in a forked child. What they protect must be whole between any two statements."""

    def __init__(self) -> None:
        self._make_locks()
        _owners.add(self)

    def _make_locks(self) -> None:
        raise NotImplementedError


def _renew_locks() -> None:
    for owner in list(_owners):
        owner._make_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
