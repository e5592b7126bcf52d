"""Each TFLite operator against LiteRT, on the generated models of tflite_cases."""

import pytest
from ai_edge_litert import schema_py_generated as schema
from conftest import require_backend
from tflite_cases import CASES, SAMPLE
from tflite_files import assert_matches_litert

from armnn_py.parsers.tflite import supported_operators


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operator_on_reference_backend(case):
    graph, options = case.graph()
    assert_matches_litert(graph, **options)


@pytest.mark.parametrize("case", SAMPLE, ids=lambda case: case.name)
@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_operator_on_compiling_backend(case, backend):
    graph, options = case.graph()
    assert_matches_litert(graph, require_backend(backend), **options)


def test_every_operator_has_a_case():
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = [code for case in CASES for code in case.graph()[0].model.operatorCodes]
    assert {code.customCode or names[code.builtinCode] for code in codes} == set(supported_operators())
