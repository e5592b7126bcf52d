"""Every input and attribute of the attention operators against ONNX Runtime, fully masked rows included."""

import itertools

import numpy as np
import pytest
from conftest import require_backend
from onnx import numpy_helper
from onnx_files import assert_like_peer, floats, graph_of, integers, load, model_of, node, peer

LOWEST = np.finfo(np.float32).min
CASES = {}


def int32(*values):
    return np.array(values, np.int32)


def one_node(op, operands, outputs, opset=21, free=(), **attributes):
    """`operands` are in order, None if absent. Gives the model and its feeds."""
    feeds = {name: x for name, x in operands.items() if x is not None}
    names = " ".join(name if name in feeds else "-" for name in operands).rstrip(" -")
    nodes = [node(op, names, outputs, **attributes)]
    return model_of(nodes, feeds, (), outputs, free, opset), feeds


def with_row(shape, row, value, dtype=np.float32):
    """A mask of zeros, but for one query."""
    mask = np.zeros(shape, dtype)
    mask[..., row, :] = value
    return mask


def grouped(count=3, past=4, lengths=(7,), total=None, added=None, dtype=np.float32, **options):
    """What no sequence uses of the past is NaN, or infinite."""
    batch, added, rotary = len(lengths), count if added is None else added, options.get("do_rotary")
    more = "positions bias sink k_scale v_scale q_norm k_norm valid"
    more = {name: options.pop(name, None) for name in more.split()}
    pasts = [None, None]
    if past is not None:
        pasts = [floats(batch, 2, past, 16), floats(batch, 2, past, 16, low=-1)]
        for n, kept in enumerate(np.array(lengths) - (added if more["valid"] is None else more["valid"])):
            pasts[0][n, :, max(kept, 0) :], pasts[1][n, :, max(kept, 0) :] = np.nan, (np.nan, np.inf)[n % 2]
    operands = {
        "q": floats(batch, count, 64), "k": floats(batch, added, 32), "v": floats(batch, added, 32, low=-1),
        "pk": pasts[0], "pv": pasts[1], "last": int32(*lengths) - 1,
        "total": np.array(total or max(lengths), np.int32),
        "cos": floats(12, 8, low=-1, high=1) if rotary else None,
        "sin": floats(12, 8, low=-0.9, high=1) if rotary else None,
    } | more  # fmt: skip
    operands = {
        n: x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for n, x in operands.items()
    }
    outputs = options.pop("outputs", "y key value")
    return one_node(
        "com.microsoft.GroupQueryAttention", operands, outputs, num_heads=4, kv_num_heads=2, **options
    )


GROUPED = {
    "in a buffer of NaN": {"count": 1, "past": 8, "lengths": (3,)},
    "a prompt in a buffer of NaN": {"past": 8, "lengths": (3,), "do_rotary": 1},
    "halves in a buffer of NaN": {"count": 1, "past": 8, "lengths": (3, 6), "dtype": np.float16},
    "free sizes": {"count": 1, "past": 8, "lengths": (3, 6), "free": {"pk": (2,), "pv": (2,)}},
    "a window of 0": {"local_window_size": 0},
    "a window of 0 without a past": {"past": None, "lengths": (3,), "local_window_size": 0},
    "a window of 1": {"local_window_size": 1},
    "a negative window": {"local_window_size": -2},
    "positions in a first prompt": {
        "past": 0, "lengths": (3, 3), "do_rotary": 1, "positions": np.array([[5, 2, 7], [1, 0, 3]]),
    },
    "positions of first tokens": {
        "count": 1, "past": 4, "lengths": (1, 1), "do_rotary": 1, "positions": np.array([[5], [2]]),
    },
    "more positions than tokens": {"do_rotary": 1, "positions": np.array([[5, 1, 2, 3, 4]])},
    "a padded prompt": {"past": 0, "lengths": (3, 1), "do_rotary": 1},
    "a padded prompt without a past": {"past": None, "lengths": (3, 1)},
    "padding beyond the window": {"count": 4, "past": 6, "lengths": (4, 1), "local_window_size": 2},
    "padding beyond the window without a past": {
        "count": 4, "past": None, "lengths": (4, 1), "local_window_size": 2, "softcap": 2.0,
    },
    "a padded prompt that is not causal": {"past": 6, "lengths": (3, 1), "causal": 0},
    "a first prompt that claims a past": {"past": 6, "lengths": (5,), "total": 3},
    "the keys of another layer": {"added": 0, "past": 6, "lengths": (5,), "do_rotary": 1, "outputs": "y a b"},
    "the keys of another layer, in a window": {"added": 0, "lengths": (4,), "local_window_size": 2},
    "a row of -inf": {"bias": with_row((1, 1, 3, 7), 1, -np.inf)},
    "a row of the lowest float": {"bias": with_row((1, 4, 3, 7), 1, LOWEST)},
    "a row that the window hides the rest of": {
        "bias": with_row((1, 1, 3, 7), 1, [0, 0, 0, 0, LOWEST, LOWEST, 0]), "local_window_size": 2,
    },
    "a capped row of the lowest float": {"bias": with_row((1, 1, 3, 7), 1, LOWEST), "softcap": 2.0},
    "sinks": {"sink": floats(4), "softcap": 2.0},
    "sinks, a bias and a window": {"sink": floats(4), "bias": floats(1, 1, 3, 7), "local_window_size": 2},
    "a smooth softmax": {"past": None, "lengths": (3, 2), "smooth_softmax": 1, "local_window_size": 2},
    "padded pieces": {"past": 8, "lengths": (6, 3), "total": 8, "valid": int32(3, 3), "do_rotary": 1},
    "a negative cap": {"softcap": -1.0},
    "flags that are not 1": {"do_rotary": 1, "rotary_interleaved": 2, "smooth_softmax": 2},
}  # fmt: skip
CASES |= {f"grouped: {name}": grouped(**options) for name, options in GROUPED.items()}


def multi_head(count=3, added=3, past=None, mask=None, bias=None, length=None, dtype=np.float32, **options):
    operands = {
        "q": floats(2, count, 16, low=-1), "k": floats(2, added, 16), "v": floats(2, added, 16, low=0),
        "b": None, "mask": mask, "bias": bias, "pk": past and floats(2, 2, past, 8),
        "pv": past and floats(2, 2, past, 8, low=0), "length": length,
    }  # fmt: skip
    operands = {
        n: x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for n, x in operands.items()
    }
    outputs = "y key value" if past else "y"
    return one_node("com.microsoft.MultiHeadAttention", operands, outputs, num_heads=2, **options)


LEFT_PADDED = int32([0, 0, 1], [0, 0, 0])
CAUSAL = {
    "one query": {"count": 1},
    "one query and a past": {"count": 1, "past": 2},
    "fewer queries than keys": {"count": 2, "added": 4, "past": 2},
    "more queries than keys": {"count": 4, "added": 2},
    "free lengths": {"count": 1, "free": (1,)},
    "the lowest filter": {"mask": LEFT_PADDED, "mask_filter_value": float(LOWEST)},
    "an infinite filter": {"mask": LEFT_PADDED, "mask_filter_value": -np.inf},
    "the lowest bias": {"bias": np.where(LEFT_PADDED, 0, LOWEST)[:, None, None].repeat(3, 2)},
    "a buffer": {"past": 7, "length": int32(2)},
}
CASES |= {f"causal: {name}": multi_head(unidirectional=1, **options) for name, options in CAUSAL.items()}
CASES |= {
    "multi-head: a flag that is not 1": multi_head(unidirectional=2),
    "multi-head: lengths with offsets": multi_head(mask=int32(2, 3, 0, 3, 6, 0, 3, 6)),
    "multi-head: a filter beyond float16": multi_head(
        mask=LEFT_PADDED, mask_filter_value=-1e30, dtype=np.float16
    ),
    "multi-head: halves whose masks overflow together": multi_head(
        mask=LEFT_PADDED, bias=np.full((1, 1, 3, 3), -60000.0), mask_filter_value=-1e30, dtype=np.float16
    ),
    "projected: ends and starts of a free length": one_node(
        "com.microsoft.Attention",
        {"x": floats(2, 5, 8), "w": floats(8, 48) / 3, "b": floats(48), "mask": int32(5, 4, 1, 2)},
        "y", free={"mask": (0,)}, num_heads=2,
    ),
}  # fmt: skip


def standard(count=2, past=None, mask=None, lengths=None, dtype=np.float32, **options):
    operands = {
        "q": floats(2, 4, count, 8, dtype=dtype), "k": floats(2, 2, 3, 8, dtype=dtype),
        "v": floats(2, 2, 3, 8, low=0, dtype=dtype), "mask": mask, "pk": past and floats(2, 2, past, 8),
        "pv": past and floats(2, 2, past, 8, low=0), "lengths": lengths,
    }  # fmt: skip
    return one_node("Attention", operands, "y key value" if past else "y", **options)


STANDARD = {
    "a row of false": {"mask": with_row((2, 3), 0, 1, bool)},
    "a row of the lowest float": {"mask": with_row((2, 3), 0, LOWEST)},
    "a row of the lowest half": {"mask": with_row((2, 3), 0, -65504, np.float16), "dtype": np.float16},
    "a low first key": {"mask": with_row((2, 3), 0, [LOWEST, 0, 0]), "softmax_precision": 1},
    "one query after a past": {"count": 1, "past": 2},
    "lengths": {"lengths": np.array([1, 3])},
    "a length of 0": {"lengths": np.array([0, 2]), "mask": with_row((2, 3), 1, LOWEST)},
    "a window": {"count": 3, "past": 2, "left_window_size": 1, "right_window_size": 0},
    "a window and lengths": {"lengths": np.array([2, 3]), "left_window_size": 0},
    "a negative cap": {"softcap": -1.0},
}
for (name, options), opset, flag in itertools.product(STANDARD.items(), (24, 25), (0, 1)):
    if opset == 25 or "window" not in name:
        CASES[f"standard {opset} {flag}: {name}"] = standard(opset=opset, is_causal=flag, **options)

for name, options in {
    "rows longer than the pairs": {"num_heads": 4, "rotary_embedding_dim": 4},
    "packed": {"is_packed_batching": 1, "interleaved": 2},
}.items():
    operands = {
        "x": floats(2, 3, 32),
        "p": integers(2, 3, high=9),
        "c": floats(9, 4),
        "s": floats(9, 4, low=0),
    }
    CASES[f"rotary: {name}"] = one_node("com.microsoft.RotaryEmbedding", operands, "y", **options)

COMPILED = [
    "grouped: in a buffer of NaN", "grouped: halves in a buffer of NaN", "grouped: a window of 0",
    "grouped: positions in a first prompt", "grouped: a row of -inf", "grouped: sinks, a bias and a window",
    "grouped: the keys of another layer", "causal: one query", "causal: the lowest bias",
    "multi-head: a filter beyond float16", "standard 24 1: a length of 0",
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "CpuRef") for name in CASES] + [(name, x) for name in COMPILED for x in ("CpuAcc", "GpuAcc")],
)
def test_operator(name, backend):
    model, feeds = CASES[name]
    assert_like_peer(model, require_backend(backend), feeds)


def test_padding_of_nan_reaches_no_token(backend):
    model, feeds = grouped(past=8, lengths=(6, 1), total=8, valid=int32(2, 1))
    expected = peer(model)(feeds)[0]
    feeds["k"][0, 2:] = feeds["v"][0, 2:] = feeds["k"][1, 1:] = feeds["v"][1, 1:] = np.nan
    y = load(model, backend).run(feeds)["y"]
    np.testing.assert_allclose([*y[0, :2], y[1, 0]], [*expected[0, :2], expected[1, 0]], atol=2e-5)


def test_nan_beyond_the_lengths_reaches_no_query(backend):
    model, feeds = standard(lengths=np.array([2, 2]), opset=24, is_causal=1)
    (expected,) = peer(model)(feeds)
    feeds["k"][:, :, 2] = feeds["v"][:, :, 2] = np.nan
    np.testing.assert_allclose(load(model, backend).run(feeds)["y"], expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(40))
def test_grouped_options_together(seed):
    rng = np.random.default_rng(seed)
    count, first = int(rng.integers(1, 5)), rng.random() < 0.4
    if first:
        lengths, past = (count, int(rng.integers(1, count + 1))), rng.choice([None, 0, 9])
    else:
        lengths = tuple(count + rng.integers(1, 5, 2 if count == 1 else 1))
        past = rng.choice([max(lengths) - count, 9])
    choices = {
        "local_window_size": int(rng.integers(4)), "softcap": 1.5, "scale": 0.4, "do_rotary": 1,
        "rotary_interleaved": 1, "sink": floats(4), "positions": integers(len(lengths), count, high=8),
        "bias": floats(len(lengths), 1, count, max(lengths)),
    }  # fmt: skip
    model, feeds = grouped(count, past, lengths, **{k: x for k, x in choices.items() if rng.random() < 0.4})
    assert_like_peer(model, "CpuRef", feeds)


@pytest.mark.parametrize(("room", "window"), [(3, 3), (5, 3)])
def test_a_sliding_cache(room, window):
    caches, length = [np.full((1, 2, room, 16), np.nan, np.float32)] * 2, 0
    for count in (2, 1, 1, 1, 1, 4, 1, 1):
        length += count
        options = {"bias": floats(1, 1, count, length), "do_rotary": 1, "local_window_size": window}
        model, feeds = grouped(count, room, (length,), sliding_window_cache=1, **options)
        feeds |= {"pk": caches[0], "pv": caches[1]}
        (y, *caches), expected = load(model).run(feeds).values(), peer(model)(feeds)
        np.testing.assert_allclose(y, expected[0], atol=2e-5)
        rows = length + min((room - length) // (room - window + 1), 0) * (room - window + 1)
        for ours, theirs in zip(caches, expected[1:], strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours[:, :, :rows], theirs[:, :, :rows], atol=2e-5)


def test_longrope_changes_its_tables_beyond_the_original_length(backend):
    """As GenAI writes it for Phi-3: an If on the total length gives the tables."""
    model, _ = grouped(count=1, past=8, lengths=(3,), do_rotary=1)
    del model.graph.input[-2:]
    tables = {
        branch: graph_of([], {}, {"c": floats(12, 8, low=low), "s": floats(12, 8, high=-low)}, "c s")
        for branch, low in (("then_branch", -1), ("else_branch", -0.5))
    }
    model.graph.initializer.append(numpy_helper.from_array(np.array(4, np.int32), "limit"))
    model.graph.node.insert(0, node("If", "long", "cos sin", **tables))
    model.graph.node.insert(0, node("Greater", "total limit", "long"))
    assert_like_peer(model, backend, *(grouped(count=1, past=8, lengths=(n,))[1] for n in (4, 5)))
