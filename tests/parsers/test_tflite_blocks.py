"""TFLite's narrow and blockwise weights, against LiteRT and against the weights that they stand for."""

import numpy as np
import pytest
from tflite_files import RELU, Graph, assert_matches_litert, relative_error, table

import armnn_py as ann

ROWS, DEPTH = 6, 64


def packed(codes, bits):
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.bitwise_or.reduce((codes.view(np.uint8) & 2**bits - 1).reshape(-1, len(shifts)) << shifts, 1)


def weights(g, bits=4, block=32, zeros=False, shape=None, unsigned=False):
    """The tensor, and its real values. Without `block`, each row has one scale. `shape` is a block's."""
    lowest = 0 if unsigned else -(2 ** (bits - 1))
    codes = g.rng.integers(lowest, lowest + 2**bits, (ROWS, DEPTH)).astype(np.int8)
    height, width = shape or (1, block or DEPTH)
    scales = (g.rng.integers(16, 64, (-(-ROWS // height), -(-DEPTH // width))) / 256).astype(np.float16)
    offsets = g.rng.integers(-3, 3, scales.shape, np.int32) * zeros
    name = f"{'U' * unsigned}INT{bits}"
    index = g.constant(packed(codes, bits), (scales, 0, 0) if not block else None, name, shape=codes.shape)
    if block:
        fields = {"scales": g.constant(scales), "zero_points": g.constant(offsets) if zeros else -1}
        details = table("BlockwiseQuantization", block_size=block, block_shape=shape, **fields)
        g.subgraph.tensors[index].quantization = table(
            "QuantizationParameters", details_type=2, details=details
        )
    offsets, scales = (np.kron(x, np.ones((height, width)))[:ROWS, :DEPTH] for x in (offsets, scales))
    return index, (codes - offsets) * scales


def product(**options):
    g = Graph()
    x, bias, (index, real) = g.random((2, 3, DEPTH)), g.random(ROWS), weights(g, **options)
    g.op("FULLY_CONNECTED", [g.input(x), index, bias], None, "FullyConnected", fused_activation_function=RELU)
    return g, np.maximum(x.reshape(-1, DEPTH) @ real.T + bias, 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"block": 0},
        {"bits": 8, "block": 16, "zeros": True},
        {"bits": 2},
        {"bits": 2, "block": 0},
        {"shape": (2, 16)},
    ],
    ids=str,
)
def test_fully_connected(options, backend):
    g, expected = product(**options)
    model = ann.load(g.finish(), [backend])
    assert relative_error(model(*g.feeds), expected) < 1e-6
    assert ann.LayerType.BlockFullyConnected in {entry.layer_type for entry in model.placement}


@pytest.mark.parametrize("block", [0, 32])
def test_litert_reads_the_same_weights(block):
    assert_matches_litert(product(block=block)[0], kernels="AUTO", error=0.02)  # it quantizes the input


@pytest.mark.parametrize("options", [{}, {"bits": 8, "zeros": True}], ids=str)
def test_embedding_lookup(options):
    g, ids = Graph(), np.array([5, 0, 5], np.int32)
    index, real = weights(g, **options)
    g.op("EMBEDDING_LOOKUP", [g.input(ids), index], g.tensor(np.float32))
    np.testing.assert_array_equal(ann.load(g.finish(), ["CpuRef"])(ids), real[ids])


@pytest.mark.parametrize(
    ("field", "value"),
    [("scales", 99), ("blockSize", 0), ("blockSize", 16), ("blockShape", [32]), ("blockShape", [0, 32])],
)
def test_blocks_that_do_not_fit(field, value):
    g, _ = product()
    setattr(g.subgraph.tensors[0].quantization.details, field, value)
    with pytest.raises(ann.ParseError, match="blocks"):
        ann.load(g.finish(), ["CpuRef"])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    "shape", [(1, 32), (2, 16), (4, 24), (3, 1), (1, 2), (1, 5), (6, 64), (9, 99)], ids=str
)
def test_block_shape_counts_and_not_block_size(shape, bits):
    options = {"bits": bits, "shape": shape, "zeros": True}
    g, expected = product(**options)
    assert relative_error(ann.load(g.finish(), ["CpuRef"])(*g.feeds), expected) < 1e-6
    g, ids = Graph(), np.array([5, 0, 3], np.int32)
    index, real = weights(g, **options)
    g.op("EMBEDDING_LOOKUP", [g.input(ids), index], g.tensor(np.float32))
    np.testing.assert_array_equal(ann.load(g.finish(), ["CpuRef"])(ids), real[ids])


@pytest.mark.parametrize("options", [{"bits": 2}, {"unsigned": True}], ids=str)
@pytest.mark.parametrize("operator", ["DEQUANTIZE", "EMBEDDING_LOOKUP", "FULLY_CONNECTED"])
def test_narrow_weights_with_a_scale_for_each_row(operator, options):
    g, ids = Graph(), np.array([5, 0, 3], np.int32)
    (index, real), x = weights(g, block=0, **options), g.random((2, DEPTH))
    given, expected = {"D": ([], real), "E": ([ids], real[ids]), "F": ([x], x @ real.T)}[operator[0]]
    g.op(operator, [*map(g.input, given), index], g.tensor(np.float32))
    assert relative_error(ann.load(g.finish(), ["CpuRef"])(*given), expected) < 1e-6


def test_int2_weights_of_an_int8_layer(backend):
    g = Graph()
    x, index = g.input(g.random((2, DEPTH), np.int8), (0.02, 3)), weights(g, bits=2, block=0)[0]
    g.op("FULLY_CONNECTED", [x, index, -1], g.tensor(np.int8, (0.1, 0)), "FullyConnected")
    assert_matches_litert(g, backend)
