"""Tensors that a run takes from the run before."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.description import RANDOM_STATE
from ..core.forking import OwnsLocks
from .arguments import Run
from .package import Outline


class State(OwnsLocks):
    """Without a seed, each one has random numbers of its own, however it came to be."""

    def __init__(
        self, initial: Mapping[str, np.ndarray], seed: int | None, values: Mapping[str, np.ndarray] = {}
    ) -> None:
        """`values` are those of the state that this is a copy of."""
        super().__init__()
        self.seed, self._initial, self.values = seed, dict(initial), {**initial, **values}
        self._set_key(keep_count=bool(values))

    def _set_key(self, keep_count: bool) -> None:
        if RANDOM_STATE in self._initial:
            key = int.from_bytes(os.urandom(8)) if self.seed is None else int(self.seed)
            self._initial[RANDOM_STATE] = np.array([key % 2**63, 0], np.int64)
            if self.seed is None or not keep_count:
                self.values = self.values | {RANDOM_STATE: self._initial[RANDOM_STATE]}

    def _forked(self) -> None:
        super()._forked()
        self._set_key(keep_count=True)

    def reset(self) -> None:
        with self._lock:
            self.values = dict(self._initial)

    def around(self, outline: Outline, run: Run) -> Run:
        """Gives a run without the inputs and outputs that carry the state. Such runs take turns."""
        given_names, inputs, outputs = list(outline.given), list(outline.inputs), list(outline.outputs)
        slots = [outputs.index(name) for name in outline.results]

        def with_state(arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
            if buffers:
                buffers = {slots[slot]: buffer for slot, buffer in buffers.items()}
            with self._lock:
                given = self.values.copy()
                given.update(zip(given_names, arrays))  # noqa: B905 - a keyword call is slow
                results = dict(zip(outputs, run([given[name] for name in inputs], buffers)))  # noqa: B905
                self.values = {name: results.pop(name) for name in self.values}
                return list(results.values())

        return with_state
