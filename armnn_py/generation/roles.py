"""Which of a decoder's inputs and outputs is what, by its config or the names that exporters give them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..core.errors import InvalidArgumentError, require
from ..core.sizes import dims
from ..runtime.package import Outline

_IDS = ("input_ids", "decoder_input_ids")
_EMBEDS = ("inputs_embeds", "decoder_inputs_embeds")
_MASKS = ("decoder_attention_mask", "attention_mask")
_POSITIONS = ("position_ids", "cache_position")
_BRANCH = "use_cache_branch"
# past_key_values.0.key and present.0.key; past_key_self_0 and present_key_self_0; past_0 and present_0
_PAST = re.compile(r"past(?:_key_values)?([._].+|)")
_CROSS = re.compile(r"[._](encoder|cross)[._]")
_STATE = re.compile(r"conv|recurrent|ssm")


class Roles(NamedTuple):
    ids: str  # or their vectors, [batch, length, size]
    logits: str
    mask: str | None
    positions: tuple[str, ...]
    branch: str | None  # the input that tells a merged decoder whether there is a past
    growing: dict[str, str]  # each past with its present. Positions are the last axis but one.
    kept: dict[str, str]  # those of cross attention, which the first step computes for all
    states: dict[str, str]  # those of a fixed size, which each step replaces
    extras: tuple[str, ...]
    head_size: int | None  # for the pasts whose last size is free


def find_roles(
    outline: Outline, extras: Collection[str] | None, head_size: int | None, stated: Mapping[str, str]
) -> Roles:
    """`extras` are the inputs that the caller gives; with None, all that have no role.

    `stated` has the names that genai_config.json gives, which come before the usual ones.
    """
    inputs, outputs, given = outline.given, outline.results, extras or ()
    unknown = [name for name in given if name not in inputs]
    require(not unknown, f"inputs names {unknown}, but the model's inputs are {_some(list(inputs))}")
    free = [name for name in inputs if name not in given]

    def named(role: str, usual: Sequence[str], rank: int | None = None) -> list[str]:
        names = dict.fromkeys([stated.get(role, ""), *usual])
        return [name for name in names if name in free and rank in (None, inputs[name].rank)]

    tokens = [name for name in named("input_ids", _IDS, 2) if inputs[name].dtype.kind == "i"]
    if (ids := next(iter(tokens + named("inputs_embeds", _EMBEDS, 3)), None)) is None:
        raise InvalidArgumentError(f"the model has no input_ids [batch, length] among {_some(free)}")
    pairs, kinds = {}, {}
    for name in free:
        if found := _presents_of(name, stated):
            kinds[name], *names = found
            require(
                any(x in outputs for x in names),
                f"the input {name!r} has no output {names[0]!r}: give it in `inputs`",
            )
            pairs[name] = next(x for x in names if x in outputs)
    branch = _BRANCH if _BRANCH in free else None
    kept = {past: present for past, present in pairs.items() if _CROSS.search(past)}
    states = {past: present for past, present in pairs.items() if _STATE.search(kinds[past])}
    growing = {past: present for past, present in pairs.items() if past not in kept | states}
    for name in states:
        shape = inputs[name].shape
        require(
            dims.is_fixed(*shape[1:]),
            f"the state {name!r} of shape {shape} is free: fix it with input_shapes",
        )
    require(
        growing or states,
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
    usual = [name for name in (stated.get("logits"), "logits") if name in outputs]
    logits = usual[0] if usual else others[0] if len(others) == 1 else None
    if logits is None or outputs[logits].rank not in (2, 3):
        raise InvalidArgumentError(f"the model has no logits [batch, length, tokens] among {_some(others)}")
    mask = next(iter(named("attention_mask", _MASKS, 2)), None)
    positions = tuple(named("position_ids", _POSITIONS))
    missing = [name for name in free if name not in (ids, mask, branch, *positions, *pairs)]
    require(
        extras is None or not missing, f"nothing says what {_some(missing)} should be: give them in `inputs`"
    )
    own = tuple(sorted([*given, *missing]))
    return Roles(ids, logits, mask, positions, branch, growing, kept, states, own, head_size)


def _presents_of(name: str, stated: Mapping[str, str]) -> list[str]:
    """If the input is a past: a text that tells its kind, and then the names that its present may have."""
    for role, pattern in stated.items():
        present = role.startswith("past_") and stated.get(role.replace("past", "present", 1))
        if present and (match := re.fullmatch(re.escape(pattern).replace("%d", r"(\d+)", 1), name)):
            return [role, present.replace("%d", "".join(match.groups()))]
    match = _PAST.fullmatch(name)
    return [name, f"present{match[1]}", f"present_key_values{match[1]}"] if match else []


def _some(names: Sequence[str]) -> str:
    return f"{list(names[:6])}" + (f" and {len(names) - 6} more" if len(names) > 6 else "")
