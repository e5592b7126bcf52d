"""Layers that pass their input on, or only wait for it."""

import os

import numpy as np
from conformance import ANY, F32, case, random

import armnn_py as ann
from armnn_py import LayerType


def passing(rng, element):
    x = random(rng, (2, 3), element)
    for layer_type in (LayerType.MemCopy, LayerType.MemImport):
        yield case("copy", layer_type, None, [x], x, tolerance=0)
    yield case("copy", LayerType.Debug, ann.DebugDescriptor(output_file=os.devnull), [x], x, tolerance=0)
    for layer_type in (LayerType.Map, LayerType.Unmap):
        yield case("wait", layer_type, None, [x])


def cases():
    yield from passing(np.random.default_rng(17), F32)


def sweep():
    for element in ANY:
        yield from passing(np.random.default_rng(18), element)
