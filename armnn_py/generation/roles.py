"""Which of a decoder's inputs and outputs is what, by the names that exporters give them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .. import dims
from ..errors import InvalidArgumentError, require
from ..runtime.package import Outline

_IDS = ("input_ids", "decoder_input_ids")
_MASKS = ("decoder_attention_mask", "attention_mask")
_POSITIONS = ("position_ids", "cache_position")
_BRANCH = "use_cache_branch"
# past_key_values.0.key and present.0.key; past_key_self_0 and present_key_self_0; past_0 and present_0
_PAST = re.compile(r"past(?:_key_values)?([._].+|)")
_CROSS = re.compile(r"[._](encoder|cross)[._]")


class Roles(NamedTuple):
    ids: str
    logits: str
    mask: str | None
    positions: tuple[str, ...]
    branch: str | None  # the input that tells a merged decoder whether there is a past
    growing: dict[str, str]  # each past with its present. Positions are the last axis but one.
    kept: dict[str, str]  # those of cross attention, which the first step computes for all
    extras: tuple[str, ...]
    head_size: int | None  # for the pasts whose last size is free


def find_roles(outline: Outline, extras: Collection[str] | None, head_size: int | None) -> Roles:
    """`extras` are the inputs that the caller gives; with None, all that have no role."""
    inputs, outputs, given = outline.given, outline.results, extras or ()
    unknown = [name for name in given if name not in inputs]
    require(not unknown, f"inputs names {unknown}, but the model's inputs are {_some(list(inputs))}")
    free = [name for name in inputs if name not in given]
    ids = next((name for name in _IDS if name in free), None)
    if ids is None or inputs[ids].rank != 2 or inputs[ids].dtype.kind != "i":
        raise InvalidArgumentError(f"the model has no input_ids [batch, length] among {_some(free)}")
    pairs = {}
    for name in free:
        if match := _PAST.fullmatch(name):
            names = [f"present{match[1]}", f"present_key_values{match[1]}"]
            require(any(x in outputs for x in names), f"the input {name!r} has no output {names[0]!r}")
            pairs[name] = next(x for x in names if x in outputs)
    branch = _BRANCH if _BRANCH in free else None
    kept = {past: present for past, present in pairs.items() if _CROSS.search(past)}
    growing = {past: present for past, present in pairs.items() if past not in kept}
    require(
        growing,
        f"the model has no cache: none of {_some(free)} is named like past_key_values.0.key. "
        "Export it with its past",
    )
    require(branch or not kept, f"no step of this model computes {_some(list(kept))}: give them in `inputs`")
    for name in growing:
        shape = inputs[name].shape
        require(len(shape) >= 3 and not dims.is_fixed(shape[-2]), f"{name!r} of shape {shape} cannot grow")
        require(
            head_size or dims.is_fixed(shape[-1]),
            f"the last size of {name!r} is free, and no config beside the model gives a head_size: "
            "fix it with input_shapes",
        )
    if all(dims.is_fixed(inputs[name].shape[-1]) for name in growing):
        head_size = None
    others = [name for name in outputs if not name.startswith("present")]
    logits = "logits" if "logits" in outputs else others[0] if len(others) == 1 else None
    if logits is None or outputs[logits].rank not in (2, 3):
        raise InvalidArgumentError(f"the model has no logits [batch, length, tokens] among {_some(others)}")
    mask = next((name for name in _MASKS if name in free and inputs[name].rank == 2), None)
    positions = tuple(name for name in _POSITIONS if name in free)
    missing = [name for name in free if name not in (ids, mask, branch, *positions, *pairs)]
    require(
        extras is None or not missing, f"nothing says what {_some(missing)} should be: give them in `inputs`"
    )
    own = tuple(sorted([*given, *missing]))
    return Roles(ids, logits, mask, positions, branch, growing, kept, own, head_size)


def _some(names: Sequence[str]) -> str:
    return f"{list(names[:6])}" + (f" and {len(names) - 6} more" if len(names) > 6 else "")
