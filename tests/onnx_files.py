"""Small ONNX models for tests, and ONNX Runtime as the oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import armnn_py as ann
from armnn_py.core.accuracy import relative_error  # noqa: F401

onnxruntime.set_default_logger_severity(4)


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32):
    return np.random.default_rng([*shape, 7]).uniform(low, high, shape).astype(dtype)


def integers(*shape, low=0, high=100, dtype=np.int64):
    return np.random.default_rng([*shape, 11]).integers(low, high, shape).astype(dtype)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and "-" is an absent one. An operator may be "domain.Name"."""
    domain, _, op_type = op.rpartition(".")
    names = [["" if name == "-" else name for name in text.split()] for text in (inputs, outputs)]
    return helper.make_node(op_type, *names, domain=domain, **attributes)


def constant(value):
    """Python floats are float32, and Python integers int64."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 and array is not value else array


def graph_of(nodes, feeds, constants=(), outputs="y", free=()):
    """`free` has the axes that are free dimensions, for every input or in a dict by name."""
    inputs = []
    for name, x in feeds.items():
        axes = free.get(name, ()) if isinstance(free, dict) else free
        shape = [f"{name}{axis}" if axis in axes else size for axis, size in enumerate(x.shape)]
        inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape))
    stored = [numpy_helper.from_array(constant(value), name) for name, value in dict(constants).items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    return helper.make_graph(nodes, "test", inputs, results, stored)


def model_of(nodes, feeds, constants=(), outputs="y", free=(), opset=19, functions=()):
    domains = {entry.domain for entry in (*nodes, *functions)} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    graph = graph_of(nodes, feeds, constants, outputs, free)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def peer(model, optimized=False):
    """Gives a function from feeds to a list of results."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit sums saturate without VNNI
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return lambda feeds: session.run(None, feeds)


def load(model, backend="CpuRef", **options):
    return ann.load(model.SerializeToString(), [backend], **options)


def assert_like_peer(model, backend, *all_feeds, steps=0):
    """Floats must agree closely, and integers within `steps`. Gives the loaded model."""
    ours, theirs = load(model, backend), peer(model)
    for feeds in all_feeds:
        for actual, expected in zip(ours.run(feeds).values(), theirs(feeds), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind == "f":
                tolerance = 4e-3 if expected.dtype == np.float16 else 2e-5
                np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
            else:
                assert np.abs(actual.astype(np.int64) - expected).max(initial=0) <= steps
    return ours
