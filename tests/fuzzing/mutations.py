"""Ways to damage a file: its bytes, or one of its fields, so that the container stays readable."""

import copy
import json
import math
import struct
import zlib

import numpy as np
import onnx
import tflite_files
from google.protobuf.descriptor import FieldDescriptor

import armnn_py as ann
from armnn_py.armnn_format import flatbuffer, schema

_INTEGERS = (0, 1, -1, 2, -2, 3, 7, 16, 17, 64, 127, -128, 255, 256, 1000, 65536, 2**20, 2**31 - 1, -(2**31))
_WIDE_INTEGERS = (2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -0.0, -1.0, 0.5, 1e-45, 1e-38, 1e-10, 1e10, 3e38, -3e38, math.inf, -math.inf, math.nan)
_WRONG_TYPES = (None, True, 1.0, 0.5, "x", -1, 2**70, [], [1], [[1]], {}, {"dim": 0}, {"float": "nan"})
_OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
_WORDS = (
    "",
    "SAME_UPPER",
    "SAME_LOWER",
    "VALID",
    "reflect",
    "edge",
    "wrap",
    "linear",
    "cubic",
    "reverse",
    "add",
)


def _number(rng, old, bits=64):
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(_FLOATS) if rng.random() < 0.7 else old * rng.choice((-1, 0.01, 2, 1000))
    if rng.random() < 0.55:
        new = rng.choice((old + 1, old - 1, old * 2, -old, rng.randrange(12)))
    else:
        new = rng.choice(_INTEGERS + _WIDE_INTEGERS * (bits == 64))
    return (new + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _rearrange(rng, items):
    """Drops, repeats or swaps entries of a list."""
    i, j = rng.randrange(len(items)), rng.randrange(len(items))
    match rng.randrange(5):
        case 0:
            del items[i]
        case 1:
            del items[i:]
        case 2:
            items.insert(j, copy.deepcopy(items[i]))
        case _:
            items.insert(j, items.pop(i))


def _overwrite(rng, data):
    """Puts a telling number at an aligned place."""
    code = rng.choice("bhiiiqf")
    size = struct.calcsize(code)
    if len(data) >= size:
        at = rng.randrange(len(data) // size) * size
        (old,) = struct.unpack_from(f"<{code}", data, at)
        new = rng.choice(_FLOATS) if code == "f" else _number(rng, old, 8 * size)
        struct.pack_into(f"<{code}", data, at, new)
    return data


def mutate_bytes(rng, content):
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 1, 2, 4, 16))):
        at, other, length = rng.randrange(len(data)), rng.randrange(len(data)), rng.randrange(1, 17)
        match rng.randrange(16):
            case 0:
                del data[at + 1 :]
            case 1:
                del data[at + 1 : at + 1 + length]
            case 2:
                data[at:at] = rng.randbytes(length)
            case 3:
                piece = data[other : other + length]
                data[at : at + len(piece)] = piece
            case 4 | 5 | 6 | 7:
                data[at] ^= 1 << rng.randrange(8)
            case 8 | 9:
                data[at] = rng.randrange(256)
            case _:
                _overwrite(rng, data)
    return bytes(data)


def _places(node):
    """Every (container, key) in a tree of dicts, lists and the tables of LiteRT's schema."""
    container = vars(node) if hasattr(node, "__dict__") else node
    if isinstance(container, dict | list):
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            if isinstance(container[key], np.ndarray) and container[key].dtype != np.uint8:
                container[key] = container[key].tolist()
            yield container, key
            yield from _places(container[key])


def _pick(rng, places):
    """Long lists, such as a scale for each channel, count as much as short ones."""
    weights = [min(1, 4 / len(container)) if isinstance(container, list) else 1 for container, _ in places]
    return rng.choices(places, weights)[0]


def mutate_tflite(rng, content):
    model = tflite_files.unpack(content)
    operators = [operator for graph in model.subgraphs for operator in graph.operators]
    options = [table for op in operators for table in (op.builtinOptions, op.builtinOptions2) if table]
    places = list(_places(rng.choice((model, model, options or model, model.buffers))))
    places = [(c, key) for c, key in places if c[key] is not None and key != "name"] or list(_places(model))
    container, key = _pick(rng, places)
    old = container[key]
    if isinstance(old, bool | int | float):
        container[key] = _number(rng, old, 32)
    elif isinstance(old, np.ndarray):
        container[key] = np.frombuffer(_overwrite(rng, bytearray(old)), np.uint8)
    elif isinstance(old, list) and old and rng.random() < 0.9:
        _rearrange(rng, old)
    else:
        container[key] = None
    return tflite_files.pack(model)


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(child)


def _onnx_value(rng, field, old, names):
    if field.name == "op_type":
        return rng.choice(_OPERATORS)
    if field.name == "raw_data":
        return bytes(_overwrite(rng, bytearray(old)))
    if isinstance(old, str | bytes):
        return rng.choice(names) if isinstance(old, str) else rng.choice(_WORDS).encode()
    return _number(rng, old, 64 if field.type == FieldDescriptor.TYPE_INT64 else 32)


def mutate_onnx(rng, content):
    model = onnx.ModelProto.FromString(content)
    fields = [(message, *pair) for message in _messages(model) for pair in message.ListFields()]
    names = ["", *(value for _, field, value in fields if field.name == "name")]
    telling = ("i", "ints", "f", "floats", "s", "dim_value", "dims", "raw_data", "version", "op_type")
    message, field, old = rng.choices(fields, [8 if field.name in telling else 1 for _, field, _ in fields])[
        0
    ]
    if hasattr(old, "ListFields") or rng.random() < 0.05:
        message.ClearField(field.name)
    elif isinstance(old, str | bytes | int | float):
        setattr(message, field.name, _onnx_value(rng, field, old, names))
    elif field.type == FieldDescriptor.TYPE_MESSAGE or rng.random() < 0.25:
        items = [copy.deepcopy(item) for item in old]
        _rearrange(rng, items)
        del old[:]
        old.extend(items)
    else:
        index = rng.randrange(len(old))
        old[index] = _onnx_value(rng, field, old[index], names)
    return model.SerializeToString()


def _saved_value(rng, container, key):
    old = container[key]
    if rng.random() < 0.15:
        return rng.choice(_WRONG_TYPES)
    if isinstance(old, bool | int | float):
        return _number(rng, old)
    if key == "type":
        return rng.choice(list((ann.LayerType if "inputs" in container else ann.DataType).__members__))
    if key == 1 and isinstance(old, str) and hasattr(ann, container[0]):
        return rng.choice(list(getattr(ann, container[0]).__members__))
    if isinstance(old, list) and old:
        _rearrange(rng, old)
        return old
    return rng.choice(_WRONG_TYPES)


def mutate_saved(rng, content):
    """The checksum is put right, as it would stop nobody who meant harm."""
    end = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:end]), bytearray(content[end:])
    metadata = header["__metadata__"]
    graph = json.loads(metadata["graph"])
    if rng.random() < 0.8:  # without declared shapes, whatever the layer infers is accepted
        for layer in graph["layers"]:
            for output in layer["outputs"] if layer["type"] not in ("Input", "Constant") else ():
                output.pop("shape", None)
    if data and rng.random() < 0.1:
        metadata["crc32"] = str(zlib.crc32(_overwrite(rng, data)))
    else:
        descriptors = [layer["descriptor"] for layer in graph["layers"] if layer.get("descriptor")]
        ends = [layer["outputs"] for layer in graph["layers"] if layer["outputs"]]
        root = rng.choices((descriptors or graph, ends, graph, header), (5, 3, 2, 0.5))[0]
        container, key = _pick(rng, list(_places(root)))
        container[key] = _saved_value(rng, container, key)
    if "__metadata__" in header and header["__metadata__"] is metadata:
        metadata["graph"] = json.dumps(graph)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def mutate_armnn(rng, content):
    file = flatbuffer.decode(content, schema.GRAPH)
    layers = [entry["layer"][1] for entry in file["layers"]]
    descriptors = [layer["descriptor"] for layer in layers if layer.get("descriptor")]
    if rng.random() < 0.7:  # without stored shapes, whatever the layer infers is accepted
        for layer in layers:
            for output in layer["base"]["outputs"] if "base" in layer else ():
                output["info"]["dimensionality"] = schema.UNKNOWN_RANK
    container, key = _pick(rng, list(_places(rng.choice((descriptors or file, file)))))
    old = container[key]
    if isinstance(old, bool | int | float):
        container[key] = _number(rng, old, 32)
    elif isinstance(old, str):
        container[key] = rng.choice(list(schema.LAYERS)) if key == 0 else ""
    elif isinstance(old, list) and old and rng.random() < 0.9:
        _rearrange(rng, old)
    else:
        container[key] = None
    return bytes(flatbuffer.encode(file, schema.GRAPH, schema.IDENTIFIER))


_CANNOT_BE_WRITTEN = (AttributeError, LookupError, OverflowError, TypeError, ValueError, struct.error)
_BY_FIELD = {"armnn": mutate_armnn, "tflite": mutate_tflite, "onnx": mutate_onnx, "saved": mutate_saved}


def mutate_fields(rng, kind, content):
    """A change that the format cannot express, or that needs what an earlier one broke, is drawn again."""
    wanted = rng.choice((1, 1, 1, 2, 2, 3))
    for _ in range(20):
        try:
            changed = _BY_FIELD[kind](rng, content)
        except _CANNOT_BE_WRITTEN:
            continue
        wanted -= changed != content
        content = changed
        if not wanted:
            break
    return content
