"""A model with free sizes gives what the same model gives with those sizes fixed.

Every operator case is loaded once with every axis of every input free. It then runs with the case's own sizes
and with seeded others, and is compared with a model that CpuRef loads for just those sizes. The fast
backends get a sample; with ARMNN_PY_ALL_CASES=1 they get every case.
"""

import os
import zlib

import numpy as np
import onnx_cases
import pytest
import tflite_cases
from conftest import require_backend
from tflite_files import assert_close, run

import armnn_py as ann

TRIALS, VARIANTS = 5, 1  # many resized inputs do not fit the case's constants
STRIDE = 1 if os.environ.get("ARMNN_PY_ALL_CASES") else 4  # through the samples
# In these, a size decides a rank or a number of layers. TFLite inputs then keep the sizes stored in the file.
NEED_SIZES = (
    "broadcast_args", "gather_nd", "scatter_nd", "sequence_rnn", "bidirectional_rnn",
    "fourier_transform", "matrix_", "moves_from_data", "strided_slice_from_data", "reduce_from_data",
    "where_then_gather",
)  # fmt: skip


def _resized(feeds, rng):
    """One of the sizes becomes another wherever it occurs, so that inputs which agreed mostly still do."""
    old = rng.choice([size for x in feeds for size in x.shape] or [0])
    new = rng.choice([1, 1, 2, old + 1, 2 * old + 3, 70])

    def resize(x):
        shape = [new if size == old else size for size in x.shape]
        return x if old not in x.shape else np.resize(rng.permutation(x.ravel()), shape)

    return [resize(x) for x in feeds]


def _compare(name, content, feeds, backend):
    model, rng, compared = ann.load(content, [backend]), np.random.default_rng(zlib.crc32(name.encode())), 0
    for trial in range(1 if name.startswith(NEED_SIZES) else TRIALS):
        given = _resized(feeds, rng) if trial else feeds
        shapes = {spec.name: x.shape for spec, x in zip(model.inputs, given, strict=True)}
        try:
            expected = run(ann.load(content, ["CpuRef"], input_shapes=shapes), given)
        except ann.ArmnnError:
            assert trial, "the case's own sizes must run"
            with pytest.raises(ann.ArmnnError):
                run(model, given)
            continue
        model.reset_state()
        actual = run(model, given)
        finite = [[np.nan_to_num(y, posinf=7, neginf=-7, nan=9) for y in ys] for ys in (actual, expected)]
        error = 2e-3 if any(y.dtype == np.float16 for y in actual) else 1e-5
        assert_close(*finite, steps=0, error=error, what=shapes)
        if (compared := compared + 1) > VARIANTS:
            break


def _check_onnx(case, backend):
    model, feeds = onnx_cases.model_and_feeds(case, True, range(8))
    _compare(case.name, model.SerializeToString(), list(feeds.values()), backend)


def _check_tflite(case, backend):
    graph, _ = case.graph()
    for index in graph.subgraph.inputs:
        tensor = graph.subgraph.tensors[index]
        tensor.shapeSignature = [-1] * len(tensor.shape)
    _compare(case.name, graph.finish(), graph.feeds, backend)


@pytest.mark.parametrize("case", onnx_cases.CASES, ids=lambda case: case.name)
def test_onnx_on_reference_backend(case):
    _check_onnx(case, "CpuRef")


@pytest.mark.parametrize("case", tflite_cases.CASES, ids=lambda case: case.name)
def test_tflite_on_reference_backend(case):
    _check_tflite(case, "CpuRef")


@pytest.mark.parametrize("backend_id", ["CpuAcc", "GpuAcc"])
@pytest.mark.parametrize("case", onnx_cases.SAMPLE[::STRIDE], ids=lambda case: case.name)
def test_onnx_on_compiling_backend(case, backend_id):
    _check_onnx(case, require_backend(backend_id))


@pytest.mark.parametrize("backend_id", ["CpuAcc", "GpuAcc"])
@pytest.mark.parametrize("case", tflite_cases.SAMPLE[::STRIDE], ids=lambda case: case.name)
def test_tflite_on_compiling_backend(case, backend_id):
    _check_tflite(case, require_backend(backend_id))


def test_a_transposed_convolution_whose_crop_is_free(backend):
    _check_onnx(next(c for c in onnx_cases.CASES if c.attributes.get("output_shape") == [14, 12]), backend)


def test_depthwise_weights_whose_sizes_are_free(backend):
    cases = (c for c in onnx_cases.CASES if c.op == "ConvInteger" and c.fed > 1)
    _check_onnx(next(c for c in cases if c.attributes["group"] > 1), backend)
