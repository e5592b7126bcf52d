"""Requests whose sizes come from ranges."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from ..core.errors import require
from ..core.sizes.dims import symbol_name
from ..runtime.arguments import specs_of
from .inputs import input_words, random_input
from .options import Runnable, read_runnable, with_ranges_free


def read_stream(
    args: argparse.Namespace, shapes: dict[str, tuple[Any, ...]]
) -> tuple[Runnable, list[dict[str, np.ndarray]]]:
    """The network with the ranges left free, and seeded requests. Dimensions of one name get one size."""
    require(not input_words(args), "a range of sizes runs on random data, and takes no input")
    network, rng = read_runnable(args, with_ranges_free(shapes)), np.random.default_rng(0)
    drawn: dict[str | None, list[int]] = {}
    for name, shape in shapes.items():
        for axis, (sizes, declared) in enumerate(zip(shape, network.inputs[name].shape, strict=True)):
            if isinstance(sizes, range):
                require(
                    symbol_name(declared),
                    f"axis {axis} of {name!r} is fixed at {declared}, so it takes no range",
                )
                picks = rng.choice(len(sizes), args.requests, replace=len(sizes) < args.requests)
                drawn.setdefault(symbol_name(declared), [sizes[pick] for pick in picks])

    def request(number: int) -> dict[str, np.ndarray]:
        arrays = {}
        for spec in specs_of(network.inputs):
            names = map(symbol_name, network.inputs[spec.name].shape)
            shape = [
                drawn[name][number] if name in drawn else size
                for name, size in zip(names, spec.shape, strict=True)
            ]
            if number:  # the first has warned of dimensions that stay free
                shape = [1 if size is None else size for size in shape]
            arrays[spec.name] = random_input(spec._replace(shape=tuple(shape)), rng)
        return arrays

    return network, list(map(request, range(args.requests)))
