"""A compiled file stores its weights once, and recipes give every packing back."""

import io
import lzma
import os
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_files import floats, integers, model_of, node, peer

import armnn_py as ann
from armnn_py.ahead_of_time import files, shrinking
from armnn_py.core.recipes import follow
from armnn_py.storing.container import Blobs, DamageError, Recipe, read_blobs, read_index

needs_files = pytest.mark.skipif(sys.platform != "linux", reason="files for Arm are for Linux")
SAMPLE = Path(__file__).parents[1] / "data" / "version3.compiled"
SIX = np.arange(1, 7, dtype=np.uint8)
ROWS = "view", "uint8", [2, 3]


def read_back(stream):
    entries = read_index(stream)["blobs"]
    return list(read_blobs(stream, entries, range(len(entries))).values())


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("view", "uint8", [2, 2], [1, 3], 1)], np.uint8([[2, 5], [3, 6]])),
        ([("view", "uint16", [1], [2], 2)], np.uint16([0x403])),
        ([ROWS, ("transpose", [1, 0]), ("reshape", [-1])], np.uint8([1, 4, 2, 5, 3, 6])),
        ([ROWS, ("pad", [2, 4])], np.uint8([[1, 2, 3, 0], [4, 5, 6, 0]])),
        ([ROWS, ("take", 1, np.int32([2, 2, 0]))], np.uint8([[3, 3, 1], [6, 6, 4]])),
        (
            [ROWS, ("cast", "int8"), ("add", np.int32([[126], [-5]]))],
            np.int8([[127, -128, -127], [-1, 0, 1]]),
        ),
        ([("cast", "float16"), ("multiply", np.float32([0.5]))], np.float16([0.5, 1, 1.5, 2, 2.5, 3])),
        ([ROWS, ("mix", 1, np.int16([[0, 0, 2], [1, 10, 0]]))], np.uint8([[6, 21], [12, 54]])),
        ([("view", "uint8", [4]), ("shuffle", [1, 0, 7, 3, 4, 5, 6, 2])], np.uint8([0x10, 0, 3, 0x24])),
        ([ROWS, ("prepend", np.uint8([[8], [9]]))], np.uint8([[8, 1, 2, 3], [9, 4, 5, 6]])),
    ],
)
def test_each_step(steps, expected):
    np.testing.assert_array_equal(follow(steps, SIX, expected.nbytes), expected, strict=True)


@pytest.mark.parametrize(
    "steps",
    [
        [("unheard of",)],
        [("view", "uint8", [6], [1], 1)],
        [("view", "object", [0])],
        [("pad", [1 << 40])],
        [("reshape", [4])],
        [("cast", "int16")],
        [("zlib", 6)],
        [("xz", 6)],
        [("add", {"array": [1, "uint8", [6]]})],
        [("add", {"array": [9, "uint8", [6]]})],
    ],
)
def test_a_recipe_that_does_not_fit_is_damage(steps):
    blobs, stream = Blobs(), io.BytesIO()
    blobs.recipes[1] = Recipe(6, blobs.add(SIX), steps)
    blobs.add(SIX[::-1])
    blobs.write(stream, {})
    stream.seek(0)
    with pytest.raises(DamageError, match="a recipe cannot be followed"):
        read_back(stream)


@pytest.mark.parametrize(("name", "library"), [("zlib", zlib), ("xz", lzma)])
def test_compressed_bytes(name, library):
    packed = np.frombuffer(library.compress(bytes(range(9)) * 9), np.uint8)
    assert follow([(name, 81)], packed, 81).tolist() == list(range(9)) * 9


def test_a_python_without_lzma(monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    with pytest.raises(ann.UnsupportedError, match="module lzma"):
        follow([("xz", 6)], SIX, 6)


def narrow_weights(seed):
    """Widened weights, each with the bytes that the model had for one of them."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(40, 70), 3, rng.integers(40, 70)
    normal, codes = rng.standard_normal(shape, np.float32), rng.integers(-127, 128, shape).astype(np.float32)
    normal[0] = codes[0] = 0
    first, last = (rng.uniform(0.001, 2, x).astype(np.float32) for x in ((shape[0], 1, 1), shape[2]))
    halves = normal.astype(np.float16).astype(np.float32)
    odd = halves.copy()
    odd[1, 0, :4] = np.nan, np.inf, -0.0, 1e-42
    yield from [(normal, 4), (halves, 2), (odd, 2), (halves * first, 2), (halves * -last, 2)]
    yield (normal.view(np.uint32) & 0xFFFF0000).view(np.float32), 2
    yield from [(codes * first, 1), (codes * last, 1), ((codes + 100) * first[1], 1)]
    yield codes * first * first[::-1], 1.4  # rounded twice, so that many last digits must be stored


@pytest.mark.parametrize("seed", range(3))
def test_widened_weights_are_stored_narrow_and_keep_their_bits(seed):
    for weights, size in narrow_weights(seed):
        blobs, stream = Blobs(), io.BytesIO()
        shrinking.shrink(blobs, {"builds": [{"blobs": [blobs.add(weights)]}]}, [], int(weights.size * size))
        blobs.write(stream, {})
        assert stream.tell() < 1.25 * size * weights.size
        stream.seek(0)
        assert read_back(stream)[0].tobytes() == weights.tobytes()


def convolution(weights, stored, *fields):
    constants = {"stored": stored} | dict(zip(("scale", "zero"), fields, strict=False))
    x = floats(1, stored.shape[1], 24, 24)
    return model_of([weights, node("Conv", "x w", pads=[1] * 4)], {"x": x}, constants), {"x": x}


def quantized(kind, shape, **attributes):
    x = integers(1, shape[1] * attributes.get("group", 1), 24, 24, high=256, dtype=np.uint8)
    zero = np.array(3 if kind is np.uint8 else 0, kind)
    constants = {"w": integers(*shape, high=256).astype(kind), "wz": zero, "s": 0.01, "z": np.uint8(128)}
    nodes = [node("QLinearConv", "x s z w s wz ys z", **attributes)]
    return model_of(nodes, {"x": x}, constants | {"ys": 0.5}), {"x": x}


def product(weights):
    feeds = {"x": floats(5, len(weights))}
    return model_of([node("MatMul", "x w")], feeds, {"w": weights}, free=[0]), feeds


def tied(codes, bits):
    """The nodes and constants of a table of embeddings, `found`, that also makes the `logits`."""
    columns, depth = len(codes), codes.shape[1] * 8 // bits
    sizes = {"bits": bits, "block_size": 64}
    nodes = [
        node("com.microsoft.GatherBlockQuantized", "table ids steps", "found", **sizes),
        node("Reshape", "table blocks", "codes"),
        node("com.microsoft.MatMulNBits", "found codes steps", "logits", K=depth, N=columns, **sizes),
    ]
    steps = np.float32(1 + np.arange(columns * depth // 64).reshape(columns, -1) % 7) / 70
    return nodes, {"table": codes, "steps": steps, "blocks": [columns, depth // 64, -1]}


def language_model(bits):
    nodes, constants = tied(integers(1001, 32 * bits, high=256, dtype=np.uint8), bits)
    feeds = {"ids": integers(3)}
    return model_of(nodes, feeds, constants, "logits"), feeds


WINDOWS = 70, 66, 3, 3
MODELS = {
    "winograd": lambda: convolution(node("Identity", "stored", "w"), floats(*WINDOWS)),
    "halves": lambda: convolution(node("Cast", "stored", "w", to=1), floats(*WINDOWS, dtype=np.float16)),
    "dequantized": lambda: convolution(
        node("DequantizeLinear", "stored scale", "w", axis=0),
        integers(*WINDOWS, high=256).astype(np.int8),
        floats(70, low=0.1),
    ),
    "int8": lambda: quantized(np.int8, WINDOWS),
    "uint8": lambda: quantized(np.uint8, (301, 130, 1, 1)),
    "depthwise": lambda: quantized(np.int8, (2001, 1, 5, 5), group=2001),
    "tied, 4 bits": lambda: language_model(4),
    "tied, 8 bits": lambda: language_model(8),
    "free rows": lambda: product(floats(130, 203)),
}


@needs_files
@pytest.mark.parametrize("name", MODELS)
def test_weights_are_stored_once_and_come_back_whole(cli, monkeypatch, name):
    model, feeds = MODELS[name]()
    onnx.save(model, "model.onnx")
    planned, stored = [], []

    def shrink(blobs, *arguments, **keywords):
        planned.extend(x.tobytes() for x in blobs.contents)
        shrinking.shrink(blobs, *arguments, **keywords)
        unpacked = {x.source for x in blobs.recipes.values() if x.steps[0][0] in ("zlib", "xz")}
        stored.extend(x.size for k, x in enumerate(blobs.contents) if k not in {*blobs.recipes, *unpacked})

    monkeypatch.setattr(files, "shrink", shrink)
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))
    here, sizes = cli("devices --json")["cpu"]["target"], "1..5,130" * (name == "free rows")
    cli(f"compile model.onnx -o out --target neon neon-dot {here}", *["-s", sizes] * bool(sizes))
    size = os.path.getsize("model.onnx")
    assert sum(stored) < 1.2 * size and os.path.getsize("out") < 1.2 * size + 100_000
    assert [x.tobytes() for x in read_back(io.BytesIO(Path("out").read_bytes()))[: len(planned)]] == planned
    actual = ann.load_compiled("out", threads=1)(*feeds.values())
    np.testing.assert_array_equal(actual, ann.load("model.onnx", threads=1)(*feeds.values()), strict=True)


def sample():
    """Its numbers come from no generator, so they stay the same."""
    waves = np.sin(np.arange(48 * 48 * 9) ** 2 % 1009).reshape(48, 48, 3, 3)
    constants = {"halves": np.float16(waves), "nibbles": np.int8(7 * waves), "scale": 0.1}
    constants |= {"bytes": np.uint8(128 + 127 * waves.reshape(-1, 48, 1, 1)[:77, :47]), "z": np.uint8(120)}
    nodes = [
        node("Cast", "halves", "a", to=1),
        node("DequantizeLinear", "nibbles scale", "b"),
        node("Conv", "x a", "y", pads=[1] * 4),
        node("Conv", "x b", "strided", strides=[2, 2]),
        node("ConvInteger", "q bytes z z", "sums"),
    ]
    feeds = {"x": floats(1, 48, 24, 24), "q": integers(1, 47, 4, 4, high=256, dtype=np.uint8)}
    head, table = tied(np.uint8(128 + 127 * waves).reshape(-1, 64)[:75], 4)
    feeds["ids"] = np.int64([74, 0, 9])
    return model_of(nodes + head, feeds, constants | table, "y strided sums logits"), feeds


@needs_files
def test_a_file_of_version_3(monkeypatch):
    """It was compiled from `sample()`, has every kind of step, and must never be made again."""
    monkeypatch.delenv("ARMNN_PY_ISA", raising=False)
    model, feeds = sample()
    for actual, right in zip(ann.load_compiled(SAMPLE).run(feeds).values(), peer(model)(feeds), strict=True):
        tolerance = 1e-4 * np.abs(right).max() if right.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, right, 0, tolerance, strict=True)


@needs_files
def test_damage_to_what_recipes_read_is_an_error():
    whole = SAMPLE.read_bytes()
    for entry in read_index(io.BytesIO(whole))["blobs"]:
        if not isinstance(entry, Recipe) and entry.size:
            at = entry.offset + entry.size // 2
            with pytest.raises(ann.ParseError, match="damaged: a checksum is wrong"):
                ann.load_compiled(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
