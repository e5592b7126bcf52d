"""Groups of nodes that run as one layer give what the nodes give one by one."""

import itertools
import math

import numpy as np
import pytest
from onnx_files import assert_like_peer, floats, integers, load, model_of, node, peer, relative_error


def test_a_bias_finer_than_the_accumulator_is_kept(backend):
    constants = {
        "one": 1.0, "tenth": 0.1, "zero": np.int8(0), "w": np.ones((1, 1, 1, 1), np.int8), "b": np.int32([4]),
    }  # fmt: skip
    nodes = [
        node("DequantizeLinear", "x one", "real"),
        node("DequantizeLinear", "w one", "weights"),
        node("DequantizeLinear", "b tenth", "bias"),
        node("Conv", "real weights bias", "sums"),
        node("QuantizeLinear", "sums tenth zero"),
    ]
    assert load(model_of(nodes, {"x": constants["w"]}, constants), backend)(constants["w"]).item() == 14


# Each operator with the shapes of its operands. A third is a bias.
GROUPS = [
    ("Conv", [(1, 4, 5, 5), (3, 4, 3, 3), (3,)], {"pads": [1] * 4}),
    ("Conv", [(1, 4, 5, 5), (4, 1, 1, 1), (4,)], {"group": 4}),
    ("ConvTranspose", [(1, 4, 3, 3), (4, 3, 2, 2), (3,)], {}),
    ("Gemm", [(3, 6), (6, 5), (5,)], {}),
    ("MatMul", [(2, 3, 6), (2, 6, 5)], {}),
    *((op, [(3, 9), (9,)], {}) for op in ("Add", "Sub", "Mul", "Max", "PRelu")),
    *((op, [(3, 9)], {}) for op in ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Softmax", "ReduceMean")),
    *((op, [(1, 2, 5, 5)], {"kernel_shape": [2, 2], "pads": [1] * 4}) for op in ("AveragePool", "MaxPool")),
    ("Concat", [(2, 3), (2, 3)], {"axis": 1}),
]


def _between_conversions(seed):
    """Any types and scales: the bias's is no product of the others, and activations may have 16 bits."""
    rng, (op, shapes, attributes) = np.random.default_rng(seed), GROUPS[seed % len(GROUPS)]
    constants, nodes, feeds = {}, [], {}
    kinds = [np.int8, np.uint8, np.int16, np.uint16]
    usual = rng.choice(kinds)

    def quantization(name, bound):
        limits = np.iinfo(usual if rng.random() < 0.7 else rng.choice(kinds))
        constants[f"{name}s"] = np.float32(bound / limits.max)
        constants[f"{name}z"] = limits.dtype.type((limits.min + limits.max) // 2 + rng.integers(-20, 20))
        return f"{name}s {name}z"

    for slot, shape in enumerate(shapes[:2]):
        (constants if slot and len(shapes) == 3 else feeds)[f"x{slot}"] = floats(*shape)
        scale = quantization(f"x{slot}", 10 ** rng.uniform(0, 2.3))
        nodes += [
            node("QuantizeLinear", f"x{slot} {scale}", f"q{slot}"),
            node("DequantizeLinear", f"q{slot} {scale}", f"r{slot}"),
        ]
    for shape in shapes[2:]:
        constants |= {
            "b": integers(*shape, low=-99, dtype=np.int32),
            "bs": np.float32(10 ** rng.uniform(-3, -1)),
        }
        nodes.append(node("DequantizeLinear", "b bs", "r2"))
    scale = quantization("y", 10 ** rng.uniform(0, 1.3))
    nodes += [
        node(op, " ".join(f"r{slot}" for slot in range(len(shapes))), "result", **attributes),
        node("Relu" if rng.random() < 0.3 else "Identity", "result", "active"),
        node("QuantizeLinear", f"active {scale}", "codes"),
        node("DequantizeLinear", f"codes {scale}"),
    ]
    return model_of(nodes, feeds, constants, opset=21), feeds, constants["ys"]


def _check_group(seed, backend):
    model, feeds, step = _between_conversions(seed)
    np.testing.assert_allclose(
        load(model, backend).run(feeds)["y"], *peer(model)(feeds), rtol=0, atol=1.02 * step
    )


@pytest.mark.parametrize("seed", range(12 * len(GROUPS)))
def test_quantized_groups_are_within_a_step(seed):
    _check_group(seed, "CpuRef")


def test_a_quantized_group_on_every_backend(backend):
    _check_group(0, backend)


@pytest.mark.parametrize(
    ("steps", "weight"),
    [([("Add", 12582912.0), ("Sub", 12582912.0)], 1.0), ([("Mul", 1e-25), ("Mul", 1e25)], 1e-20)],
    ids=["rounding by a large number", "underflow"],
)
def test_arithmetic_stays_out_of_weights_where_it_would_differ(backend, steps, weight):
    feeds, constants = {"x": floats(2, 1) / np.float32(weight)}, {"w": [[weight]]}
    nodes = [node("MatMul", "x w", "t0")]
    for i, (op, number) in enumerate(steps):
        constants[f"c{i}"] = number
        nodes.append(node(op, f"t{i} c{i}", f"t{i + 1}"))
    assert_like_peer(model_of(nodes, feeds, constants, outputs="t2"), backend, feeds)


@pytest.mark.parametrize("scales", [(2,), (2, 24)], ids=["a direction", "a column"])
def test_dynamically_quantized_lstm(backend, scales):
    feeds, constants = {"x": floats(7, 2, 5)}, {"b": floats(2, 48)}
    for name, depth in (("w", 5), ("r", 6)):
        constants[name] = integers(2, depth, 24, low=-60, high=60, dtype=np.int8)
        constants |= {
            f"{name}s": floats(*scales, low=0.004, high=0.009),
            f"{name}z": np.zeros(scales, np.int8),
        }
    lstm = node(
        "com.microsoft.DynamicQuantizeLSTM",
        "x w r b - - - - ws wz rs rz",
        "y h c",
        hidden_size=6,
        direction="bidirectional",
    )
    model = model_of([lstm], feeds, constants, "y h c")
    for actual, expected in zip(load(model, backend).run(feeds).values(), peer(model)(feeds), strict=True):
        assert relative_error(actual, expected) < 5e-3  # ONNX Runtime rounds the state to 8 bits


def _atan2(y, x):
    """As PyTorch exports it."""
    return [
        node("Div", f"{y} {x}", "ratio"),
        node("Atan", "ratio", "angle"),
        node("Greater", f"{y} zero", "upper"),
        node("Add", "angle pi", "plus"),
        node("Sub", "angle pi", "minus"),
        node("Where", "upper plus minus", "turned"),
        node("Less", f"{x} zero", "left"),
        node("Where", "left turned angle"),
    ]


def test_a_spelt_out_atan2_is_one(backend):
    pairs = np.float32(list(itertools.product([0, 1, -1, 1e-20, -3.5, 1e20], repeat=2)))
    feeds = {"a": pairs[:, 0].copy(), "b": pairs[:, 1].copy()}
    model = model_of(_atan2("a", "b"), feeds, {"zero": 0.0, "pi": math.pi})
    np.testing.assert_allclose(load(model, backend)(*feeds.values()), np.arctan2(*pairs.T), atol=1e-6)


def test_another_constant_makes_no_atan2():
    feeds = {"a": floats(9), "b": floats(1, 9)}
    assert_like_peer(model_of(_atan2("a", "b"), feeds, {"zero": 0.0, "pi": 3.0}), "CpuRef", feeds)


def test_the_phases_of_a_real_signal(backend):
    signal = np.concatenate([floats(1, 40), np.zeros((1, 20), np.float32)], 1)
    nodes = [
        node("STFT", "x hop - length", "bins"),
        *(
            node("Gather", f"bins {index}", name, axis=3)
            for index, name in (("first", "real"), ("last", "imag"))
        ),
        *_atan2("imag", "real"),
    ]
    constants = {"hop": 10, "length": 20, "first": 0, "last": 1, "zero": 0.0, "pi": math.pi}
    bins = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal, 20, 1)[:, ::10].astype(np.float64))
    phases = load(model_of(nodes, {"x": signal}, constants), backend)(signal)
    np.testing.assert_allclose(phases, np.angle(bins + 0), atol=1e-4)
