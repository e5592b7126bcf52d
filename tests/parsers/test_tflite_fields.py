"""No field of LiteRT's schema is read past: it is used, has no effect on results, or is refused if set."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_cases import CASES
from tflite_files import Graph, pack, table

import armnn_py as ann
from armnn_py.parsers import tflite
from armnn_py.parsers.tflite.fields import UNDERSTOOD

SOURCE = "".join(path.read_text() for path in Path(tflite.__file__).parent.glob("*.py"))
UNREAD = {
    "the tensors tell it": """DepthMultiplier NumSplits Num ValuesCount InDataType OutDataType OutputType
        OutType IdxOutType QuantizedBiasType HasRank MutatingVariableInputs""",
    "it chooses among roundings": "AsymmetricQuantizeInputs PotScaleInt16",
    "it only promises something": "ValidateIndices IndicesAreSorted UniqueIndices",
    "the decomposition is run": "CompositeAttributes CompositeAttributesFormat",
    "it describes": "Description MetadataBuffer DebugMetadataIndex",
    "it has one value": "CustomOptionsFormat",
    "only refused tensors have it": "VariantTensors ExternalBuffer ExternalBuffers ExternalBufferGroups",
    "it is read by its place": "BuiltinCode Scales ZeroPoints BlockShape",
}


def fields_of(name):
    """Their names by their numbers."""
    adders = {key[len(name) + 3 :]: x for key, x in vars(schema).items() if re.match(f"{name}Add[A-Z]", key)}
    return {int(re.search(r"Slot\((\d+)", inspect.getsource(x))[1]): key for key, x in adders.items()}


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_fields_that_are_let_through_are_understood(name):
    fields = fields_of(name)
    assert UNDERSTOOD[name] <= max(fields) + 1
    through = {field for number, field in fields.items() if number < UNDERSTOOD[name]}
    unread = {field for field in through if not re.search(rf'[."]{field}(AsNumpy)?\b', SOURCE)}
    assert unread <= set(" ".join(UNREAD.values()).split())


def with_new_field(monkeypatch, name, add):
    """From now on, tables of this name are written with one more field."""
    number, end = max(fields_of(name), default=-1) + 1, getattr(schema, f"{name}End")

    def longer_end(builder):
        add(builder, number)
        return end(builder)

    monkeypatch.setattr(schema, f"{name}Start", lambda builder: builder.StartObject(number + 1))
    monkeypatch.setattr(schema, f"{name}End", longer_end)


def zero(builder, number):
    builder.PrependInt32(0)
    builder.Slot(number)


def tables_in(value):
    if isinstance(value, list):
        return {name for entry in value for name in tables_in(entry)}
    if type(value).__module__ != schema.__name__:
        return set()
    return {type(value).__name__[:-1]} | tables_in(list(vars(value).values()))


@pytest.fixture(scope="module")
def examples():
    """A file for each table that the operators' cases have."""
    found = {}
    for case in {case.build: case for case in CASES}.values():
        graph = case.graph()[0]
        graph.finish()
        found = dict.fromkeys(tables_in(graph.model), graph.model) | found
    return {name: model for name, model in found.items() if not name.endswith("Vector")}


def test_a_new_field_is_refused_unless_it_has_its_default(examples):
    assert len(examples) > 40
    for name, model in examples.items():
        with pytest.MonkeyPatch.context() as patch:
            with_new_field(patch, name, zero)
            ann.parse(pack(model))
        with pytest.MonkeyPatch.context() as patch:
            with_new_field(patch, name, lambda builder, number: builder.PrependInt8Slot(number, 1, 0))
            with pytest.raises(ann.UnsupportedError, match=f"of {name} is not supported"):
                ann.parse(pack(model))


def test_quant_spec_must_be_empty():
    g = Graph()
    g.op(
        "FULLY_CONNECTED",
        [g.input(g.random((1, 4))), g.random((2, 4))],
        None,
        "FullyConnected",
        quant_spec=[],
    )
    assert ann.load(g.finish(), ["CpuRef"])(*g.feeds).shape == (1, 2)
    g.subgraph.operators[0].builtinOptions = table("FullyConnectedOptions", quant_spec=np.uint8([1]))
    with pytest.raises(ann.UnsupportedError, match="quant_spec"):
        ann.parse(g.finish())
