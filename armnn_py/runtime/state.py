"""Tensors that a run takes from the run before."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

import numpy as np

from ..forking import OwnsLocks
from .arguments import Run
from .compiled import Outline


class State(OwnsLocks):
    """Runs take turns. `run` leaves out the inputs and outputs that carry the state."""

    def __init__(self, outline: Outline, run: Run) -> None:
        super().__init__()
        self._initial, self._run = outline.initial_state, run
        self._given, self._inputs = list(outline.given), list(outline.inputs)
        self._outputs = list(outline.outputs)
        self._slots = [self._outputs.index(name) for name in outline.results]
        self.reset()

    def _make_locks(self) -> None:
        self._lock = threading.Lock()

    def reset(self) -> None:
        with self._lock:
            self.values = dict(self._initial)

    def run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        if buffers:
            buffers = {self._slots[slot]: buffer for slot, buffer in buffers.items()}
        with self._lock:
            given = self.values.copy()
            given.update(zip(self._given, arrays))  # noqa: B905 - a keyword call is slow
            outputs = self._run([given[name] for name in self._inputs], buffers)
            results = dict(zip(self._outputs, outputs))  # noqa: B905
            self.values = {name: results.pop(name) for name in self.values}
            return list(results.values())
