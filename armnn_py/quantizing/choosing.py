"""Which options to take: the most time saved within the budget."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.tensor_info import DataType
from ..graph import Graph, Tensor
from .calibration import log
from .judging import Judge, Metric, loaded, unused_prefix
from .options import Option
from .samples import Kept
from .writing import rewritten

_RANKING_CYCLES = 2e10  # of float products, for measuring the options one by one
_FEWEST_RANKING, _MOST_RANKING = 4, 36  # samples
_TRIALS = 6
_ALIKE = 2  # the most by which the predicted squared errors of like trials differ
_CLOSE_ENOUGH = 0.92  # of the budget


class Selection(NamedTuple):
    options: frozenset[Option]
    error: float  # on the samples set aside
    bound: float


class Chooser:
    def __init__(
        self, graph: Graph, byte: DataType, kept: Kept, metric: Metric | None, float_cycles: float
    ) -> None:
        self._graph, self._byte, self._kept, self._float_cycles = graph, byte, kept, float_cycles
        self._judge = Judge(graph, [*kept.aside, *kept.seen], metric)
        self._tried: dict[frozenset[Option], Selection] = {}
        self.squares: dict[Option, np.ndarray] = {}  # what each alone adds to each output's squared error

    def graph_with(self, options: Iterable[Option]) -> Graph:
        return rewritten(self._graph, [form for option in options for form in option.forms], self._byte)

    def tried(self, options: Iterable[Option]) -> Selection:
        """Runs the very network that would be returned. A rare large error counts in any sample."""
        if (chosen := frozenset(options)) not in self._tried:
            errors, aside = self._judge.errors(loaded(self.graph_with(chosen))), len(self._kept.aside)
            unseen = errors.of(slice(aside))
            self._tried[chosen] = Selection(chosen, unseen.error, max(unseen.bound, errors.bound))
            log.info("with %d region(s) quantized the error is %.3g", len(chosen), unseen.error)
        return self._tried[chosen]

    def best(self, options: Sequence[Option], budget: float) -> Selection:
        """Errors are taken to add up in squares. Trials correct the allowance for how far that is off."""
        fastest = _fastest(options)
        if (trial := self.tried(fastest)).bound <= budget or not options:
            return trial
        self._measure(fastest)
        costly = np.median([self.squares[option].max() for option in fastest])
        gentler = {option.region for option in fastest if self.squares[option].max() >= costly}
        self._measure([x for x in options if x not in self.squares and x.region in gentler])
        ranked, passed, failed, allowance = _ranked(self.squares), 0.0, np.inf, self._predicted(trial)
        for turn in range(4 * _TRIALS):
            if (bound := self._pooled(trial)) <= budget:
                passed = allowance
            else:
                failed = self._predicted(trial)
                passed *= passed < failed
            settled = turn >= _TRIALS or _CLOSE_ENOUGH * budget <= bound <= budget
            if settled and any(x.options for x in self._passing(budget)):
                break
            allowance = min(allowance, failed) * min(0.95 * (budget / max(bound, 1e-30)) ** 2, 16)
            if not passed < allowance < failed:
                allowance = np.sqrt(passed * failed) if passed else failed / 2
            trial = self.tried(_within(ranked, self.squares, allowance / 2 ** max(turn - _TRIALS, 0)))
        return max(self._passing(budget), key=lambda x: _saved(x.options), default=None) or self.tried([])

    def _passing(self, budget: float) -> list[Selection]:
        return [trial for trial in self._tried.values() if self._pooled(trial) <= budget]

    def _pooled(self, trial: Selection) -> float:
        """Where errors are rare and large, one of many trials is lucky. So those like it count against it."""
        if not trial.options:
            return trial.bound
        own = self._predicted(trial)
        ratios = [(x.bound, own / self._predicted(x)) for x in self._tried.values() if x.options]
        alike = [bound**2 * ratio for bound, ratio in ratios if 1 / _ALIKE <= ratio <= _ALIKE]
        return max(trial.bound, float(np.sqrt(np.mean(alike))))

    def _predicted(self, choice: Selection) -> float:
        return float(np.max(sum(x for option, x in self.squares.items() if option in choice.options)))

    def _measure(self, options: Sequence[Option]) -> None:
        """Each alone, in one network with a switch for each. At most half the samples set aside are used."""
        if not options:
            return
        count = int(
            np.clip(_RANKING_CYCLES / self._float_cycles / len(options), _FEWEST_RANKING, _MOST_RANKING)
        )
        aside = self._kept.aside[: min(count // 3, len(self._kept.aside) // 2)]
        judge = Judge(self._graph, [*aside, *self._kept.seen[: count - len(aside)]], None)
        prefix = unused_prefix(self._graph)
        names = {option: f"{prefix}{number}" for number, option in enumerate(options)}
        switches = {p.layer: name for option, name in names.items() for p in option.products}
        forms = [form for option in options for form in option.forms]
        model = loaded(rewritten(self._graph, forms, self._byte, switches))
        for number, option in enumerate(options):
            log.info("measuring what region %d of %d loses", number + 1, len(options))
            settings = {name: np.array([other is option], np.float32) for other, name in names.items()}
            self.squares[option] = judge.errors(model, settings).squares + 1e-14


def _saved(options: Iterable[Option]) -> float:
    return sum(sorted(option.saved for option in options))


def _fastest(options: Sequence[Option]) -> list[Option]:
    return list({option.region: option for option in sorted(options, key=lambda x: x.saved)}.values())


def _ranked(squares: Mapping[Option, np.ndarray]) -> list[Option]:
    """By time saved for error added, over the float form or any slower option of the region."""

    def worth(option: Option) -> float:
        slower = [x for x in squares if x.region is option.region and x.saved < option.saved]
        steps = [
            (option.saved, squares[option]),
            *((option.saved - x.saved, squares[option] - squares[x]) for x in slower),
        ]
        return min(saved / max(added.max(), 1e-14) for saved, added in steps)

    return sorted(squares, key=worth, reverse=True)


def _within(ranked: Sequence[Option], squares: Mapping[Option, np.ndarray], allowance: float) -> list[Option]:
    chosen: dict[Tensor, Option] = {}
    total = np.zeros(1)
    for option in ranked:
        old = chosen.get(option.region)
        new_total = total + squares[option] - (squares[old] if old else 0)
        if new_total.max() <= allowance and option.saved > (old.saved if old else 0):
            chosen[option.region], total = option, new_total
    return list(chosen.values())
