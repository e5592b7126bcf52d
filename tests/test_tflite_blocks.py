"""TFLite's int4 and blockwise weights, against LiteRT and against the weights that they stand for."""

import numpy as np
import pytest
from tflite_files import RELU, Graph, assert_matches_litert, relative_error, table

import armnn_py as ann

ROWS, DEPTH = 6, 64


def weights(g, bits=4, block=32, zeros=False):
    """The tensor, and its real values. Without `block`, each row has one scale."""
    codes = g.rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (ROWS, DEPTH)).astype(np.int8)
    stored = codes if bits == 8 else codes[:, ::2] & 15 | codes[:, 1::2] << 4
    scales = (g.rng.integers(16, 64, (ROWS, DEPTH // (block or DEPTH))) / 256).astype(np.float16)
    offsets = g.rng.integers(-3, 3, scales.shape, np.int32) * zeros
    index = g.constant(stored, (scales, 0, 0) if not block else None, f"INT{bits}", shape=codes.shape)
    if block:
        fields = {"scales": g.constant(scales), "zero_points": g.constant(offsets) if zeros else -1}
        details = table("BlockwiseQuantization", block_size=block, **fields)
        g.subgraph.tensors[index].quantization = table(
            "QuantizationParameters", details_type=2, details=details
        )
    offsets, scales = (np.repeat(x, block or DEPTH, 1).astype(np.float64) for x in (offsets, scales))
    return index, (codes - offsets) * scales


def product(**options):
    g = Graph()
    x, bias, (index, real) = g.random((2, 3, DEPTH)), g.random(ROWS), weights(g, **options)
    g.op("FULLY_CONNECTED", [g.input(x), index, bias], None, "FullyConnected", fused_activation_function=RELU)
    return g, np.maximum(x.reshape(-1, DEPTH) @ real.T + bias, 0)


@pytest.mark.parametrize("options", [{}, {"block": 0}, {"bits": 8, "block": 16, "zeros": True}], ids=str)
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


@pytest.mark.parametrize(("field", "value"), [("scales", 99), ("blockSize", 0), ("blockSize", 16)])
def test_blocks_that_do_not_fit(field, value):
    g, _ = product()
    setattr(g.subgraph.tensors[0].quantization.details, field, value)
    with pytest.raises(ann.ParseError, match="blocks"):
        ann.load(g.finish(), ["CpuRef"])
