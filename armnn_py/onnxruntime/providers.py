"""Execution providers. There is one, and its options are keywords of `ann.load`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

CPU = "CPUExecutionProvider"
LOAD_OPTIONS = (
    "backends",
    "threads",
    "precision",
    "fast_math",
    "device",
    "tune",
    "tuning_file",
    "cache",
    "trust_compiled",
)

default_load_options: dict[str, Any] = {}  # set by `install`


def chosen_options(
    providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Any]:
    """A provider is a name, or a name and its options. Any other than ours is passed over with a warning."""
    if providers is None:
        return {}
    if isinstance(providers, str) or (options and len(options) != len(providers)):
        raise ValueError("'providers' must be a list, and 'provider_options' one of the same length")
    chosen = {}
    for entry, given in zip(providers, options or [{}] * len(providers), strict=True):
        name, given = (entry, given) if isinstance(entry, str) else entry
        if name == CPU:
            chosen = {key: value for key, value in (given or {}).items() if key in LOAD_OPTIONS}
        else:
            warnings.warn(f"Specified provider {name!r} is not available: {CPU!r} is used", stacklevel=4)
    return chosen
