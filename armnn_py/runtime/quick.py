"""Quick runs: of plain arrays that have the shapes of the run before.

The smallest models take two microseconds, of which each Python call would take a tenth. So all that can be is
worked out ahead, nothing is done for each tensor of the state, and a backend may offer one native function,
an *entry*, for the whole run.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..backend.memory import HostTensorHandle, aligned_empty
from .context import Context, Contexts
from .frame import DIRECT_BYTES
from .state import Slots, State


class Entry:
    """`run(state.block, *inputs, *outputs)` says whether it has run. If not, it has changed nothing.

    It checks its arguments itself, and holds the GIL throughout, so it takes neither a lock nor a context.
    """

    def __init__(self, run: Callable[..., bool], ticket: int, outputs: list[np.ndarray]) -> None:
        self.run, self.outputs = run, outputs
        self.ticket = ticket  # it runs only while its context's gate holds this
        self.new_output = outputs[0].copy if len(outputs) == 1 else None


class QuickFrame:
    """A frame at its present sizes. If it `is_small`, runs copy straight to and from its tensors."""

    def __init__(self, context: Context, slots: Slots, state: State) -> None:
        self.frame = frame = context.frame
        ends = [*frame.inputs, *frame.outputs]
        self.is_small = all(isinstance(x, HostTensorHandle) and x.array.nbytes < DIRECT_BYTES for x in ends)
        self._forms = [(frame.inputs[k].info.shape, frame.inputs[k].info.dtype) for k in slots.given]
        self._result_shapes = [frame.outputs[k].info.shape for k in slots.results]
        self.entry: Entry | None = None
        self.runs = 0
        if self.is_small:
            inputs, outputs = cast("list[list[HostTensorHandle]]", [frame.inputs, frame.outputs])
            self._stand_on_blocks(inputs, outputs, slots, state)
            self.inputs = [inputs[k].array for k in slots.given]
            self.outputs = [outputs[k].array for k in slots.results]

    def _stand_on_blocks(
        self, inputs: list[HostTensorHandle], outputs: list[HostTensorHandle], slots: Slots, state: State
    ) -> None:
        """The tensors of the old state move into one block, and those of the new into another."""
        self._blocks = [aligned_empty(state.packing.size) for _ in range(2)]
        self._blocks[1][:] = 0  # its first byte, once copied, opens a state's block to entries
        self._old_state, self._new_state = (block.data for block in self._blocks)
        old, new = map(state.packing.views, self._blocks)
        for name, (slot, _) in slots.state.items():
            inputs[slot]._bind(old[name])
        free, copied = {outputs[slot] for slot in self.frame.computed}, {}
        for name, (_, slot) in slots.state.items():
            if outputs[slot] in free:
                free.remove(outputs[slot])
                outputs[slot]._bind(new[name])
            else:  # it is an input, a constant or another state's too
                copied[name] = outputs[slot]
        self._carried = [(new[name], handle.array) for name, handle in copied.items()]

    def takes(self, values: Sequence[Any], buffers: Mapping[int, np.ndarray]) -> bool:
        for value, form in zip(values, self._forms):  # noqa: B905 - a keyword call is slow
            if type(value) is not np.ndarray or (value.shape, value.dtype) != form:
                return False
        for slot, buffer in buffers.items():
            if buffer.shape != self._result_shapes[slot]:
                return False
        return len(values) == len(self._forms)

    def run_small(
        self, values: Sequence[Any], buffers: Mapping[int, np.ndarray], state: State | None
    ) -> list[np.ndarray]:
        for own, value in zip(self.inputs, values):  # noqa: B905
            own[...] = value
        if state is not None:
            self._old_state[:] = block = state.take_block()
        self.frame.launch()
        results = list(map(np.ndarray.copy, self.outputs))
        for slot, buffer in buffers.items():
            buffer[...], results[slot] = results[slot], buffer
        if state is not None:
            for target, source in self._carried:
                target[...] = source
            block[:] = self._new_state
        return results

    def make_entry(self, context: Context) -> None:
        instance: Any = self.frame.only_instance
        if hasattr(instance, "entry") and not self._carried and all(x.flags.carray for x in self.outputs):
            ends = [
                tuple(self._blocks),
                *((x, None) for x in self.inputs),
                *((None, y) for y in self.outputs),
            ]
            if made := instance.entry(context.gate, ends, self.frame):
                run, ticket = made
                self.entry = Entry(run, ticket, self.outputs)


def run_if_exact(
    contexts: Contexts, slots: Slots, values: Sequence[Any], buffers: Mapping[int, np.ndarray], state: State
) -> list[np.ndarray] | None:
    """Gives None if the run is not of this kind. A stateful network's caller has the state's lock."""
    try:
        context = contexts.idle.pop()
    except IndexError:
        return None
    context.gate.value = 0
    quick, results = context.quick, None
    if quick is None and context.shapes is not None and _fit(values, context.shapes, slots):
        quick = context.quick = QuickFrame(context, slots, state)
    if quick is not None and quick.takes(values, buffers):
        if quick.is_small:
            results = quick.run_small(values, buffers, state if slots.state else None)
            quick.runs += 1
            if quick.runs == 2:  # a model that runs once, or at sizes in turn, would not repay it
                quick.make_entry(context)
            contexts.entry = quick.entry
        elif not slots.state:
            results = quick.frame.run(values, buffers)
    if quick is not None and quick.entry and quick is context.quick:
        context.gate.value = quick.entry.ticket
    contexts.idle.append(context)
    if contexts.may_be_too_many:
        contexts.trim()
    return results


def _fit(values: Sequence[Any], shapes: Sequence[tuple[int, ...]], slots: Slots) -> bool:
    pairs = zip(values, slots.given, strict=False)
    return all(type(value) is np.ndarray and value.shape == shapes[slot] for value, slot in pairs)
