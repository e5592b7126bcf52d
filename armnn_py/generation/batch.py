"""Many conversations at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..api.model import Model
from ..core.errors import ArmnnError, InvalidArgumentError, require
from .conversation import stepped_together
from .generator import Embed, Generator, Inputs, Reply, check_count
from .sampling import Controls, stop_ids
from .stepping import WIDTHS


class BatchError(InvalidArgumentError):
    """Some prompts of a batch have failed. The others were not disturbed."""

    results: list[list[int]]  # each prompt's tokens, as far as it got
    errors: dict[int, ArmnnError]  # by the prompt's number


def generate_batch(
    model: Model,
    prompts: Iterable[np.typing.ArrayLike],
    max_new_tokens: int | None,
    stop: Iterable[int] | int | None = None,
    *,
    inputs: Inputs | Sequence[Inputs] | None = None,
    context_length: int | None = None,
    embed: Embed | None = None,
    **controls: Any,
) -> list[list[int]]:
    """Gives what `Generator.generate` yields for each prompt, sooner: their steps read the weights once.

    `inputs` is for all prompts, or a list with each one's. Prompt i draws with `seed + i`.
    If some prompts fail, the others are finished, and a `BatchError` has all results.
    """
    require(
        isinstance(model, Model), f"generate_batch takes the result of load, not a {type(model).__name__}"
    )
    require(isinstance(prompts, Iterable) and not isinstance(prompts, str), "prompts must be lists of ids")
    prompts, steering = list(prompts), Controls.of(**controls)
    each: Any = [inputs] * len(prompts) if inputs is None or isinstance(inputs, Mapping) else inputs
    fits = isinstance(each, Sequence) and len(each) == len(prompts)
    require(fits, f"inputs must be a dict, or a list of {len(prompts)}")
    check_count(max_new_tokens)
    ends = None if stop is None else stop_ids(stop)
    results, errors = [list[int]() for _ in prompts], dict[int, ArmnnError]()
    waiting, active = list(reversed(range(len(prompts)))), dict[int, Reply]()
    while waiting or active:
        while waiting and len(active) < WIDTHS[-1]:
            number = waiting.pop()
            own = (
                steering
                if steering.seed is None
                else dataclasses.replace(steering, seed=steering.seed + number)
            )
            try:
                generator = Generator(model, each[number], context_length=context_length, embed=embed)
                active[number] = generator._reply(prompts[number], max_new_tokens, ends, own)
            except ArmnnError as error:
                errors[number] = error
        active = {number: reply for number, reply in active.items() if reply.left}
        logits = stepped_together([reply.conversation for reply in active.values()])
        for number, reply in list(active.items()):
            try:
                results[number] += reply.next(logits.get(reply.conversation))
            except ArmnnError as error:
                errors[number] = error
            if number in errors or not reply.left:
                del active[number]
    if errors:
        first = min(errors)
        failure = BatchError(
            f"{len(errors)} of {len(prompts)} prompts failed. Prompt {first}: {errors[first]}"
        )
        failure.results, failure.errors = results, errors
        raise failure from errors[first]
    return results
