"""A compiled file in the place of a network, for the commands that only run a model."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..api.model import Model, load_compiled
from ..core.description import Description
from ..core.errors import require
from ..core.input_shapes import fixed_dimensions
from ..core.sizes.dims import symbol_name
from ..core.sources import is_compiled_file
from ..core.tensor_info import DataType, TensorInfo
from .terminal import log

_DECIDED = ("signature", "precision", "fast_math", "device", "tune", "tuning_file")  # when a file is compiled
_FRAME = {"frame rows": 1080, "frame columns": 1920}  # of random data, for a file that takes frames


class CompiledModel(NamedTuple):
    """It has a network's `inputs`, in which some free dimensions may have been fixed."""

    model: Model
    inputs: Mapping[str, TensorInfo]

    @property
    def description(self) -> Description:
        return self.model._description

    def with_shapes(self, shapes: Mapping[str, Sequence[int | None]]) -> CompiledModel:
        bound = fixed_dimensions({name: info.shape for name, info in self.inputs.items()}, shapes)
        return self._replace(inputs={k: x.with_shape(map(bound, x.shape)) for k, x in self.inputs.items()})

    def smallest(self) -> CompiledModel:
        """For random data: each free dimension gets the least size, but for 0, that the file serves."""
        shipped = self.model._package.shipped
        ranges = shipped.ranges if shipped else {}
        least = {name: first or min(step, last) for name, (first, last, step) in ranges.items()} | _FRAME
        shapes = {
            name: tuple(n if type(n) is int else least.get(str(symbol_name(n)), 1) for n in x.shape)
            for name, x in self.inputs.items()
            if not x.is_fixed
        }
        for name, shape in shapes.items():
            log.warning("input %r has free dimensions: using %s; --input-shape sets them", name, shape)
        return self.with_shapes(shapes)


def add_trust_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-compiled", action="store_true", help="also open a compiled file, which is a program"
    )


def is_trusted(args: argparse.Namespace) -> bool:
    """Whether the model is a compiled file that may be opened. The parsers refuse any other."""
    return getattr(args, "trust_compiled", False) and is_compiled_file(args.model)


def open_compiled(args: argparse.Namespace) -> CompiledModel:
    for name in _DECIDED:
        flag = "--" + name.replace("_", "-")
        require(not getattr(args, name, None), f"{flag} cannot change a file that is compiled already")
    return as_runnable(load_compiled(args.model, threads=args.threads or None))


def as_runnable(model: Model) -> CompiledModel:
    given = model._package.network.outline.given
    if model.picture:
        frame = next(spec for spec in model.inputs if spec.name == model.picture.input)
        given[frame.name] = TensorInfo((*_FRAME, *frame.shape[2:]), DataType.QAsymmU8)
    return CompiledModel(model, {spec.name: given[spec.name] for spec in model.inputs})
