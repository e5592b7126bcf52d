"""Execution providers. There is one, and its options are keywords of `ann.load`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.drop_ins import LOAD_OPTIONS

CPU = "CPUExecutionProvider"

default_load_options: dict[str, Any] = {}  # set by `install`
global_options: dict[str, Any] = {}  # "seed" and the shared pool's "threads", set by the module's functions


def chosen_options(
    providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Any]:
    """A provider is a name, or a name and its options. Any other than ours is passed over with a warning."""
    if providers is None:
        return {}
    entries = [providers] if isinstance(providers, str) else list(providers)
    options = [options] if isinstance(options, Mapping) else options
    if options and len(options) != len(entries):
        warnings.warn("'provider_options' is passed over: it must have an entry a provider", stacklevel=4)
        options = None
    chosen = {}
    for entry, given in zip(entries, options or [{}] * len(entries), strict=True):
        name, given = (entry, given) if isinstance(entry, str) else entry
        if name == CPU:
            chosen = {key: value for key, value in (given or {}).items() if key in LOAD_OPTIONS}
        else:
            warnings.warn(f"Specified provider {name!r} is not available: {CPU!r} is used", stacklevel=4)
    return chosen
