"""Living with `fork` and Ctrl-C. A forked child has only the forking thread, and none of the others' work."""

from __future__ import annotations

import contextlib
import logging  # noqa: F401 - it takes a lock before a fork, and must do so after the wait below
import os
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from .errors import MissingPackageError

_LONGEST_WAIT = 30  # seconds; the thread that a fork waits for might itself wait for the forking one
_owners: weakref.WeakSet[OwnsLocks] = weakref.WeakSet()


class OwnsLocks:
    """Gets new locks in a forked child. What they protect must be whole between any two statements."""

    def __init__(self) -> None:
        self._make_locks()
        _owners.add(self)

    def _make_locks(self) -> None:
        self._lock: Any = threading.Lock()

    def _forked(self) -> None:
        self._make_locks()


class _Gate:
    """Each thread has a lock that it holds while it compiles. A fork takes them all."""

    def __init__(self) -> None:
        self.turnstile = threading.RLock()  # a waiting fork holds it, so that no further work starts
        self.locks: weakref.WeakSet[Any] = weakref.WeakSet()
        self.own = threading.local()

    def close(self) -> None:
        taken = self.own.taken = []
        end = time.monotonic() + _LONGEST_WAIT
        if self.turnstile.acquire(timeout=_LONGEST_WAIT):
            taken.append(self.turnstile)
            taken.extend(x for x in list(self.locks) if x.acquire(timeout=max(end - time.monotonic(), 0)))

    def open(self) -> None:
        for lock in vars(self.own).pop("taken", ()):
            lock.release()


_gate = _Gate()


def no_fork() -> contextlib.AbstractContextManager[Any]:
    """Around all that imports or compiles: a child could neither finish it nor get the locks that it holds.

    Enter it before any other lock. Any number of threads may be inside.
    """
    gate = _gate
    if (lock := getattr(gate.own, "lock", None)) is None or not lock._is_owned():
        with gate.turnstile:
            gate.own.lock = lock = lock or threading.RLock()
            gate.locks.add(lock)
    return lock


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Ctrl-C waits until the end, since a package whose import was interrupted may never import again.

    A package that is missing gets an error that says what to install.
    """
    handler, waiting = signal.getsignal(signal.SIGINT), list[Any]()
    with no_fork(), contextlib.ExitStack() as at_the_end:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            at_the_end.callback(lambda: waiting and handler(*waiting[0]))
            with contextlib.suppress(ValueError):  # in a subinterpreter
                signal.signal(signal.SIGINT, lambda *arguments: waiting.append(arguments))
                at_the_end.callback(signal.signal, signal.SIGINT, handler)
        try:
            yield
        except ModuleNotFoundError as error:
            raise MissingPackageError.of(error) from None


def _in_child() -> None:
    global _gate
    _gate = _Gate()
    for owner in list(_owners):
        owner._forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _gate.close(), after_in_parent=lambda: _gate.open(), after_in_child=_in_child
    )
