"""One conversation with a decoder."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from ..api.model import Model
from ..core.errors import InvalidArgumentError, require
from ..core.forking import OwnsLocks, importing, no_fork
from ..core.input_shapes import stated_ranges
from ..core.resources import no_full_collections
from ..core.sizes import dims
from ..runtime.arguments import as_input
from .adapters import taking
from .beams import Beam, Rules, search
from .conversation import Conversation
from .decoder import LIMITS, defaults, roles_of
from .sampling import Controls, Sampler, stop_ids
from .stepping import WIDTHS, Steps

Inputs: TypeAlias = Mapping[str, np.typing.ArrayLike]
Embed: TypeAlias = Callable[[np.ndarray], np.typing.ArrayLike]  # from ids [1, n] to vectors [1, n, size]
NO_ID = -1  # among the tokens, where a vector was fed
_MOST_BEAMS = 64
_DRAWING = {"temperature", "top_k", "top_p", "min_p", "seed", "logprobs"}


class Generator(OwnsLocks):
    """Holds one conversation's cache. Any number of generators may share a model, each on any thread.

    `inputs` gives the model's other inputs, such as an encoder's output or an adapter.
    `context_length` is the most tokens
    that the conversation may hold; by default, what the model and the config file beside it allow.
    `embed` turns ids into vectors, for a model that takes `inputs_embeds`.
    """

    def __init__(
        self,
        model: Model,
        inputs: Inputs | None = None,
        *,
        context_length: int | None = None,
        embed: Embed | None = None,
    ) -> None:
        require(isinstance(model, Model), f"Generator takes the result of load, not a {type(model).__name__}")
        require(inputs is None or isinstance(inputs, Mapping), "inputs must be a dict of name to array")
        valid = context_length is None or (isinstance(context_length, Integral) and context_length > 0)
        require(valid, f"context_length must be a positive integer, not {context_length!r}")
        super().__init__()
        self._origin, model = model, taking(model, inputs := inputs or {})
        package = model._package
        specs, roles = {x.name: x for x in model.inputs}, roles_of(package, inputs, model._config)
        extras = {name: np.array(as_input(value, specs[name])) for name, value in inputs.items()}
        self.stop, longest = defaults(package, roles, model._config)
        capacity = self.context_length = int(context_length or longest)
        if package.shipped and LIMITS in package.notes:  # its plans are for one capacity
            reason = capacity > longest and package.shipped.refusal
            require(not reason, f"the file was compiled for a context of {longest} tokens, and {reason}")
            capacity = max(capacity, longest)
        ids, vocabulary = specs[roles.ids], package.network.outline.results[roles.logits].shape[-1]
        require(ids.shape[1] in (None, 1), f"{ids.name!r} must take 1 token, not {ids.shape[1]}")
        self._takes_vectors = len(ids.shape) == 3
        valid = embed is None or (callable(embed) and self._takes_vectors)
        require(valid, "embed must be a function, and is for a model that takes inputs_embeds")
        self._model, self._embed, self._ids = model, embed, ids
        self._vocabulary = vocabulary if dims.is_fixed(vocabulary) else np.iinfo(np.int32).max
        self._conversation = Conversation(Steps.of(model, roles, capacity), extras)

    def _blank(self) -> tuple[Callable[..., Generator], tuple[Any, ...]]:
        make = functools.partial(type(self), context_length=self.context_length, embed=self._embed)
        return make, (self._origin, self._conversation.extras)

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return *self._blank(), (self.stop, self._conversation.saved())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.stop = state[0]
        self._conversation.restore(state[1])

    def fork(self) -> Generator:
        """A generator that goes on from here by itself. Nothing is computed again."""
        make, arguments = self._blank()
        twin = make(*arguments)
        with self._lock:
            twin.stop = self.stop
            twin._conversation.become(self._conversation)
        return twin

    __copy__ = fork

    @property
    def tokens(self) -> tuple[int, ...]:
        """The conversation: all that was fed or generated, with the ids that stopped it."""
        return tuple(self._conversation.tokens)

    @property
    def length(self) -> int:
        return len(self._conversation.tokens)

    def prepare(self, shapes: Mapping[str, Any] | None = None, *, conversations: int = 1) -> None:
        """Makes the plans for all conversations of this context's length now, so that no token waits for one.

        `shapes` has ranges for the other `inputs`, as for `Model.prepare`; by default, their own sizes.
        `conversations` is how many may take a step together, in a batch or on threads.
        """
        package, steps = self._model._package, self._conversation.steps
        require(shapes is None or isinstance(shapes, Mapping), "shapes must be a dict by input")
        valid = isinstance(conversations, Integral) and conversations > 0
        require(valid, f"conversations must be a positive integer, not {conversations!r}")
        given = {name: x.shape for name, x in self._conversation.extras.items()}
        ranges = stated_ranges(package.network.outline.shapes, given | dict(shapes or {}))
        if not (package.shipped and package.shipped.refusal):
            with importing():
                from .preparing import cover_steps

            with no_fork(), no_full_collections():
                cover_steps(package, steps.roles, ranges, steps.capacity)
                for width in WIDTHS if steps.can_widen else ():
                    if width < 2 * conversations:
                        steps.wide(width)
                package.store()

    def feed(
        self, ids: np.typing.ArrayLike = (), *, inputs_embeds: np.typing.ArrayLike | None = None
    ) -> np.ndarray:
        """Adds the tokens and then the vectors, and gives the logits for the token that follows.

        If it raises, the conversation stays as it was.
        """
        with self._lock:
            length = self.length
            try:
                self._add(ids, inputs_embeds)
                return self._conversation.logits()
            except BaseException:
                self._conversation.cut(length)
                raise

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        with self._lock:
            valid = isinstance(length, Integral) and 0 <= length <= self.length
            require(valid, f"length must be from 0 to {self.length}, not {length!r}")
            self._conversation.cut(int(length))

    def generate(
        self,
        ids: np.typing.ArrayLike = (),
        max_new_tokens: int | None = None,
        stop: Iterable[int] | int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        inputs_embeds: np.typing.ArrayLike | None = None,
        **controls: Any,
    ) -> Iterator[int]:
        """Adds the tokens, and yields those that follow, each as soon as it is known.

        An id in `stop` ends it: that one joins the conversation, but is not yielded. With a `temperature`
        above 0 tokens are drawn. The other `controls` are `logit_bias`, `repetition_penalty`,
        `presence_penalty`, `frequency_penalty`, `logits_hook`, `min_p` and `logprobs`.
        """
        steering = Controls.of(temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, **controls)
        with self._lock:
            return self._generating(self._reply(ids, max_new_tokens, stop, steering, inputs_embeds))

    def _generating(self, reply: Reply) -> Iterator[int]:
        while reply.left:
            with self._lock:
                tokens = reply.next()
            yield from tokens

    def beam_search(
        self,
        ids: np.typing.ArrayLike = (),
        max_new_tokens: int | None = None,
        stop: Iterable[int] | int | None = None,
        *,
        beams: int = 4,
        length_penalty: float = 1,
        early_stopping: bool = False,
        **controls: Any,
    ) -> list[Beam]:
        """Adds the tokens, and gives the likeliest replies, the best first. That one is added too."""
        valid = isinstance(beams, Integral) and 0 < beams <= _MOST_BEAMS
        require(valid, f"beams must be an integer from 1 to {_MOST_BEAMS}, not {beams!r}")
        valid = isinstance(length_penalty, Real) and abs(length_penalty) <= 16
        require(valid, f"length_penalty must be a number from -16 to 16, not {length_penalty!r}")
        require(
            not controls.keys() & _DRAWING, f"beam search draws nothing, and takes none of {sorted(_DRAWING)}"
        )
        require(max_new_tokens != 0, "beam search needs max_new_tokens of at least 1")
        steering = Controls.of(**controls)
        with self._lock:
            length = self.length
            try:
                reply = self._reply(ids, max_new_tokens, stop, steering)
                self._check_room(reply.left)
                rules = Rules(
                    int(beams), reply.left, reply.stop, length_penalty, bool(early_stopping), steering
                )
                best, *_ = found = search(self._conversation, rules, self._extend)
                self._add(best.tokens if best.stop is None else [*best.tokens, best.stop])
            except BaseException:
                self._conversation.cut(length)
                raise
        return found

    def _reply(
        self,
        ids: np.typing.ArrayLike,
        count: int | None,
        stop: Any,
        controls: Controls,
        vectors: np.typing.ArrayLike | None = None,
    ) -> Reply:
        check_count(count)
        ends = stop_ids(self.stop if stop is None else stop)
        controls.check_ids(self._vocabulary)
        require(
            self._embed or not self._takes_vectors,
            "the model takes inputs_embeds, so generating needs `embed`",
        )
        self._add(ids, vectors)
        if count is None:
            count = max(
                min(self.context_length - self.length, self._model._config.max_new_tokens or 2**62), 1
            )
        return Reply(self, int(count), ends, Sampler(controls, self.length))

    def _add(self, ids: np.typing.ArrayLike, inputs_embeds: np.typing.ArrayLike | None = None) -> None:
        tokens = self._checked(ids)
        vectors = self._embedded(tokens)
        if inputs_embeds is not None:
            require(self._takes_vectors, f"the model takes {self._ids.name!r}, and no inputs_embeds")
            vectors += self._as_rows(inputs_embeds)
            tokens += [NO_ID] * (len(vectors) - len(tokens))
        require(tokens or self.length, "a conversation cannot start without ids")
        self._check_room(len(tokens))
        self._conversation.vectors += vectors
        self._conversation.tokens += tokens

    def _extend(self, conversation: Conversation, token: int) -> None:
        conversation.vectors += self._embedded([token])
        conversation.tokens.append(token)

    def _checked(self, ids: np.typing.ArrayLike) -> list[int]:
        try:
            array = np.asarray(ids)
        except ValueError as error:
            raise InvalidArgumentError(f"ids must be one list of integers: {error}") from None
        require(array.dtype.kind in "iu" or not array.size, f"ids must be integers, not {array.dtype}")
        require(math.prod(array.shape[:-1]) == 1, f"ids must be one sequence, not of shape {array.shape}")
        tokens = array.ravel().tolist()
        for token in (min(tokens), max(tokens)) if tokens else ():
            require(0 <= token < self._vocabulary, f"id {token} is not among the {self._vocabulary} tokens")
        return tokens

    def _embedded(self, tokens: list[int]) -> list[np.ndarray]:
        if not (tokens and self._takes_vectors):
            return []
        if self._embed is None:
            raise InvalidArgumentError("the model takes inputs_embeds, so ids need the generator's `embed`")
        rows = self._as_rows(self._embed(np.array([tokens], np.int64)))
        require(len(rows) == len(tokens), f"embed gave {len(rows)} vectors for {len(tokens)} ids")
        return rows

    def _as_rows(self, vectors: np.typing.ArrayLike) -> list[np.ndarray]:
        array, size = np.array(as_input(vectors, self._ids)), self._ids.shape[2]
        fits = array.ndim >= 2 and math.prod(array.shape[:-2]) == 1 and size in (None, array.shape[-1])
        require(fits, f"inputs_embeds must have shape [length, {size}], not {array.shape}")
        return list(array.reshape(array.shape[-2:]))

    def _check_room(self, count: int) -> None:
        if self.length + count > self.context_length:
            raise InvalidArgumentError(
                f"the context holds {self.context_length} tokens: it has {self.length}, and no room "
                f"for {count} more. Rewind it, or start another"
            )


class Reply:
    """The tokens that a generator is writing."""

    def __init__(self, generator: Generator, count: int, stop: frozenset[int], sampler: Sampler) -> None:
        self.conversation, self.left, self.stop = generator._conversation, count, stop
        self._generator, self._sampler = generator, sampler

    def next(self, logits: np.ndarray | None = None) -> list[int]:
        """Writes one, and gives it unless it stops the reply. `logits` are a shared step's."""
        conversation = self.conversation
        self._generator._check_room(1)
        token = self._sampler(conversation.logits() if logits is None else logits, conversation.tokens)
        self._generator._extend(conversation, int(token))
        self.left = 0 if token in self.stop else self.left - 1
        return [] if token in self.stop else [token]


def check_count(count: object) -> None:
    valid = count is None or (isinstance(count, Integral) and int(count) >= 0)
    require(valid, f"max_new_tokens must be an integer from 0, not {count!r}")
