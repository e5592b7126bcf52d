"""A whole 8-bit model gives the same bits on every target and thread count, emulated Arm included."""

import hashlib
import platform

import numpy as np
import pytest
from armnn_backends.neon_like.targets import runnable_targets

import armnn_py as ann

DIGEST_ON_X86 = "448c8633494154e7"  # CpuRef's


def digest(models, backend, threads=1):
    """Of the output, and of the last feature map, which is far more telling than a softmax."""
    network = ann.parse(models / "mobilenet_v2_1.0_224_int8.tflite")
    features = [x for layer in network.layers for x in layer.outputs if x.shape[1:] == (7, 7, 1280)][-1]
    network.add_output("features", features)
    model = ann.load(network, [backend], threads=threads)
    pixels = np.arange(224 * 224 * 3).reshape(1, 224, 224, 3) ** 2 // 1999
    outputs = model(pixels.astype(model.inputs[0].dtype))
    assert len(np.unique(outputs[1])) > 50
    return hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()[:16]


@pytest.mark.parametrize("target", [target.name for target in runnable_targets()])
def test_mobilenet_v2_int8(models, monkeypatch, target):
    monkeypatch.setenv("ARMNN_PY_ISA", target)
    assert ann.get_backend("CpuAcc").target.name == target
    assert digest(models, "CpuAcc", 1) == digest(models, "CpuAcc", 2) == DIGEST_ON_X86


if platform.machine() == "x86_64":

    def test_the_digest_is_the_references(models):
        assert digest(models, "CpuRef") == DIGEST_ON_X86
