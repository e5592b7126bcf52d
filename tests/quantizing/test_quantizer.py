"""`ann.quantize` and its command. The float outputs come from ONNX Runtime."""

import logging
import pickle
import tracemalloc

import decoders
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_files import model_of, node
from PIL import Image

import armnn_py as ann

TARGET = "avx512-vnni"  # so that the choices are the same on every machine


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def stream(shape, count=16, seed=0):
    return [normal(*shape, seed=1000 * seed + number) for number in range(count)]


def error_of(network, source, samples, backend="CpuAcc"):
    model, peer = ann.load(network, [backend]), onnxruntime.InferenceSession(source)
    pairs = [(model.run({"x": x}).values(), peer.run(None, {"x": x})) for x in samples]
    squares = np.array(
        [[(np.sum((a - b) ** 2), np.sum(b**2)) for a, b in zip(*pair, strict=True)] for pair in pairs]
    ).sum(0)
    return np.sqrt(squares[:, 0] / squares[:, 1]).max()


def forms(network):
    return [layer.form for layer in network.report.layers]


def convolutions():
    """A residual block with free sides, whose inner channels differ in size by a factor of 1,000."""
    sizes = np.geomspace(0.01, 10, 96).astype(np.float32)
    constants = {
        "expand": normal(96, 64, 1, 1) * sizes[:, None, None, None] / 8,
        "bias": normal(96) * sizes,
        "window": normal(96, 1, 3, 3) / 3,
        "project": normal(64, 96, 1, 1) / sizes[:, None, None] / 10,
        "last": normal(32, 64, 3, 3) / 24,
    }
    nodes = [
        node("Conv", "x expand bias", "a"),
        node("Relu", "a", "b"),
        node("Conv", "b window", "c", group=96, pads=[1] * 4),
        node("Conv", "c project", "d"),
        node("Add", "d x", "e"),
        node("HardSwish", "e", "f"),
        node("Conv", "f last", strides=[2, 2], pads=[1] * 4),
    ]
    return model_of(nodes, {"x": normal(1, 64, 16, 16)}, constants, free=(2, 3)).SerializeToString()


def fragile():
    """The second product takes the small difference of two large halves, which 8 bits lose."""
    common, second = normal(128, 64), normal(64, 128, seed=1)
    constants = {
        "first": np.hstack([common + normal(128, 64, seed=2, scale=0.02), common]) / 11,
        "second": np.vstack([second, -second]) * 6,
        "third": normal(128, 128) / 11,
    }
    nodes = [
        node("MatMul", "x first", "a"),
        node("MatMul", "a second", "b"),
        node("Relu", "b", "c"),
        node("MatMul", "c third"),
    ]
    return model_of(nodes, {"x": normal(32, 128)}, constants).SerializeToString()


@pytest.fixture(scope="module")
def quantized():
    return ann.quantize(convolutions(), stream((1, 64, 16, 16)), target=TARGET)


def test_unseen_samples_of_other_sizes_keep_to_the_budget_on_every_backend(quantized, backend):
    assert forms(quantized).count("8 bits") >= 3 and 0 < quantized.report.error <= 0.05
    assert 0.001 < error_of(quantized, convolutions(), stream((1, 64, 11, 18), 3, seed=1), backend) <= 0.05


def test_the_same_samples_give_the_same_file_which_loads(quantized, tmp_path):
    quantized.save(tmp_path / "a")
    ann.quantize(convolutions(), ({"x": x} for x in stream((1, 64, 16, 16))), target=TARGET).save(
        tmp_path / "b"
    )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    model, x = ann.load(tmp_path / "a"), normal(1, 64, 16, 16)
    assert model.inputs == ann.load(convolutions(), ["CpuRef"]).inputs
    np.testing.assert_array_equal(model(x), ann.load(pickle.loads(pickle.dumps(quantized)))(x))


def test_a_layer_that_would_break_the_budget_stays_float_and_says_why():
    network = ann.quantize(fragile(), stream((32, 128)), 0.05, target=TARGET)
    assert network.report.layers[1].form != "8 bits" and network.report.layers[2].form == "8 bits"
    assert all("adds an error" in x.reason for x in network.report.layers if x.form == "float")
    assert error_of(network, fragile(), stream((32, 128), seed=1)) <= 0.05
    assert forms(ann.quantize(fragile(), stream((32, 128)), 5, target=TARGET)) == ["8 bits"] * 3


def test_a_budget_that_allows_nothing_gives_the_float_model(caplog):
    with caplog.at_level(logging.WARNING):
        network = ann.quantize(fragile(), stream((32, 128)), 0, target=TARGET)
    assert "stays float" in caplog.text and not network.report.changed and network.report.error == 0
    assert error_of(network, fragile(), stream((32, 128), 2)) < 1e-4


def test_a_metric_takes_the_distance_s_place():
    def changed_classes(expected, actual):
        return np.mean(expected.argmax(1) != actual.argmax(1))

    network, x = (
        ann.quantize(fragile(), stream((32, 128)), 0.1, metric=changed_classes, target=TARGET),
        stream((32, 128), seed=1),
    )
    before, after = ann.load(fragile()), ann.load(network)
    assert (
        network.report.changed and np.mean([changed_classes(before(each), after(each)) for each in x]) <= 0.1
    )
    with pytest.raises(ann.InvalidArgumentError, match="an error, not a score"):
        ann.quantize(fragile(), x, metric=lambda a, b: 1.0)
    with pytest.raises(ann.InvalidArgumentError, match="one number"):
        ann.quantize(fragile(), x, metric=lambda a, b: a - b)


def test_what_would_not_be_faster_stays_float():
    tiny = model_of([node("MatMul", "x w")], {"x": normal(1, 8)}, {"w": normal(8, 4)}).SerializeToString()
    (layer,) = ann.quantize(tiny, stream((1, 8)), 1).report.layers
    assert layer.form == "float" and "no faster" in layer.reason


def test_narrow_groups_stay_float_where_bytes_would_leave_lanes_empty():
    nodes = [node("Conv", "x w", group=32, pads=[1] * 4)]
    source = model_of(nodes, {"x": normal(1, 128, 14, 14)}, {"w": normal(128, 4, 3, 3)}).SerializeToString()
    assert forms(ann.quantize(source, stream((1, 128, 14, 14), 8), 1, target=TARGET)) == ["float"]


GEOMETRIES = {
    "groups": ("Conv", (128, 64, 3, 3), {"group": 2, "strides": [2, 1], "pads": [0, 1, 2, 1]}),
    "dilations": ("Conv", (64, 128, 2, 3), {"dilations": [3, 2]}),
    "free pads": ("Conv", (64, 128, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "transposed": ("ConvTranspose", (128, 64, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
}


@pytest.mark.parametrize("target", [TARGET, "a76"])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_windows_on_inputs_that_are_far_from_centred(name, target):
    op, shape, attributes = GEOMETRIES[name]
    weights, means = normal(*shape), normal(128, 1, 1, scale=2)
    weights[:, 1] = weights[3] = 0  # a channel that nothing reads, and a filter that is dead
    source = model_of(
        [node(op, "x w", **attributes)], {"x": normal(1, 128, 12, 12)}, {"w": weights}, free=(2, 3)
    ).SerializeToString()
    network = ann.quantize(source, [x + means for x in stream((1, 128, 12, 12))], target=target)
    assert forms(network) == ["8 bits"]
    assert error_of(network, source, [x + means for x in stream((1, 128, 9, 12), 2, seed=1)]) < 0.015


def test_branches_are_kept():
    def branch(op):
        return helper.make_graph(
            [node("MatMul", "a w", "b"), node(op, "b", op)],
            op,
            [],
            [helper.make_tensor_value_info(op, TensorProto.FLOAT, None)],
        )

    nodes = [
        node("MatMul", "x w", "a"),
        node("ReduceSum", "x", "sum", keepdims=0),
        node("Greater", "sum zero", "up"),
        node("If", "up", "c", then_branch=branch("Abs"), else_branch=branch("Neg")),
        node("MatMul", "c w"),
    ]
    source = model_of(nodes, {"x": normal(32, 128)}, {"w": normal(128, 128), "zero": 0.0}).SerializeToString()
    samples = stream((32, 128), seed=1)
    assert {x.sum() > 0 for x in samples} == {True, False}
    network = ann.quantize(source, stream((32, 128)), target=TARGET)
    assert (
        forms(network) == ["8 bits", "8 bits", "float", "float"]
        and "branch" in network.report.layers[2].reason
    )
    assert error_of(network, source, samples) < 0.05
    network = ann.quantize(source, weights=8)
    assert forms(network) == ["weights only"] * 4 and 0.001 < error_of(network, source, samples) < 0.02


def test_memory_does_not_grow_with_the_samples():
    source = model_of(
        [node("MatMul", "x w")], {"x": normal(64, 64)}, {"w": normal(64, 64)}
    ).SerializeToString()

    def peak(count):
        tracemalloc.start()
        ann.quantize(source, (normal(64, 64, seed=n) for n in range(count)), target=TARGET)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(8)  # imports and compiles
    assert peak(800) < peak(100) + 100 * 64 * 64 * 4


def test_samples_make_four_bits_closer_than_plain_rounding():
    weights, mixing = normal(128, 96), normal(16, 128)
    source = model_of([node("MatMul", "x w")], {"x": normal(32, 128)}, {"w": weights}).SerializeToString()
    known, unseen = ([x[:, :16] @ mixing + x for x in stream((32, 128), 48, seed)] for seed in (0, 1))
    blocks = weights.reshape(4, 32, 96)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = np.linalg.norm(np.rint(blocks / scales).clip(-8, 7) * scales - blocks) / np.linalg.norm(blocks)
    alone, compensated = (error_of(ann.quantize(source, x, weights=4), source, unseen) for x in (None, known))
    assert alone < plain and compensated < 0.6 * plain


@pytest.mark.parametrize("options", [{"weights": 8}, {"target": TARGET}], ids=str)
def test_a_deep_product_is_rounded_in_parts(options):
    source = model_of(
        [node("MatMul", "x w")], {"x": normal(16, 2400)}, {"w": normal(2400, 64)}
    ).SerializeToString()
    network = ann.quantize(source, stream((16, 2400), 8), **options)
    assert 0.001 < error_of(network, source, stream((16, 2400), 2, seed=1)) < 0.03


def test_a_decoder_without_samples_is_rounded_on_made_up_tokens(monkeypatch):
    model = decoders.optimum()
    source, ids = model.SerializeToString(), list(range(5, 69))
    peer = onnxruntime.InferenceSession(source)
    expected = decoders.Conversation(model, lambda feeds: peer.run(None, feeds)).feed(ids)

    def distance():
        return np.linalg.norm(ann.Generator(ann.load(ann.quantize(source, weights=4))).feed(ids) - expected)

    compensated = distance()
    monkeypatch.setattr("armnn_py.quantizing.made_up._values", lambda spec, tokens: None)
    assert compensated < distance()


def test_a_decoder_with_quantized_weights_generates(backend):
    model, ids = decoders.optimum(), [3, 1, 4, 1, 5]
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    conversation = decoders.Conversation(model, lambda feeds: peer.run(None, feeds))
    generator = ann.Generator(ann.load(ann.quantize(model.SerializeToString(), weights=8), [backend]))
    for part in (ids, [9]):
        expected = conversation.feed(part)
        assert 1e-4 < np.linalg.norm(generator.feed(part) - expected) / np.linalg.norm(expected) < 0.03


GOOD = stream((32, 128), 8)
MISTAKES = {
    "there are no samples": {"samples": []},
    "there are no samples: give": {},
    "7 sample.s. are too few": {"samples": GOOD[:7]},
    "sample 8: input 'x' holds NaN": {"samples": [*GOOD, GOOD[0] * np.nan]},
    "sample 1: input 'x' must have shape": {"samples": [GOOD[0], GOOD[0].T]},
    "sample 0: input 'x' must have dtype": {"samples": [x.astype(np.float64) for x in GOOD]},
    "sample 0: it has .'z'.": {"samples": [{"z": GOOD[0]}]},
    "sample 0: it has 2 array": {"samples": [(GOOD[0], 3)]},
    "iterable of inputs": {"samples": {"x": GOOD}},
    "max_error must be": {"samples": GOOD, "max_error": float("nan")},
    "no target 'z80'": {"samples": GOOD, "target": "z80"},
    "weights is 4 or 8": {"weights": 3},
    "block_size is one of": {"weights": 4, "block_size": 7},
    "no max_error": {"weights": 4, "max_error": 0.1},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ann.InvalidArgumentError, match=message):
        ann.quantize(fragile(), **MISTAKES[message])


def test_a_quantized_model_is_refused(quantized, models):
    for source in (quantized, ann.quantize(fragile(), weights=4), models / "mlperf_resnet8_int8.tflite"):
        with pytest.raises(ann.InvalidArgumentError, match="quantized already"):
            ann.quantize(source, GOOD)


def test_the_command_reads_a_folder_of_photos(cli, models, tmp_path):
    (tmp_path / "photos").mkdir()
    with Image.open(models / "chelsea.png") as cat:
        for number in range(16):
            cat.crop((10 * number, 5 * number, 280 + 10 * number, 220 + 5 * number)).save(
                f"photos/{number}.png"
            )
    model = models / "mlperf_resnet8_float.tflite"
    text = cli(f"quantize --input photos --mean 0 --std 1 --max-error 0.2 --target {TARGET} -o small", model)
    assert all(words in text for words in ("on 8 of 16 samples", "x smaller", "x as fast", "no faster on"))
    assert (tmp_path / "small").stat().st_size < 0.6 * model.stat().st_size
    assert "no samples" in cli("quantize -o small", model, code=2)
    assert "too few" in cli("quantize -o small --input photos/0.png -m", model, code=2)
    assert "saved network" in cli("quantize --input photos -o small.onnx", model, code=2)


def test_compare_finds_where_two_models_part(cli, tmp_path):
    (tmp_path / "float.onnx").write_bytes(fragile())
    (tmp_path / "arrays").mkdir()
    for number, x in enumerate(GOOD):
        np.savez(f"arrays/{number}.npz", x=x)
    done = cli(f"quantize float.onnx --input arrays --max-error 5 --target {TARGET} -o small --json")
    found = cli("compare float.onnx small --tolerance 0.05 --json", code=1)
    assert (
        found["first_divergence"].startswith(done["layers"][1]["name"])
        and found["layers"][0]["difference"] < 0.05
    )
    assert "The models agree" in cli("compare float.onnx float.onnx")
