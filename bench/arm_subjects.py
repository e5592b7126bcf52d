"""The models of `arm.py`, each as our engine and as the peer take it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from suite import MODELS

sys.path.append(str(Path(__file__).parents[1] / "tests"))

_BLOCK = 32
# Depth, columns and whether blocks have zero points: a layer of SmolLM2, and a larger one.
_BLOCK_PRODUCTS = (576, 1536, False), (2048, 2048, True)


class Subject(NamedTuple):
    name: str
    kind: str
    path: Path
    for_peer: Path


def _from_file(path):
    kind = "8-bit" if "int8" in path.name else "float"
    return Subject(path.stem, kind, path, path)


def _block_product(folder, rows, depth, columns, has_zeros):
    rng, blocks = np.random.default_rng(0), depth // _BLOCK
    arrays = {
        "codes": rng.integers(256, size=(columns, blocks, _BLOCK // 2), dtype=np.uint8),
        "scales": rng.uniform(0.01, 0.02, columns * blocks).astype(np.float32),
    }
    if has_zeros:
        arrays["zeros"] = rng.integers(256, size=columns * -(-blocks // 2), dtype=np.uint8)
    sizes = {"K": depth, "N": columns, "bits": 4, "block_size": _BLOCK, "accuracy_level": 4}
    graph = helper.make_graph(
        [helper.make_node("MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **sizes)],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (rows, depth))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (rows, columns))],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    path = folder / f"4bit_{rows}x{depth}x{columns}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return Subject(path.stem, "4-bit", path, path)


def _in_halves(subject, folder):
    """This entry of a file's metadata makes XNNPACK compute in float16."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(subject.path.read_bytes(), 0)
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer = "reduced_precision_support", len(model.buffers)
    buffer.data = np.frombuffer(b"fp16accfp16", np.uint8)
    model.buffers, model.metadata = [*model.buffers, buffer], [*(model.metadata or ()), entry]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (path := folder / f"{subject.name}_halves.tflite").write_bytes(builder.Output())
    return subject._replace(for_peer=path)


def _for_ncnn(folder, halves):
    """One trained network, and two of ONNX's own test networks with seeded weights."""
    import light_models

    paths = [Path(shutil.copy(MODELS / "ultraface_rfb_320.onnx", folder))]
    for name in ("squeezenet", "shufflenet"):
        paths.append(folder / f"{name}.onnx")
        model = light_models.light_model(name)
        if (last := model.graph.node[-1]).op_type == "Softmax":  # pnnx mistakes this old opset's axis
            last.op_type = "Identity"
        onnx.save(model, paths[-1])
    for path in paths:
        graph, stem = onnx.load(path).graph, f"{path.stem}_ncnn{16 if halves else 32}"
        (image,) = [x for x in graph.input if x.name not in {each.name for each in graph.initializer}]
        shape = [size.dim_value for size in image.type.tensor_type.shape.dim]
        options = f"inputshape={shape}".replace(" ", ""), f"ncnnparam={stem}.param", f"ncnnbin={stem}.bin"
        subprocess.run(["pnnx", path.name, *options, "fp16=0"], cwd=folder, check=True, capture_output=True)
        (folder / f"{stem}.json").write_text(json.dumps([shape, halves]))
        yield Subject(path.stem, "float", path, folder / f"{stem}.param")


def chosen(folder, patterns, fast_math, ncnn):
    if ncnn:
        subjects = list(_for_ncnn(folder, fast_math))
    else:
        files = [Path(x).resolve() for x in patterns if Path(x).is_file()]
        files = files or [*MODELS.glob("*.tflite"), *MODELS.glob("*.onnx")]
        subjects = sorted(map(_from_file, files), key=lambda x: (x.kind, x.name))
        subjects += [_block_product(folder, rows, *sizes) for rows in (1, 64) for sizes in _BLOCK_PRODUCTS]
    if patterns:
        subjects = [
            x for x in subjects if any(Path(word).name in f"{x.kind} {x.path.name}" for word in patterns)
        ]
    if fast_math and not ncnn:
        floats = [x for x in subjects if x.kind == "float" and x.path.suffix == ".tflite"]
        subjects = [_in_halves(x, folder) for x in floats]
    return subjects
