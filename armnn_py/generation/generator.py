"""One conversation with a decoder."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .. import dims
from ..backend.memory import GrowingArray, Mirror, aligned_empty
from ..errors import InvalidArgumentError, require
from ..forking import OwnsLocks, importing, no_fork
from ..input_shapes import stated_ranges
from ..model import Model
from ..resources import no_full_collections
from ..runtime.arguments import as_input
from ..runtime.loaded import LoadedNetwork
from .decoder import LIMITS, MOST_AT_ONCE, Reading, defaults, roles_of, step_key, step_network
from .sampling import Sampler
from .shelves import shelves_for

_LEAST_ROOM = 256


class Generator(OwnsLocks):
    """Holds one conversation's cache. Any number of generators may share a model, each on any thread.

    `inputs` gives the model's other inputs, such as an encoder's output. `context_length` is the most tokens
    that the conversation may hold; by default, what the model and the config file beside it allow.
    """

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, np.typing.ArrayLike] | None = None,
        *,
        context_length: int | None = None,
    ) -> None:
        require(isinstance(model, Model), f"Generator takes the result of load, not a {type(model).__name__}")
        require(inputs is None or isinstance(inputs, Mapping), "inputs must be a dict of name to array")
        valid = context_length is None or (isinstance(context_length, Integral) and context_length > 0)
        require(valid, f"context_length must be a positive integer, not {context_length!r}")
        super().__init__()
        package, inputs = model._package, inputs or {}
        outline, specs = package.network.outline, {x.name: x for x in model.inputs}
        self._model, self._roles = model, roles_of(package, inputs, model._config)
        self._fixed = {name: np.array(as_input(value, specs[name])) for name, value in inputs.items()}
        self.stop, longest = defaults(package, self._roles, model._config)
        capacity = self.context_length = int(context_length or longest)
        if package.shipped and LIMITS in package.notes:  # its plans are for one capacity
            reason = capacity > longest and package.shipped.refusal
            require(not reason, f"the file was compiled for a context of {longest} tokens, and {reason}")
            capacity = max(capacity, longest)
        self._capacity, self._shelves = capacity, shelves_for(outline, self._roles, capacity)
        self._cache = [_untouched(x.shape(capacity), x.element.data_type.dtype) for x in self._shelves]
        self._mirrors = [Mirror() for _ in self._cache]
        self._in_place = all(backend.host_memory for backend in package.network.backends.values())
        ids, vocabulary = specs[self._roles.ids], outline.results[self._roles.logits].shape[-1]
        require(ids.shape[1] in (None, 1), f"{ids.name!r} must take 1 token, not {ids.shape[1]}")
        self._id_type, self._single = ids.dtype, ids.shape[1] == 1
        self._vocabulary = vocabulary if dims.is_fixed(vocabulary) else np.iinfo(ids.dtype).max
        self._tokens: list[int] = []
        self._held = 0  # how many of them the cache has
        self._start = 0  # `Reading.start_of` the length at which they were read

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a cache of its own, with the positions that this one has filled."""
        with self._lock:
            cache = [shelf[..., : self._held, :].copy() for shelf in self._cache]
            extras = {name: self._fixed[name] for name in self._roles.extras}
            state = self.stop, list(self._tokens), self._held, self._start, dict(self._fixed), cache
        return functools.partial(type(self), context_length=self.context_length), (self._model, extras), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.stop, self._tokens, self._held, self._start, self._fixed, cache = state
        for shelf, filled in zip(self._cache, cache, strict=True):
            shelf[..., : self._held, :] = filled

    @property
    def tokens(self) -> tuple[int, ...]:
        """The conversation: all that was fed or generated, with the ids that stopped it."""
        return tuple(self._tokens)

    @property
    def length(self) -> int:
        return len(self._tokens)

    def prepare(self, shapes: Mapping[str, Any] | None = None) -> None:
        """Makes the plans for all conversations of this context's length now, so that no token waits for one.

        `shapes` has ranges for the other `inputs`, as for `Model.prepare`; by default, their own sizes.
        """
        package, given = self._model._package, {x: self._fixed[x].shape for x in self._roles.extras}
        require(shapes is None or isinstance(shapes, Mapping), "shapes must be a dict by input")
        ranges = stated_ranges(package.network.outline.shapes, given | dict(shapes or {}))
        if not (package.shipped and package.shipped.refusal):
            with importing():
                from .preparing import cover_steps

            with no_fork(), no_full_collections():
                cover_steps(package, self._roles, ranges, self._capacity)
                package.store()

    def feed(self, ids: np.typing.ArrayLike) -> np.ndarray:
        """Adds the tokens, and gives the logits for the one that follows."""
        with self._lock:
            return self._advance(self._checked(ids))

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        with self._lock:
            valid = isinstance(length, Integral) and 0 <= length <= len(self._tokens)
            require(valid, f"length must be from 0 to {len(self._tokens)}, not {length!r}")
            del self._tokens[length:]
            self._held = min(self._held, int(length))

    def generate(
        self,
        ids: np.typing.ArrayLike,
        max_new_tokens: int,
        stop: Iterable[int] | int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Adds the tokens, and yields those that follow, each as soon as it is known.

        An id in `stop` ends it: that one joins the conversation, but is not yielded. With a `temperature`
        above 0 tokens are drawn, from the `top_k` likeliest, and of those the fewest that reach `top_p`.
        """
        valid = isinstance(max_new_tokens, Integral) and max_new_tokens >= 0
        require(valid, f"max_new_tokens must be an integer from 0, not {max_new_tokens!r}")
        stop = self.stop if stop is None else stop if isinstance(stop, Iterable) else [stop]
        try:
            ends = frozenset(map(operator.index, stop))
        except TypeError:
            raise InvalidArgumentError(f"stop must be token ids, not {stop!r}") from None
        sampler = Sampler(temperature, top_k, top_p, seed)
        with self._lock:
            self._tokens += self._checked(ids)
        return self._generating(max_new_tokens, ends, sampler)

    def _generating(self, count: int, stop: frozenset[int], sampler: Sampler) -> Iterator[int]:
        for _ in range(count):
            with self._lock:
                self._check_room(1)
                token = sampler(self._advance([]))
                self._tokens.append(token)
            if token in stop:
                return
            yield token

    def _checked(self, ids: Any) -> list[int]:
        try:
            array = np.asarray(ids)
        except ValueError as error:
            raise InvalidArgumentError(f"ids must be one list of integers: {error}") from None
        require(array.dtype.kind in "iu" or not array.size, f"ids must be integers, not {array.dtype}")
        require(math.prod(array.shape[:-1]) == 1, f"ids must be one sequence, not of shape {array.shape}")
        tokens = array.ravel().tolist()
        for token in (min(tokens), max(tokens)) if tokens else ():
            require(0 <= token < self._vocabulary, f"id {token} is not among the {self._vocabulary} tokens")
        require(tokens or self._tokens, "a conversation cannot start without ids")
        self._check_room(len(tokens))
        return tokens

    def _check_room(self, count: int) -> None:
        if len(self._tokens) + count > self.context_length:
            raise InvalidArgumentError(
                f"the context holds {self.context_length} tokens: it has {len(self._tokens)}, and no room "
                f"for {count} more. Rewind it, or start another"
            )

    def _advance(self, ids: list[int]) -> np.ndarray:
        """The logits after the conversation and these. If a step raises, the conversation stays as it was."""
        require(self._tokens or ids, "the conversation is empty")
        reading, length = self._step(False)[1], len(self._tokens) + len(ids)
        # Keys that were computed on the other side of a switch are of no use.
        start = reading.start_of(length)
        held = self._held = min(self._held, length - 1) if start == self._start else 0
        self._start, waiting = start, self._tokens[held:] + ids
        while waiting:
            count = len(waiting)
            # A merged decoder's branch for a past was traced with one token, and may have no causal mask.
            if self._single or (held and self._roles.branch):
                count = 1
            elif not (self._roles.branch or reading.is_whole):
                count = max(math.ceil(count / math.ceil(count / MOST_AT_ONCE)), start - held)
            logits = self._run(waiting[:count], held)
            held, waiting = held + count, waiting[count:]
        self._tokens += ids
        self._held = held
        return logits

    def _step(self, first: bool) -> tuple[LoadedNetwork, Reading]:
        """All of a model's generators share it."""
        steps, key = self._model._steps, step_key(self._roles, self._shelves, first)
        if key not in steps:
            with no_fork():
                package = self._model._package
                network, reading = step_network(package, self._roles, self._shelves, first)
                steps.setdefault(key, (LoadedNetwork(network, package.store), reading))
        return steps[key]

    def _run(self, ids: list[int], held: int) -> np.ndarray:
        roles, first = self._roles, bool(self._roles.branch) and not held
        step, _ = self._step(first)
        cache = self._cache if self._in_place else self._mirrored(held)
        fixed = [self._fixed[x.name.removeprefix("fixed ")] for x in step.inputs[2 + len(cache) :]]
        *new, logits = step.run([np.array([ids], self._id_type), np.empty((held, 0), bool), *cache, *fixed])
        for shelf, part in zip(self._cache, new, strict=False):
            shelf[..., held : held + len(ids), :] = part
        if first:
            self._fixed.update(zip(roles.kept, new[len(cache) :], strict=True))
        return logits.reshape(-1, logits.shape[-1])[-1]

    def _mirrored(self, held: int) -> list[np.ndarray]:
        """A device gets room that doubles as the conversation grows, and then only the new positions."""
        room, arrays = max(1 << held.bit_length(), _LEAST_ROOM), list[np.ndarray]()
        for shelf, mirror in zip(self._cache, self._mirrors, strict=True):
            array = shelf[..., :room, :].view(GrowingArray)
            array.filled, array.mirror, mirror.valid = held, mirror, min(mirror.valid, held)
            arrays.append(array)
        return arrays


def _untouched(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Memory is taken as positions are written. Huge pages would take most of it for the first."""
    return aligned_empty(math.prod(shape) * dtype.itemsize, huge_pages=False).view(dtype).reshape(shape)
