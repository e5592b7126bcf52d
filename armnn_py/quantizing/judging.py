"""How far a network's outputs are from the float model's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..api.model import Model, load
from ..core.cpus import default_threads
from ..core.errors import require
from ..graph import Graph
from ..network import network_of
from .samples import Feed

Metric: TypeAlias = Callable[[Any, Any], float]
_STANDARD_ERRORS = 3
_FAINT = 0.02  # of the usual norm: an output that is fainter in one sample counts as that strong


def loaded(graph: Graph) -> Model:
    """On one thread, so that no rounding depends on the number of cores. Samples share those out instead."""
    return load(network_of(graph), threads=1, seed=0)


def unused_prefix(graph: Graph) -> str:
    return "#" * (1 + max(map(len, (*graph.inputs, *graph.outputs)), default=0))


class Errors(NamedTuple):
    """Each has a row for each sample, and the first two a column for each output."""

    distances: np.ndarray  # squared
    norms: np.ndarray  # squared, of the float outputs
    scores: np.ndarray | None  # by the user's metric

    def of(self, samples: slice) -> Errors:
        scores = None if self.scores is None else self.scores[samples]
        return Errors(self.distances[samples], self.norms[samples], scores)

    @property
    def squares(self) -> np.ndarray:
        """Each output's relative error, squared. Those of independent causes add up."""
        return _ratio(self.distances.sum(0), self.norms.sum(0))

    @property
    def error(self) -> float:
        return float(np.sqrt(self.squares.max()) if self.scores is None else self.scores.mean())

    @property
    def bound(self) -> float:
        """What other samples should keep to: the error, plus a few of its jackknife standard errors.

        Nor may a few strong samples hide the others, so the mean of the samples' own errors counts too.
        """
        count = len(self.distances)
        if self.scores is not None:
            return float(self.scores.mean() + _STANDARD_ERRORS * self.scores.std() / np.sqrt(count - 1))
        without = np.sqrt(_ratio(*(np.maximum(x.sum(0) - x, 0) for x in self[:2])))
        together = np.sqrt(self.squares) + _STANDARD_ERRORS * without.std(0) * np.sqrt(count - 1)
        each = np.sqrt(_ratio(self.distances, np.maximum(self.norms, _FAINT**2 * self.norms.mean(0))))
        return float(np.maximum(together, each.mean(0)).max())


def _ratio(distances: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return np.minimum(distances / np.maximum(norms, 1e-60), 1e6)


class _Expected:
    """One output of the float model, for one sample."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, finite = values, np.isfinite(values)
        self._finite = ... if finite.all() else finite
        self._right = values[self._finite].astype(np.float32, copy=False).ravel()
        self._norm = _square(self._right)

    def squares(self, actual: np.ndarray) -> tuple[float, float]:
        """Of the distance and the norm. Another shape, or a NaN or infinity that moves, is wholly wrong."""
        if actual.shape == self.values.shape and (
            self._finite is ...
            or np.array_equal(actual[~self._finite], self.values[~self._finite], equal_nan=True)
        ):
            distance = _square(actual[self._finite].ravel() - self._right)
            if np.isfinite(distance):
                return distance, self._norm
        return max(
            self._norm, _square(np.nan_to_num(actual.ravel().astype(np.float32), posinf=0, neginf=0))
        ) or 1.0, self._norm


def _square(values: np.ndarray) -> float:
    return float(np.einsum("i,i->", values, values, dtype=np.float64))


class Judge:
    def __init__(self, graph: Graph, feeds: Sequence[Feed], metric: Metric | None) -> None:
        self._feeds, self._metric, self._names = feeds, metric, list(graph.results)
        self._has_state = bool(graph.initial_state)
        self._expected = self._each(loaded(graph), {}, lambda _, outputs: list(map(_Expected, outputs)))

    def _each(self, model: Model, more: Feed, use: Callable[[int, Any], Any]) -> list[Any]:
        """A model with state meets the samples in their order."""

        def run(number: int) -> Any:
            results = model.run(self._feeds[number] | more)
            with np.errstate(all="ignore"):
                return use(number, [results[name] for name in self._names])

        model.reset_state()
        first = run(0)  # it makes the plan that the others would wait for
        pool = ThreadPoolExecutor(1 if self._has_state or self._metric else default_threads())
        try:
            return [first, *pool.map(run, range(1, len(self._feeds)))]
        finally:
            pool.shutdown(cancel_futures=True)

    def errors(self, model: Model, switches: Mapping[str, Any] = {}) -> Errors:
        metric = self._metric

        def compared(number: int, outputs: list[np.ndarray]) -> tuple[Any, float]:
            expected = self._expected[number]
            score = _score(metric, [x.values for x in expected], outputs) if metric else 0
            return list(map(_Expected.squares, expected, outputs)), score

        squares, scores = zip(*self._each(model, dict(switches), compared), strict=True)
        distances, norms = np.moveaxis(np.array(squares), -1, 0)
        return Errors(distances, norms, np.array(scores) if metric else None)


def _score(metric: Metric, expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    """The metric gets what calling a model gives."""
    copies = [x.copy() for x in expected]
    score = metric(*(x[0] if len(x) == 1 else tuple(x) for x in (copies, actual)))
    valid = np.size(score) == 1 and np.asarray(score).dtype.kind in "biuf" and not np.isnan(score)
    require(valid, f"the metric must give one number, not {score!r:.80}")
    return float(np.asarray(score).item())
