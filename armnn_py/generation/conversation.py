"""What one sequence holds: its tokens, and the cache and states that the model has made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backend.memory import GrowingArray, Mirror, aligned_empty
from ..core.errors import require
from .decoder import MOST_AT_ONCE
from .shelves import single
from .stepping import WIDTHS, Arrays, Steps

_LEAST_ROOM = 256
_MOST_LANDMARKS = 4
_LEAST_MIXED = 2  # tokens in the cache. Fewer have plans of their own, and so would each mixture of them.


class _Read(NamedTuple):
    """How far the model has read. The arrays are never changed, so that copies share them."""

    held: int  # tokens
    fixed: dict[str, np.ndarray]  # the inputs beside the cache: the caller's, those that are kept, and states
    is_landmark: bool = True  # beside a prompt, or at a round length: a place that rewinding may want


class Conversation:
    """It takes no lock and checks no token."""

    def __init__(self, steps: Steps, extras: dict[str, np.ndarray]) -> None:
        self.steps, self.extras, inputs = steps, extras, steps.package.network.outline.inputs
        self.tokens: list[int] = []
        self.vectors: list[np.ndarray] = []  # each token's, if the model takes those in place of ids
        self._cache = [_untouched(x.shape(steps.capacity), x.element.data_type.dtype) for x in steps.shelves]
        self._mirrors = [Mirror() for _ in self._cache]
        blank = {
            name: np.zeros(single(inputs[name].shape), inputs[name].dtype) for name in steps.roles.states
        }
        self._read = self._blank = _Read(0, extras | blank)
        self._marks: list[
            _Read
        ] = []  # a state cannot be cut back, so the last and some earlier ones are kept
        self._start = 0  # `Reading.start_of` the length at which the tokens were read
        self._token_type, shape = inputs[steps.roles.ids].dtype, inputs[steps.roles.ids].shape
        self._takes_one = shape[1] == 1

    def saved(self) -> tuple:
        cache = [shelf[..., : self._read.held, :].copy() for shelf in self._cache]
        return list(self.tokens), list(self.vectors), self._read, self._start, cache

    def restore(self, saved: tuple) -> None:
        self.tokens, self.vectors, self._read, self._start, cache = saved
        for shelf, filled in zip(self._cache, cache, strict=True):
            shelf[..., : self._read.held, :] = filled

    def become(self, other: Conversation, alike: int = 0) -> None:
        """The caches already agree in their first `alike` positions."""
        positions = slice(alike, other._read.held)
        for shelf, source, mirror in zip(self._cache, other._cache, self._mirrors, strict=True):
            shelf[..., positions, :], mirror.valid = source[..., positions, :], min(mirror.valid, alike)
        self.tokens, self.vectors, self._marks = list(other.tokens), list(other.vectors), list(other._marks)
        self._read, self._start = other._read, other._start

    def positions_like(self, other: Conversation, known: int) -> int:
        """How many of the two caches agree, where the first `known` tokens were read as one text."""
        if self._start != other._start or self._start > known:
            return 0
        most = min(self._read.held, other._read.held)
        return next((i for i in range(known, most) if self.tokens[i] != other.tokens[i]), most)

    def cut(self, length: int) -> None:
        self._unread(length)
        del self.tokens[length:], self.vectors[length:]

    def _unread(self, length: int) -> None:
        if length >= self._read.held:
            return
        if self.steps.roles.states:
            self._marks = [mark for mark in self._marks if mark.held <= length]
            self._read = self._marks.pop() if self._marks else self._blank
        else:
            self._read = self._read._replace(held=length)

    @property
    def shareable_past(self) -> int:
        """The tokens in the cache, if its next step is the usual one of one token; else 0."""
        held, length = self._read.held, len(self.tokens)
        return held if held == length - 1 and self.steps.single()[1].start_of(length) == self._start else 0

    def logits(self) -> np.ndarray:
        """Reads the tokens that the model has not seen, and at least the last."""
        steps, length = self.steps, len(self.tokens)
        require(length, "the conversation is empty")
        step, reading = steps.single()
        if self.shareable_past >= _LEAST_MIXED:
            return self.take(steps.sharing.run(self.arguments(), steps.run_together, step.run))
        # Keys that were computed on the other side of a switch are of no use.
        start, branch = reading.start_of(length), steps.roles.branch or reading.is_single
        self._unread(length - 1 if start == self._start else 0)
        self._start = start
        while count := length - (held := self._read.held):
            # A merged decoder's branch for a past was traced with one token, and may have no causal mask.
            if self._takes_one or (held and branch):
                count = 1
            elif not (branch or reading.is_whole):
                count = max(math.ceil(count / math.ceil(count / MOST_AT_ONCE)), start - held)
            logits = self.take(steps.single(self._is_first)[0].run(self.arguments(count)), count)
        return logits

    @property
    def _is_first(self) -> bool:
        return bool(self.steps.roles.branch) and not self._read.held

    def arguments(self, count: int = 1) -> Arrays:
        """For the step that reads the next `count` tokens."""
        (held, fixed, _), steps = self._read, self.steps
        tokens = np.array([(self.vectors or self.tokens)[held : held + count]], self._token_type)
        cache = self._cache if steps.on_host else self._mirrored(held)
        others = steps.single(self._is_first)[0].inputs[2 + len(cache) :]
        return [
            tokens,
            np.empty((held, 0), bool),
            *cache,
            *(fixed[x.name.removeprefix("fixed ")] for x in others),
        ]

    def take(self, results: Arrays, count: int = 1) -> np.ndarray:
        """Keeps what that step has given, and gives its logits."""
        (*new, logits), before, roles = results, self._read, self.steps.roles
        for shelf, part in zip(self._cache, new, strict=False):
            shelf[..., before.held : before.held + count, :] = part
        held, fixed = before.held + count, before.fixed
        if names := [*(roles.kept if self._is_first else ()), *roles.states]:
            fixed = fixed | dict(zip(names, new[len(self._cache) :], strict=True))
        if roles.states:
            landmarks = [mark for mark in self._marks if mark.is_landmark][-_MOST_LANDMARKS:]
            self._marks = [*landmarks, before._replace(is_landmark=True) if count > 1 else before]
        self._read = _Read(held, fixed, count > 1 or held % MOST_AT_ONCE == 0)
        return logits.reshape(-1, logits.shape[-1])[-1]

    def _mirrored(self, held: int) -> list[np.ndarray]:
        """A device gets room that doubles as the conversation grows, and then only the new positions."""
        room, arrays = max(1 << held.bit_length(), _LEAST_ROOM), list[np.ndarray]()
        for shelf, mirror in zip(self._cache, self._mirrors, strict=True):
            array = shelf[..., :room, :].view(GrowingArray)
            array.filled, array.mirror, mirror.valid = held, mirror, min(mirror.valid, held)
            arrays.append(array)
        return arrays


def stepped_together(
    conversations: Sequence[Conversation], in_step: bool = False
) -> dict[Conversation, np.ndarray]:
    """The logits of those that could share a step. The others are as they were."""
    found, groups = dict[Conversation, np.ndarray](), dict[tuple[Steps, int], list[Conversation]]()
    for conversation in conversations:
        steps, past = conversation.steps, min(conversation.shareable_past, _LEAST_MIXED)
        if past == _LEAST_MIXED or (past and steps.roles.branch and not in_step):
            groups.setdefault((steps, past), []).append(conversation)
    for (steps, _), group in groups.items():
        for first in range(0, len(group), WIDTHS[-1]):
            some = group[first : first + WIDTHS[-1]]
            results = steps.run_together([x.arguments() for x in some], in_step)
            found |= {x: x.take(own) for x, own in zip(some, results, strict=True) if own}
    return found


def _untouched(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Memory is taken as positions are written. Huge pages would take most of it for the first."""
    return aligned_empty(math.prod(shape) * dtype.itemsize, huge_pages=False).view(dtype).reshape(shape)
