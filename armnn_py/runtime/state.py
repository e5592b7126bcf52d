"""Tensors that a run takes from the run before."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.description import RANDOM_STATE
from ..core.forking import OwnsLocks
from ..core.tuples import NamedTuple
from .arguments import Run
from .package import Outline

_LINE = 64  # bytes
_EMPTY, _TAKEN = np.zeros(_LINE, np.uint8), np.ones(_LINE, np.uint8)  # blocks without tensors


class Slots(NamedTuple):
    """Where the caller's tensors and the state's lie among a network's inputs and outputs."""

    given: list[int]
    results: list[int]
    state: dict[str, tuple[int, int]]  # its input and its output

    @classmethod
    def of(cls, outline: Outline) -> Slots:
        inputs, outputs = ({x: k for k, x in enumerate(names)} for names in (outline.inputs, outline.outputs))
        state = {name: (inputs.pop(name), outputs.pop(name)) for name in outline.initial_state}
        return cls(list(inputs.values()), list(outputs.values()), state)


class StateLayout:
    """A state's tensors in one block of bytes, each at the start of a cache line, from the second on."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        sizes = (-(-x.nbytes // _LINE) * _LINE for x in tensors.values())
        *starts, self.size = itertools.accumulate(sizes, initial=_LINE)
        self._places = {
            name: (x.shape, x.dtype, start) for (name, x), start in zip(tensors.items(), starts, strict=True)
        }

    def views(self, block: bytes | np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: np.ndarray(shape, dtype, block, at) for name, (shape, dtype, at) in self._places.items()
        }


class State(OwnsLocks):
    """One stream's. Without a seed, each one has random numbers of its own, however it came to be.

    Its tensors are either `held`, and then replaced and never changed, or else in its `block`, which quick
    runs overwrite in one step. So a run that fails leaves them alone. An entry takes no lock, but keeps off a
    block whose first byte is set. Whoever takes the lock sets that byte, and a quick run's end clears it.
    """

    def __init__(
        self,
        initial: Mapping[str, np.ndarray],
        seed: int | None,
        held: Mapping[str, np.ndarray] = {},
        packing: StateLayout | None = None,
    ) -> None:
        """`held` has the values of the state that this is a copy of."""
        super().__init__()
        self.seed, self.initial, self.packing = seed, initial, packing or StateLayout(initial)
        self._held: Mapping[str, np.ndarray] | None = held or initial
        self.block = _TAKEN if initial else _EMPTY
        self._set_key(keep_count=bool(held))

    def _set_key(self, keep_count: bool) -> None:
        if RANDOM_STATE in self.initial:
            key = int.from_bytes(os.urandom(8)) if self.seed is None else int(self.seed)
            self.initial = {**self.initial, RANDOM_STATE: np.array([key % 2**63, 0], np.int64)}
            if self.seed is None or not keep_count:
                self.update({RANDOM_STATE: self.initial[RANDOM_STATE]})

    def _forked(self) -> None:
        super()._forked()
        self._set_key(keep_count=True)

    @property
    def values(self) -> Mapping[str, np.ndarray]:
        """They are as of now, and must not be written to."""
        return self.packing.views(self.block.tobytes()) if (held := self._held) is None else held

    def take_block(self) -> memoryview:
        """For a quick run that has the lock. It ends its turn by writing all of the block."""
        if self.block is _TAKEN:
            self.block = np.ones(self.packing.size, np.uint8)
        (block := self.block.data)[0] = 1
        if self._held is not None:
            for name, view in self.packing.views(self.block).items():
                view[...] = self._held[name]
            self._held = None
        return block

    def copy(self) -> State:
        return State(self.initial, self.seed, self.values, self.packing)

    def reset(self) -> None:
        self.update(self.initial)

    def update(self, values: Mapping[str, np.ndarray]) -> None:
        """Keeps these arrays, which have the shapes and types of its tensors of the same names."""
        if values:
            with self._lock:
                self.block[0] = 1
                self._held = {**self.values, **values}

    def run(
        self, run: Run, slots: Slots, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]
    ) -> list[np.ndarray]:
        """A `Run` without the inputs and outputs that carry the state. Such runs take turns."""
        if buffers:
            buffers = {slots.results[slot]: buffer for slot, buffer in buffers.items()}
        with self._lock:
            self.block[0] = 1
            inputs = dict(zip(slots.given, arrays))  # noqa: B905 - a keyword call is slow
            for name, value in self.values.items():
                inputs[slots.state[name][0]] = value
            outputs = run([inputs[slot] for slot in range(len(inputs))], buffers)
            self._held = {name: outputs[slot] for name, (_, slot) in slots.state.items()}
            return [outputs[slot] for slot in slots.results]


NO_STATE = State({}, None)
