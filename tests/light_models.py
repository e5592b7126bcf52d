"""The onnx package's light models, whose weights are all one number, with seeded random weights instead."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LIGHT_MODELS = (
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet", "squeezenet",
    "vgg19", "zfnet512",
)  # fmt: skip


def light_model(name, seed=0):
    """A ModelProto whose one input is [1, 3, 224, 224]. Standard normal images keep its values near 1."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(seed)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    shapes = {
        node.output[0]: tuple(numpy_helper.to_array(stored[node.input[0]]))
        for node in graph.node
        if node.op_type == "ConstantOfShape"
    }
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    readers = {name: (node, slot) for node in nodes for slot, name in enumerate(node.input)}
    used = [tensor for tensor in graph.initializer if tensor.name in readers]
    shapes |= {
        tensor.name: tuple(tensor.dims) for tensor in used if tensor.data_type == onnx.TensorProto.FLOAT
    }
    kept = [tensor for tensor in used if tensor.name not in shapes]
    inputs = [entry for entry in graph.input if entry.name not in stored]
    result = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, name, inputs, graph.output, kept),
        opset_imports=model.opset_import,
        ir_version=7,
    )
    for weight, shape in shapes.items():
        node, slot = readers[weight]
        while node.op_type in ("Unsqueeze", "Reshape"):
            node, slot = readers[node.output[0]]
        values = _random_weights(rng, node.op_type, slot, shape)
        result.graph.initializer.append(numpy_helper.from_array(values, weight))
    return result


def _random_weights(rng, op_type, slot, shape):
    if op_type in ("Conv", "Gemm") and slot == 1:
        bound = math.sqrt(3 * shape[0] / math.prod(shape)) if op_type == "Conv" else math.sqrt(3 / shape[-1])
        low, high = -1.15 * bound, 1.15 * bound
    elif op_type == "Mul" or (op_type == "BatchNormalization" and slot in (1, 4)):
        low, high = 0.6, 1.2
    else:
        low, high = -0.1, 0.1
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return values
