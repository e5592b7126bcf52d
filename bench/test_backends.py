"""The three backends beside LiteRT, on single layers and on whole models, one thread each.

pytest bench/test_backends.py --benchmark-columns=median,iqr,rounds [-k NAME]
"""

import numpy as np
import pytest
from suite import MODELS, inputs_for, litert, ours
from tflite_cases.registry import result, source
from tflite_cases.weighted import operands
from tflite_files import SAME, Graph

import armnn_py as ann

ENGINES = ("CpuRef", "CpuAcc", "GpuAcc", "LiteRT")
IMAGE, DTYPES = (1, 56, 56, 64), {"float": np.float32, "int8": np.int8}
WINDOW = {"stride_h": 1, "stride_w": 1, "padding": SAME}
LAYERS = {
    "convolution 3x3": lambda g, mode: g.op(
        "CONV_2D", *operands(g, mode, IMAGE, (64, 3, 3, 64)), "Conv2D", **WINDOW
    ),
    "convolution 1x1": lambda g, mode: g.op(
        "CONV_2D", *operands(g, mode, IMAGE, (128, 1, 1, 64)), "Conv2D", **WINDOW
    ),
    "depthwise 3x3": lambda g, mode: g.op(
        "DEPTHWISE_CONV_2D",
        *operands(g, mode, IMAGE, (1, 3, 3, 64), 3),
        "DepthwiseConv2D",
        depth_multiplier=1,
        **WINDOW,
    ),
    "fully connected": lambda g, mode: g.op("FULLY_CONNECTED", *operands(g, mode, (1, 1280), (1000, 1280))),
    "exp": lambda g, mode: g.op("EXP", [source(g, IMAGE, DTYPES[mode])], result(g, DTYPES[mode], 20)),
    "maximum": lambda g, mode: g.op("MAXIMUM", [source(g, IMAGE, DTYPES[mode]) for _ in range(2)]),
    "greater": lambda g, mode: g.op(
        "GREATER", [source(g, IMAGE, DTYPES[mode]) for _ in range(2)], g.tensor(bool)
    ),
    "permute": lambda g, mode: g.op("TRANSPOSE", [source(g, IMAGE, DTYPES[mode]), [0, 3, 1, 2]]),
}


def measure(benchmark, group, path, engine):
    if engine not in ("LiteRT", *ann.available_backends()):
        pytest.skip(f"{engine} is not available")
    arrays = inputs_for(ours(path, 1, "CpuRef").inputs).values()
    run = litert(str(path), 1) if engine == "LiteRT" else ours(path, 1, engine)
    run(*arrays)
    benchmark.group = group
    benchmark(run, *arrays)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("mode", DTYPES)
@pytest.mark.parametrize("layer", LAYERS)
def test_layer(benchmark, tmp_path, layer, mode, engine):
    graph, path = Graph(), tmp_path / "layer.tflite"
    LAYERS[layer](graph, mode)
    (output,) = ours(graph.finish(), 1, "CpuRef").outputs
    graph.subgraph.tensors[graph.subgraph.outputs[0]].shape = output.shape  # XNNPACK declines without it
    path.write_bytes(graph.finish())
    measure(benchmark, f"{layer}, {mode}", path, engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.tflite")))
def test_model(benchmark, name, engine):
    measure(benchmark, name, MODELS / f"{name}.tflite", engine)
