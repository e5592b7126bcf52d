"""The valid models that the fuzzer starts from, taken from other tests. Each is a function giving a file."""

from functools import cache, partial

import control_cases
import control_graphs
import numpy as np
import onnx
import random_graphs
import tflite_cases
from backend import test_conformance
from onnx_node_suite import node_cases
from parsers import test_onnx_operators, test_tflite_control
from saving import test_saving

import armnn_py as ann
from armnn_py.armnn_format import to_armnn
from armnn_py.graph import graph_of
from armnn_py.saving import to_bytes

_LARGEST_NODE_CASE = 1 << 14  # bytes of inputs


def _tflite(case):
    return case.graph()[0].finish()


def _onnx(case, free):
    return test_onnx_operators.model_and_feeds(case, free)[0].SerializeToString()


def _node_case(case):
    """All inputs but the first become initializers, as in exported models."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for entry, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), entry.name))
    return model.SerializeToString()


def _is_small(case):
    inputs = case.data_sets[0][0]
    plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in inputs)
    return plain and sum(x.nbytes for x in inputs) + case.model.ByteSize() <= _LARGEST_NODE_CASE


def _layer(case):
    network = ann.Network()
    inputs = [
        network.add_constant(x.stored, x.info) if x.constant else network.add_input(f"x{slot}", x.info)
        for slot, x in enumerate(case.inputs)
    ]
    layer = network.add_layer(
        case.layer_type, inputs, case.descriptor, outputs=[y.info for y in case.expected]
    )
    for slot, tensor in enumerate(layer.outputs):
        network.add_output(f"y{slot}", tensor)
    return to_bytes(graph_of(network))


def _random_graph(seed):
    return to_bytes(graph_of(random_graphs.Graph(seed, layers=4).network))


def _nested(seed):
    inner, outer = random_graphs.Graph(seed, layers=2).network, ann.Network()
    inputs = [outer.add_input(name, tensor.info) for name, tensor in inner.inputs.items()]
    layer = outer.add_layer(ann.LayerType.PreCompiled, inputs, ann.PreCompiledDescriptor(inner))
    outer.add_output("y", layer.outputs[0])
    return to_bytes(graph_of(outer))


def _control_graph(seed):
    return to_bytes(graph_of(control_graphs.ControlGraph(seed, layers=3).network))


def _control_case(case):
    return case()[0].SerializeToString()


def _tflite_control(build):
    return build().finish()


def _converted(seed):
    return to_bytes(graph_of(ann.parse(seed())))


def _in_armnn_format(seed):
    try:
        return bytes(to_armnn(graph_of(ann.parse(seed()))))
    except ann.ArmnnError:
        return _in_armnn_format(partial(_random_graph, 0))


def control_seeds():
    """Those with branches and loops, by format."""
    files = [partial(_control_case, case) for case in control_cases.CASES.values()]
    found = {
        "tflite": [partial(_tflite_control, build) for build, _ in test_tflite_control.CASES.values()],
        "onnx": files,
        "saved": [partial(_converted, seed) for seed in files]
        + [partial(_control_graph, n) for n in range(20)],
    }
    return {kind: list(map(cache, makers)) for kind, makers in found.items()}


def seeds(node_suite):
    """Lists by format. ONNX's node cases take long to generate, so short runs leave them out."""
    free = [partial(_onnx, case, True) for case in test_onnx_operators.CASES]
    found = {
        "tflite": [partial(_tflite, case) for case in tflite_cases.CASES],
        "onnx": [partial(_onnx, case, False) for case in test_onnx_operators.CASES] + free,
        "saved": [partial(_layer, case) for case in test_conformance.CASES.values()]
        + [partial(_random_graph, seed) for seed in range(100)]
        + [partial(_nested, seed) for seed in range(30)]
        + [partial(_converted, seed) for seed in free[::4]]
        + [test_saving.SAMPLE.read_bytes] * 10,
    }
    found["armnn"] = [partial(_in_armnn_format, seed) for seed in found["tflite"][::4] + found["saved"][:-10]]
    for kind, makers in control_seeds().items():
        found[kind] += makers * max(len(found[kind]) // (5 * len(makers)), 1)
    if node_suite:
        found["onnx"] += [partial(_node_case, case) for case in node_cases() if _is_small(case)]
    return {kind: list(map(cache, makers)) for kind, makers in found.items()}
