"""Beam search, by the rules of Transformers' `generate`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.errors import require
from .conversation import Conversation, stepped_together
from .sampling import Controls, highest, log_softmax


class Beam(NamedTuple):
    tokens: list[int]  # without the id that stopped it
    score: float  # the sum of the log-probabilities, over `length ** length_penalty`; both count that id
    stop: int | None  # None if it was cut off


class Rules(NamedTuple):
    beams: int
    most: int  # new tokens
    stop: frozenset[int]
    length_penalty: float
    early_stopping: bool
    controls: Controls


class _Candidate(NamedTuple):
    total: float  # of the log-probabilities
    parent: Conversation
    token: int


def search(root: Conversation, rules: Rules, extend: Callable[[Conversation, int], None]) -> list[Beam]:
    """Gives the best first. `root` keeps its tokens."""
    start, finished = len(root.tokens), list[Beam]()
    logits, spare = {root: root.logits()}, [Conversation(root.steps, root.extras) for _ in range(rules.beams)]
    running = {root: 0.0}
    for length in range(1, rules.most + 1):
        going_on, divisor = list[_Candidate](), length**rules.length_penalty
        for rank, each in enumerate(_candidates(running, logits, rules, start)):
            stops = each.token in rules.stop
            if not stops and length < rules.most:
                going_on.append(each)
            elif rank < rules.beams:
                tokens = each.parent.tokens[start:] + [each.token] * (not stops)
                finished.append(Beam(tokens, each.total / divisor, each.token if stops else None))
        finished = sorted(finished, key=lambda beam: -beam.score)[: rules.beams]
        if not going_on or (
            len(finished) == rules.beams
            and (rules.early_stopping or going_on[0].total / divisor <= finished[-1].score)
        ):
            break
        going_on = going_on[: rules.beams]
        running = dict(zip(_branched(going_on, spare, start), (x.total for x in going_on), strict=True))
        for conversation, each in zip(running, going_on, strict=True):
            extend(conversation, each.token)
        logits = stepped_together(list(running), in_step=True)
        logits |= {x: x.logits() for x in running if x not in logits}
    require(finished, "after the controls, no token is possible")
    return finished


def _candidates(
    running: dict[Conversation, float], logits: dict[Conversation, np.ndarray], rules: Rules, start: int
) -> list[_Candidate]:
    """The best first, and so many that enough go on even if each beam's best are the ids that stop."""
    count, found = max(2, 1 + len(rules.stop)) * rules.beams, []
    for parent, total in running.items():
        scores = rules.controls.adjusted(log_softmax(logits[parent]), parent.tokens, start)
        require(scores.max() < math.inf, f"the highest log-probability is {scores.max()}")
        best = highest(scores, count)
        pairs = zip(scores[best].tolist(), best.tolist(), strict=True)
        found += [_Candidate(total + score, parent, token) for score, token in pairs if score > -math.inf]
    return sorted(found, key=lambda x: -x.total)[:count]


def _branched(chosen: list[_Candidate], pool: list[Conversation], start: int) -> list[Conversation]:
    """A parent's first child takes its place. Others take an ended beam's, and copy what differs."""
    parents = {x.parent for x in chosen}
    free, taken = [x for x in pool if x not in parents], list[Conversation]()
    for each in chosen:
        if each.parent in pool and each.parent not in taken:
            taken.append(each.parent)
        else:
            taken.append(child := free.pop())
            child.become(each.parent, child.positions_like(each.parent, start))
    return taken
