"""The list of cases, and the data types that they sweep."""

import itertools
from typing import NamedTuple

import numpy as np
from tflite_files import Graph

CASES = []
f32, i32, i64, u8, i8, i16 = np.float32, np.int32, np.int64, np.uint8, np.int8, np.int16
REAL = (f32, u8, i8, i16)


class Case(NamedTuple):
    build: object
    parameters: dict

    @property
    def name(self):
        values = (getattr(value, "__name__", value) for value in self.parameters.values())
        return "-".join([self.build.__name__, *map(str, values)]).replace(" ", "")

    def graph(self):
        graph = Graph()
        return graph, self.build(graph, **self.parameters) or {}


def case(**sweeps):
    def register(build):
        for values in itertools.product(*sweeps.values()):
            CASES.append(Case(build, dict(zip(sweeps, values, strict=True))))
        return build

    return register


def covering(dtype, bound=3.0, shift=5):
    """A quantization for about -bound to bound, or None for types that have none."""
    if dtype is i16:
        return bound / 32767, 0
    return {u8: (bound / 127, 128 + shift), i8: (bound / 127, -shift)}.get(dtype)


def source(g, shape, dtype, bound=3.0, shift=5):
    return g.input(g.random(shape, dtype), covering(dtype, bound, shift))


def result(g, dtype, bound=3.0):
    return g.tensor(dtype, covering(dtype, bound, shift=-9))
