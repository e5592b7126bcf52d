"""Forms that LiteRT's own quantizer writes."""

import numpy as np
import pytest
from tflite_cases.weighted import hadamard_rotation
from tflite_files import Graph, assert_close, run

import armnn_py as ann


@pytest.mark.parametrize("size", [0, -8, 6, 16, 2**40, 2.5])
def test_a_rotation_must_fit_its_rows(size):
    hadamard_rotation(g := Graph(), ((2, 24), size))
    with pytest.raises(ann.ParseError, match=r"power of two|multiple of"):
        ann.load(g.finish())


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("batch", [1, 2])
def test_batches_of_weights_with_a_scale_for_each_column(backend, dtype, batch):
    g, scales, step = Graph(), np.float32([0.01, 0.002, 0.005]), 1 / np.iinfo(dtype).max
    x, weights = g.random((2, 4, 8), dtype), g.random((batch, 8, 3), np.int8)
    inputs = [g.input(x, (step, 0)), g.constant(weights, (scales, 0, 2))]
    g.op("BATCH_MATMUL", inputs, g.tensor(dtype, (8 * step, 0)), "BatchMatMul")
    expected = np.rint(x.astype(float) @ (weights * scales) / 8).astype(dtype)
    assert_close(run(ann.load(g.finish(), [backend]), g.feeds), [expected])
