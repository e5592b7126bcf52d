"""The corners of the recurrent and detection layers: LiteRT's exact results, and what is refused."""

import dataclasses

import numpy as np
import pytest
from cases import detection, recurrent
from flatbuffers import flexbuffers
from tflite_files import OPTIMIZED, TANH, Graph, assert_matches_litert

import armnn_py as ann


def integer_lstm(cell_bits, peephole=False, projection=False, norm=False):
    """Twelve steps, so that any difference in rounding has time to grow."""
    # LiteRT's integer peepholes are right only if the output is as wide as the cell.
    g, units, size = Graph(), 16, 8 if projection and not peephole else 16

    def weights(*shape, dtype=np.int8, scale=0.006, most=127):
        return g.constant(g.rng.integers(-most, most, shape).astype(dtype), (scale, 0))

    def rows(count, present, **options):
        return [weights(units, **options) if present else -1 for _ in range(count)]

    inputs = [g.input(g.random((2, 12, 5), np.int8), (0.01, -7))]
    inputs += [weights(units, depth) for depth in (5, size) for _ in range(4)]
    inputs += rows(3, peephole, dtype=np.int16, scale=1e-5, most=30000)
    inputs += rows(4, True, dtype=np.int32, scale=6e-5, most=9000)
    inputs += [weights(size, units), weights(size, dtype=np.int32, most=900)] if projection else [-1, -1]
    output = 0.008, 3
    inputs.append(g.tensor(np.int8, output, (2, size), is_variable=True))
    inputs.append(g.tensor(np.int16, (2.0**-cell_bits, 0), (2, units), is_variable=True))
    inputs += rows(4, norm, dtype=np.int16, scale=3e-5, most=30000)
    scales = [g.tensor(np.int16, (2.0**-12, 0)) for _ in range(4)]
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, g.tensor(np.int8, output), "UnidirectionalSequenceLSTM",
        fused_activation_function=TANH, cell_clip=1.5,
        intermediates=[*scales, g.tensor(np.int8, (0.007, -2) if projection else output)],
    )  # fmt: skip
    return g


@pytest.mark.parametrize("cell_bits", range(9, 16))
@pytest.mark.parametrize(
    "switches", [{}, {"projection": True}, {"peephole": True, "projection": True}], ids=str
)
def test_integer_lstm_equals_litert(cell_bits, switches):
    assert_matches_litert(integer_lstm(cell_bits, **switches), kernels=OPTIMIZED, steps=0, runs=2)


def test_integer_lstm_with_layer_norm_is_near_litert():
    assert_matches_litert(integer_lstm(12, norm=True), kernels=OPTIMIZED, steps=2)


@pytest.mark.parametrize(("regular", "classes_each"), [(False, 1), (True, 1), (False, 2)])
def test_many_boxes_with_tied_scores(backend, regular, classes_each):
    g, count = Graph(), 700
    anchors = np.hstack([g.rng.uniform(0.2, 0.8, (count, 2)), g.rng.uniform(0.2, 0.4, (count, 2))])
    scores = g.rng.permuted(np.tile(np.arange(0, 256, 8), (count, 1)), axis=1)[None, :, :6]
    inputs = [
        g.input(g.random((1, count, 4), np.uint8), (0.02, 128)),
        g.input(scores.astype(np.uint8), (1 / 256, 0)),
        g.constant((anchors * 256).astype(np.uint8), (1 / 256, 0)),
    ]
    options = {
        "max_detections": 25, "max_classes_per_detection": classes_each, "detections_per_class": 8,
        "num_classes": 5, "use_regular_nms": regular, "nms_score_threshold": 0.5, "nms_iou_threshold": 0.3,
        "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0,
    }  # fmt: skip
    outputs = [g.tensor(np.float32) for _ in range(4)]
    g.op("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options))
    assert_matches_litert(g, backend, kernels=OPTIMIZED)


CASES = {case.name: case for module in (recurrent, detection) for case in module.cases()}


def load(name, backends=("CpuRef",), shapes=None, **fields):
    """A conformance case as a model, with other input shapes or descriptor fields."""
    case, network = CASES[name], ann.Network()
    inputs = [
        network.add_input(str(slot), data.info.with_shape((shapes or {}).get(slot, data.info.shape)))
        for slot, data in enumerate(case.inputs)
    ]
    layer = network.add_layer(case.layer_type, inputs, dataclasses.replace(case.descriptor, **fields))
    network.add_output("y", layer.outputs[-1])
    return ann.load(network, backends)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("sequence", {"peephole_enabled": True}, "call for 18 inputs"),
        ("sequence", {"activation_func": 5}, "activation_func"),
        ("sequence", {"activations": (1, 2, 3)}, "ActivationDescriptors"),
        ("sequence", {"clipping_thres_cell": float("nan")}, "threshold"),
        ("sequence", {"shapes": {2: (3, 8)}}, "cell state"),
        ("sequence", {"shapes": {5: (9, 6)}}, "input weights"),
        ("int8", {"activation_func": 1}, "sigmoid and tanh"),
        ("qlstm", {"hidden_state_scale": 0.0}, "hidden state"),
        ("gru", {"lengths_enabled": True}, "lengths_enabled"),
        ("gru", {"shapes": {3: (26, 9)}}, "recurrent weights"),
        ("fast", {"num_classes": 5}, "5 classes"),
        ("fast", {"scale_x": 0.0}, "scales"),
        ("fast", {"max_detections": 0}, "max_detections"),
        ("fast", {"shapes": {2: (5, 4)}}, "anchors"),
        ("nms-batch", {"iou_threshold": 2.0}, "iou_threshold"),
        ("nms-batch", {"shapes": {0: (1, 6, 4)}}, "boxes"),
    ],
)
def test_invalid_layers_are_refused(name, change, reason):
    with pytest.raises(ann.ArmnnError, match=reason):
        load(name, **change)


@pytest.mark.parametrize("name", ["sequence", "gru"])
def test_a_sequence_of_any_length_is_a_loop(backend, name):
    steps, others = 17_000 if backend == "CpuAcc" else 40, [data.stored for data in CASES[name].inputs[1:]]
    reference, model = (load(name, [key], {0: (3, None, 5)}) for key in ("CpuRef", backend))
    for length in (steps, 0, 1, 2, 7, 3):
        x = np.random.default_rng(length).standard_normal((3, length, 5), np.float32)
        for actual, expected in zip(model(x, *others), reference(x, *others), strict=True):
            np.testing.assert_allclose(actual, expected, atol=2e-5)
