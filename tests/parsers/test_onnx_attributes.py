"""No attribute in ONNX's or ONNX Runtime's schemas is read past, and each may be spelt out at its default."""

import ast
import copy
import inspect
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_cases import CASES, model_and_feeds
from onnx_files import assert_like_peer, floats, integers, load, model_of, node
from onnxruntime.capi._pybind_state import get_all_operator_schema

import armnn_py as ann
from armnn_py.parsers.onnx import OPERATORS, operators
from parsers import test_onnx_attention, test_onnx_language

# Keywords that a function takes and does not use.
WITHOUT_EFFECT = {
    "sorted": "sorted results serve both values",
    "stash_type": "statistics and ranges are computed in at least float32",
    "mask_index_type": "ONNX Runtime gives the same lengths for each",
    "training_mode": "MatMulBnb4 keeps its weights for a gradient",
    "qk_matmul_output_mode": "a node that gives its scores is expanded",
    "rotary_embedding_dim": "Attention's do_rotary is refused",
    "saturate": "8-bit floats are refused",
    "round_mode": "8-bit floats are refused",
    "ratio": "Dropout's training is refused",
    "seed": "Dropout's training is refused",
    "scale": "ONNX Runtime's RotaryEmbedding does not apply it",
    "chunk_size": "LinearAttention's is a hint",
    "use_sparse_mixer": "ONNX Runtime's kernels for a CPU do not apply it",
    "block_size": "the shape of QMoE's scales tells it",
    "is_packed_batching": "it only drops a check",
    "dtype": "an empty sequence takes the type of its first tensor",
    "type": "an empty optional has no elements",
}
REFUSED = {
    "weight_prepacked", "qk_output", "swiglu_limit_after_activation", "ndim", "state_window",
    "state_update_capacity", "state_channels_last", "state_length", "input_channel_offset", "input_channels",
}  # fmt: skip


def key_of(domain, name):
    return f"{domain}.{name}" if domain else name


def schemas():
    """By operator and by the opset from which they hold, the attributes' defaults; None if there is none."""
    found = {}
    for schema in get_all_operator_schema():
        defaults = {
            name: AttributeProto.FromString(x._default_value) for name, x in schema.attributes.items()
        }
        found.setdefault(key_of(schema.domain, schema.name), {})[schema.since_version] = defaults
    found = {key: x for key, x in found.items() if not onnx.defs.has(key)}
    for schema in onnx.defs.get_all_schemas_with_history():
        defaults = {name: x.default_value for name, x in schema.attributes.items()}
        found.setdefault(key_of(schema.domain, schema.name), {})[schema.since_version] = defaults
    return {key: found[key] for key in OPERATORS}


SCHEMAS = schemas()


def in_opset(key, opset):
    return SCHEMAS[key].get(max((since for since in SCHEMAS[key] if since <= opset), default=0), {})


def functions():
    """The keywords of each function among the operators' sources, and the names that it uses."""
    for path in Path(operators.__file__).parent.glob("*.py"):
        for x in ast.walk(ast.parse(path.read_text())):
            if isinstance(x, ast.FunctionDef | ast.Lambda):
                used = {name.id for name in ast.walk(x) if isinstance(name, ast.Name)}
                yield x.args, used


def test_keywords_are_used():
    unused = set()
    for arguments, used in functions():
        unused |= {x.arg for x in [*arguments.kwonlyargs, arguments.kwarg] if x} - used
    assert unused == set(WITHOUT_EFFECT)


def test_every_attribute_is_taken_or_refused():
    passed_on = {x.arg for arguments, _ in functions() for x in arguments.args + arguments.kwonlyargs}
    passed_on |= set(inspect.signature(operators.resize._Sampling).parameters)
    missing = set()
    for key, operator in OPERATORS.items():
        parameters = inspect.signature(operator._function).parameters
        taken = {name for name, x in parameters.items() if x.kind is x.KEYWORD_ONLY}
        if any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            taken |= passed_on
        stated = {name for opset in range(7, 40) for name in in_opset(key, opset)}
        missing |= stated - taken if key not in ("Constant", "Scan") else set()  # these look them up by name
    assert missing == REFUSED


def examples():
    """A few nodes of each operator that has attributes, in each opset that the cases use."""
    files = [model_and_feeds(case, False) for case in CASES]
    files += [*test_onnx_language.CASES.values(), *test_onnx_attention.CASES.values()]
    found = {}
    for file, feeds in files:
        first, opset = file.graph.node[0], file.opset_import[0].version
        key = key_of(first.domain, first.op_type)
        if key in SCHEMAS and in_opset(key, opset):
            found.setdefault(f"{key}-{opset}", (file, feeds, in_opset(key, opset)))
    return found


EXAMPLES = examples()


def with_attributes(file, *attributes):
    file = copy.deepcopy(file)
    given = {x.name for x in file.graph.node[0].attribute}
    file.graph.node[0].attribute.extend(x for x in attributes if x.name not in given)
    return file


@pytest.mark.parametrize("name", EXAMPLES)
def test_defaults_may_be_spelt_out(name):
    file, feeds, defaults = EXAMPLES[name]
    spelt = with_attributes(file, *(x for x in defaults.values() if x.type))
    for actual, expected in zip(load(spelt).run(feeds).values(), load(file).run(feeds).values(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_attributes_that_are_not_understood_are_refused(name):
    file, _, defaults = EXAMPLES[name]
    for attribute in {"unheard_of"} | REFUSED & defaults.keys():
        with pytest.raises((ann.UnsupportedError, ann.ParseError), match=attribute):
            load(with_attributes(file, helper.make_attribute(attribute, 1)))


@pytest.mark.parametrize(
    ("opset", "x_type", "precision", "expected"),
    [(21, "f2", 0, 17), (23, "f2", 0, 18), (23, "f4", 0, 18), (23, "f2", 1, 17), (24, "f4", 10, 18)],
)
def test_quantize_divides_in_the_type_that_its_opset_says(backend, opset, x_type, precision, expected):
    feeds, constants = {"x": np.array([12.25], x_type)}, {"s": np.float16(0.7), "z": np.uint8(0)}
    nodes = [node("QuantizeLinear", "x s z", **({"precision": precision} if precision else {}))]
    model = assert_like_peer(model_of(nodes, feeds, constants, opset=opset), backend, feeds)
    assert model(feeds["x"]) == expected


def test_quantize_in_halves_for_each_channel():
    feeds = {"x": floats(50, 40, low=-90, high=90)}
    constants = {"s": floats(40, low=0.5, high=1), "z": np.zeros(40, np.int8)}
    nodes = [node("QuantizeLinear", "x s z", precision=TensorProto.FLOAT16)]
    assert_like_peer(model_of(nodes, feeds, constants, opset=23), "CpuRef", feeds)


@pytest.mark.parametrize("attributes", [{"opset": 11}, {"opset": 11, "axis": 1}, {"opset": 13}], ids=str)
def test_qlinear_softmax(backend, attributes):
    feeds = {"x": integers(2, 3, 4, high=256, dtype=np.uint8)}
    constants = {"s": 0.03, "z": np.uint8(120), "t": 1 / 256, "u": np.uint8(0)}
    nodes = [node("com.microsoft.QLinearSoftmax", "x s z t u", **attributes)]
    assert_like_peer(model_of(nodes, feeds, constants), backend, feeds, steps=1)


def test_old_clip_has_finite_default_bounds():
    feeds = {"x": np.float32([np.inf, -np.inf, 1])}
    assert_like_peer(model_of([node("Clip", "x", min=0.0)], feeds, opset=10), "CpuRef", feeds)


def test_a_flag_is_0_or_1():
    nodes = [node("AveragePool", "x", kernel_shape=[3], ceil_mode=2)]
    with pytest.raises(ann.ParseError, match="'ceil_mode' must be 0 or 1"):
        load(model_of(nodes, {"x": floats(1, 1, 6)}))
