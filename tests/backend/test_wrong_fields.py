"""No value in any field of a descriptor raises another error than ours. Here too are the fuzzer's finds."""

import contextlib
import dataclasses
import math

import interpreter
import numpy as np
import pytest
from graphs import Graph
from onnx_files import floats
from small_models import chain, counter

import armnn_py as ann
from backend.test_conformance import CASES

FREE = ann.TensorInfo(("of no input",)).shape[0]
WRONG = (None, True, 1.0, "x", -1, 0, 2**63, 1e300, math.nan, (), ((1,),), ("a", "b"), (5.0, -5.0), FREE)
ONE_OF_EACH = {
    case.layer_type.name: case
    for case in reversed(CASES.values())
    if case.descriptor and case.layer_type is not ann.LayerType.Debug  # which would write a file named "x"
}


def variants(value):
    yield from WRONG
    if isinstance(value, tuple) and value:
        yield from ((first, *value[1:]) for first in variants(value[0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_any_value_in_any_field_runs_or_is_refused(monkeypatch, name):
    case, backends = ONE_OF_EACH[name], ["CpuRef", interpreter.register(monkeypatch)]
    for field, valid in vars(case.descriptor).items():
        for value in variants(valid):
            with contextlib.suppress(ann.ArmnnError):
                g, descriptor = Graph(), dataclasses.replace(case.descriptor, **{field: value})
                inputs = [
                    g.add_constant(x.stored, x.info)
                    if x.constant
                    else g.input(*x.info.shape, element=x.element)
                    for x in case.inputs
                ]
                elements = [y.element for y in case.expected]
                g.finish(*g.add_layer(case.layer_type, inputs, descriptor, outputs=elements).outputs)
                for backend in backends:
                    results = ann.load(g, [backend]).run(g.feed())
                    assert [y.shape for y in results.values()] == [y.shape for y in g.outputs.values()]


def test_a_boolean_axis_is_an_integer():
    g, x = Graph(), floats(2, 3)
    g.finish(g.layer("Transpose", g.input(2, 3), (True, False)))
    np.testing.assert_array_equal(ann.load(g, ["CpuRef"])(x), x.T)


def test_a_network_inside_a_layer_has_no_state():
    g = Graph()
    with pytest.raises(ann.InvalidArgumentError, match="cannot have state"):
        g.layer("PreCompiled", g.input(1), counter())


def test_a_network_inside_a_layer_keeps_its_output_types():
    g, descriptor = Graph(), ann.PreCompiledDescriptor(chain(1))
    g.finish(g.add(ann.LayerType.PreCompiled, g.input(4), descriptor, output=ann.DataType.Boolean))
    with pytest.raises(ann.UnsupportedError, match="output 'y' must be Float32"):
        ann.load(g, ["CpuAcc"])
