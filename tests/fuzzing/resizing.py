"""Changes one size wherever a file has it, weights included. Most such files reach the kernels."""

import math

import numpy as np
import onnx
import tflite_files

from armnn_py.armnn_format import flatbuffer, schema
from armnn_py.saving import container

_SIZES = (0, 0, 1, 1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 63, 65, 129, 1000)
_MOST_ELEMENTS = 1 << 18


def _resizer(rng, shapes):
    """Gives a function from a shape to the new one."""
    old, new = rng.choice([size for shape in shapes for size in shape] or [1]), rng.choice(_SIZES)

    def resized(shape):
        changed = [new if size == old else size for size in shape]
        return changed if math.prod(n for n in changed if type(n) is int) <= _MOST_ELEMENTS else list(shape)

    return resized


def _tflite(rng, content):
    model = tflite_files.unpack(content)
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.shape is not None]
    resized = _resizer(rng, [tensor.shape.tolist() for tensor in tensors])
    for tensor in tensors:
        count, tensor.shape = math.prod(tensor.shape.tolist()), resized(tensor.shape.tolist())
        buffer, q = model.buffers[tensor.buffer], tensor.quantization
        if buffer.data is not None and count:
            buffer.data = np.resize(buffer.data, len(buffer.data) * math.prod(tensor.shape) // count)
        if q and len(q.scale) > 1:
            q.scale, q.zeroPoint = (np.resize(x, resized([len(x)])) for x in (q.scale, q.zeroPoint))
    return tflite_files.pack(model)


def _onnx(rng, content):
    model = onnx.ModelProto.FromString(content)
    shapes = [[d for d in x.type.tensor_type.shape.dim if d.dim_value] for x in model.graph.input]
    resized = _resizer(rng, [[d.dim_value for d in shape] for shape in shapes])
    for shape in shapes:
        for d, size in zip(shape, resized([d.dim_value for d in shape]), strict=True):
            d.dim_value = size
    for tensor in model.graph.initializer:
        value = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.resize(value, resized(value.shape)), tensor.name))
    return model.SerializeToString()


def _saved(rng, content):
    graph, arrays = container.unpack(content)
    outputs = [(layer, output) for layer in graph["layers"] for output in layer["outputs"]]
    resized = _resizer(rng, [output["shape"] for layer, output in outputs if layer["type"] == "Input"])
    for layer, output in outputs:
        shape = output.pop("shape", None)
        if layer["type"] in ("Input", "Constant"):
            output["shape"] = resized(shape)
        for key in ("scale", "offset") if output.get("axis") is not None else ():
            output[key] = np.resize(output[key], resized([len(output[key])])).tolist()
    return b"".join(container.pack(graph, {k: np.resize(x, resized(x.shape)) for k, x in arrays.items()}))


def _armnn(rng, content):
    file = flatbuffer.decode(content, schema.GRAPH)
    layers = [entry["layer"] for entry in file["layers"]]
    inputs = [layer["binding"]["base"]["outputs"][0]["info"] for kind, layer in layers if kind == "Input"]
    resized = _resizer(rng, [info["dimensions"].tolist() for info in inputs])
    for info in inputs:
        info["dimensions"] = resized(info["dimensions"].tolist())
    for _, layer in layers:
        for output in layer["base"]["outputs"] if "base" in layer else ():
            output["info"]["dimensionality"] = schema.UNKNOWN_RANK
        for constant in (field for field in layer.values() if field and "data" in field):
            info, data = constant["info"], constant["data"][1]
            info["dimensions"] = resized(info["dimensions"].tolist())
            data["values"] = np.resize(data["values"], math.prod(info["dimensions"]))
            if info["scales"] is not None:
                info["scales"] = np.resize(info["scales"], resized([info["scales"].size]))
    return bytes(flatbuffer.encode(file, schema.GRAPH, schema.IDENTIFIER))


def change_a_size(rng, kind, content):
    return {"armnn": _armnn, "tflite": _tflite, "onnx": _onnx, "saved": _saved}[kind](rng, content)
