"""From logits to a token."""

from __future__ import annotations

import math
from numbers import Integral, Real
from random import SystemRandom

import numpy as np

from ..errors import require

_FIRST_SORTED = 256  # tokens; a nucleus is seldom larger, and sorting all would take longer than a step


class Sampler:
    def __init__(self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        valid = isinstance(temperature, Real) and 0 <= temperature < math.inf
        require(valid, f"temperature must be a number from 0, not {temperature!r}")
        valid = top_k is None or (isinstance(top_k, Integral) and top_k > 0)
        require(valid, f"top_k must be a positive integer, not {top_k!r}")
        valid = top_p is None or (isinstance(top_p, Real) and 0 < top_p <= 1)
        require(valid, f"top_p must be above 0 and at most 1, not {top_p!r}")
        require(seed is None or isinstance(seed, Integral), f"seed must be an integer, not {seed!r}")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        # The system's numbers have no state that a fork would copy.
        self._random = SystemRandom() if seed is None else np.random.default_rng(int(seed) % 2**64)

    def __call__(self, logits: np.ndarray) -> int:
        best = int(logits.argmax())  # a NaN, if there is one
        require(math.isfinite(logits[best]), f"the model's highest logit is {logits[best]}")
        if not self._temperature:
            return best
        tokens = _highest(logits, self._top_k) if self._top_k else np.arange(logits.size)
        with np.errstate(all="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - float(logits[best])) / self._temperature)
        if self._top_p is not None and self._top_p < 1:
            nucleus = _nucleus(weights, self._top_p * weights.sum())
            tokens, weights = tokens[nucleus], weights[nucleus]
        sums = weights.cumsum()
        return int(tokens[sums[:-1].searchsorted(self._random.random() * sums[-1], "right")])


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, the highest first."""
    places = np.argpartition(values, -min(count, values.size))[-count:]
    return places[np.argsort(-values[places], kind="stable")]


def _nucleus(weights: np.ndarray, least: float) -> np.ndarray:
    """The places of the fewest weights that add up to `least`."""
    places = _highest(weights, _FIRST_SORTED)
    if weights[places].sum() < least:
        places = _highest(weights, weights.size)
    return places[: weights[places].cumsum().searchsorted(least) + 1]
