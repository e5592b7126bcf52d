"""From logits to a token."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from random import SystemRandom
from typing import Any

import numpy as np

from ..core.errors import InvalidArgumentError, require

_FIRST_SORTED = 256  # tokens; a nucleus is seldom larger, and sorting all would take longer than a step


class Token(int):
    """An id with its log-probability by the model's own logits, and those of the likeliest ids."""

    logprob: float
    top: dict[int, float]


@dataclass(frozen=True)
class Controls:
    """What steers the choice of tokens, in the order in which it applies."""

    logit_bias: Mapping[int, float] | None = None
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    logits_hook: Callable[[tuple[int, ...], np.ndarray], np.ndarray | None] | None = None
    temperature: float = 0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    logprobs: int | None = None

    @classmethod
    def of(cls, **given: Any) -> Controls:
        unknown = sorted(given.keys() - (names := [x.name for x in fields(cls)]))
        require(not unknown, f"{unknown} is not among the controls {names}")
        return cls(**given)

    def __post_init__(self) -> None:
        def check(name: str, kind: type, holds: Callable[[Any], bool], wanted: str) -> None:
            value = getattr(self, name)
            absent = value is None and getattr(Controls, name) is None
            require(
                absent or (isinstance(value, kind) and holds(value)),
                f"{name} must be {wanted}, not {value!r}",
            )

        check("logit_bias", Mapping, _is_bias, "a dict of token id to a number or -inf")
        check("repetition_penalty", Real, lambda x: 0 < x < math.inf, "a number above 0")
        check("presence_penalty", Real, math.isfinite, "a number")
        check("frequency_penalty", Real, math.isfinite, "a number")
        check("logits_hook", object, callable, "a function of the tokens and the logits")
        check("temperature", Real, lambda x: 0 <= x < math.inf, "a number from 0")
        check("top_k", Integral, lambda x: x > 0, "a positive integer")
        check("top_p", Real, lambda x: 0 < x <= 1, "above 0 and at most 1")
        check("min_p", Real, lambda x: 0 <= x <= 1, "from 0 to 1")
        check("seed", Integral, lambda x: True, "an integer")
        check("logprobs", Integral, lambda x: x >= 0, "an integer from 0")

    def check_ids(self, vocabulary: int) -> None:
        highest = max(self.logit_bias or (), default=0)
        require(
            highest < vocabulary, f"logit_bias has id {highest}, which is not among the {vocabulary} tokens"
        )

    def adjusted(self, logits: np.ndarray, tokens: Sequence[int], start: int) -> np.ndarray:
        """With the bias, the penalties and the hook. The reply has begun at `tokens[start]`."""
        counting = self.presence_penalty or self.frequency_penalty
        if not (self.logit_bias or self.repetition_penalty != 1 or counting or self.logits_hook):
            return logits
        logits = logits.astype(np.float32)
        if self.logit_bias:
            self.check_ids(logits.size)
            logits[list(self.logit_bias)] += np.array(list(self.logit_bias.values()), np.float32)
        if self.repetition_penalty != 1:
            seen, penalty = np.array(tokens, np.int64), np.float32(self.repetition_penalty)
            old = logits[seen := seen[seen >= 0]]
            logits[seen] = np.where(old < 0, old * penalty, old / penalty)
        if counting:
            written, counts = np.unique(np.array(tokens[start:], np.int64), return_counts=True)
            logits[written] -= self.presence_penalty + self.frequency_penalty * counts
        if self.logits_hook and (changed := self.logits_hook(tuple(tokens), logits)) is not None:
            shape, logits = logits.shape, np.asarray(changed)
            fits = logits.shape == shape and logits.dtype.kind == "f"
            require(
                fits,
                f"logits_hook must give None or floats of shape {shape}, not {logits.dtype}{logits.shape}",
            )
        return logits

    def candidates(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that may be drawn, and weights in proportion to their probabilities."""
        tokens = highest(logits, self.top_k) if self.top_k else np.arange(logits.size)
        with np.errstate(all="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - float(logits.max())) / self.temperature)
        if self.top_p is not None and self.top_p < 1:
            nucleus = _nucleus(weights, self.top_p * weights.sum())
            tokens, weights = tokens[nucleus], weights[nucleus]
        if self.min_p:  # the highest weight is 1
            tokens, weights = tokens[weights >= self.min_p], weights[weights >= self.min_p]
        return tokens, weights


def _is_bias(bias: Mapping[Any, Any]) -> bool:
    return all(
        isinstance(k, Integral) and int(k) >= 0 and isinstance(x, Real) and x < math.inf
        for k, x in bias.items()
    )


class Sampler:
    """Chooses the tokens of one reply, which begins after `start` tokens."""

    def __init__(self, controls: Controls, start: int = 0) -> None:
        self._controls, self._start, seed = controls, start, controls.seed
        # The system's numbers have no state that a fork would copy.
        self._random = SystemRandom() if seed is None else np.random.default_rng(int(seed) % 2**64)

    def __call__(self, logits: np.ndarray, tokens: Sequence[int] = ()) -> int:
        controls = self._controls
        adjusted = controls.adjusted(logits, tokens, self._start)
        chosen = int(adjusted.argmax())  # a NaN, if there is one
        if not math.isfinite(adjusted[chosen]):
            whose = (
                "the model's highest logit" if adjusted is logits else "after the controls, the highest logit"
            )
            raise InvalidArgumentError(f"{whose} is {adjusted[chosen]}")
        if controls.temperature:
            candidates, weights = controls.candidates(adjusted)
            sums = weights.cumsum()
            chosen = int(candidates[sums[:-1].searchsorted(self._random.random() * sums[-1], "right")])
        if controls.logprobs is None:
            return chosen
        token, logprobs = Token(chosen), log_softmax(logits)
        token.logprob = float(logprobs[chosen])
        token.top = {int(x): float(logprobs[x]) for x in highest(logprobs, int(controls.logprobs))}
        return token


def stop_ids(stop: Iterable[int] | int) -> frozenset[int]:
    try:
        return frozenset(map(operator.index, stop if isinstance(stop, Iterable) else [stop]))
    except TypeError:
        raise InvalidArgumentError(f"stop must be token ids, not {stop!r}") from None


def log_softmax(logits: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        shifted = logits.astype(np.float32, copy=False) - np.float32(logits.max())
        return shifted - np.log(np.exp(shifted).sum())


def highest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, the highest first."""
    count = min(count, values.size)
    places = np.argpartition(values, -count)[values.size - count :]
    return places[np.argsort(-values[places], kind="stable")]


def _nucleus(weights: np.ndarray, least: float) -> np.ndarray:
    """The places of the fewest weights that add up to `least`."""
    places = highest(weights, _FIRST_SORTED)
    if weights[places].sum() < least:
        places = highest(weights, weights.size)
    return places[: weights[places].cumsum().searchsorted(least) + 1]
