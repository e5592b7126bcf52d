"""Decoders on a GPU's kernels: few launches, and a cache that stays on the device."""

import decoders
import numpy as np
import pytest
from armnn_backends.cl.memory import ClMemory
from decoders import Conversation, Sizes
from onnx_files import load, peer

import armnn_py as ann
from armnn_py.generation import conversation


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("packed", [True, False])
def test_a_layer_takes_seven_kernels(pretend, packed):
    launches = []
    for layers in (1, 2):
        file = decoders.genai(Sizes(layers=layers), packed=packed)
        ours, theirs = ann.Generator(load(file, "GpuAcc")), Conversation(file, peer(file))
        with ann.Profiler() as profiler:
            logits = ours.feed([3])
        assert_close(logits, theirs.feed([3]))
        launches.append(len(profiler.events))
    assert launches[1] - launches[0] <= 7


@pytest.mark.usefixtures("gpu")
def test_the_device_keeps_the_past_as_it_grows_and_is_rewound(monkeypatch):
    monkeypatch.setattr(conversation, "_LEAST_ROOM", 4)
    sent, mirrored = [], ClMemory.mirrored

    def counting(memory, array):
        sent.append(array.filled - array.mirror.valid)
        return mirrored(memory, array)

    monkeypatch.setattr(ClMemory, "mirrored", counting)
    file = decoders.genai()
    model = load(file, "GpuAcc")
    first, second = ann.Generator(model), ann.Generator(model)
    for ours, length, tokens in (first, 0, range(10)), (second, 0, range(20, 30)), (first, 8, range(40, 43)):
        ours.rewind(length)
        for token in tokens:
            logits = ours.feed([token])
        assert_close(logits, Conversation(file, peer(file)).feed(ours.tokens))
    assert max(sent) == 1
