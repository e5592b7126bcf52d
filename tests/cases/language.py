"""Attention and block-quantized products, against their definitions worked out one number at a time."""

import dataclasses
import itertools

import numpy as np
from conformance import F16, F32, I32, INF, case, encoded, random, stored, u8

import armnn_py as ann
from armnn_py import LayerType


def attention(
    rng, batch, heads, shared, queries, keys, depth, past=None, width=None, mask=None, element=F32, **fields
):
    lengths = [keys] if past is None else [keys, past]
    inputs = [random(rng, (batch, heads, queries, depth), element)]
    inputs += [
        random(rng, (batch, shared, n, size), element) for n in lengths for size in (depth, width or depth)
    ]
    key, value = (np.concatenate([x.real for x in inputs[first::2][::-1]], 2) for first in (1, 2))
    added = np.zeros((batch, heads, queries, sum(lengths)))
    if mask:
        hidden = (rng.random(mask) < 0.3) & (np.arange(mask[-1]) > 0)
        inputs.append(encoded(np.where(hidden, -INF, rng.standard_normal(mask)), element))
        added += inputs[-1].real
    fields = {"scale": depth**-0.5, "query_offset": sum(lengths) - queries} | fields
    d = ann.AttentionDescriptor(past_enabled=past is not None, mask_enabled=bool(mask), **fields)
    expected = np.zeros((batch, heads, queries, width or depth))
    for n, head, i in itertools.product(range(batch), range(heads), range(queries) if sum(lengths) else ()):
        position, group = i + d.query_offset, head // (heads // shared)
        seen = slice(
            max(position - d.window + 1, 0) if d.window else 0, max(position + 1, 0) if d.causal else None
        )
        scores = key[n, group, seen] @ inputs[0].real[n, head, i] * d.scale
        scores = (d.soft_cap * np.tanh(scores / d.soft_cap) if d.soft_cap else scores) + added[
            n, head, i, seen
        ]
        with np.errstate(invalid="ignore"):
            weights = np.exp(scores - scores.max(initial=-INF))
            expected[n, head, i] = weights @ value[n, group, seen] / weights.sum()
    name = f"{shared}-{lengths}-{width}-{mask}-{'-'.join(f'{k}={v:.3g}' for k, v in fields.items())}"
    return case(name, LayerType.Attention, d, inputs, encoded(expected, element))


def block_product(rng, shape, columns, zeros=False, element=F32, constant=True, **fields):
    d, depth = ann.BlockFullyConnectedDescriptor(**fields), shape[-1]
    blocks = -(-depth // d.block_size)
    codes = rng.integers(0, 2**d.bits, (columns, blocks, d.block_size))
    packed = (
        codes.reshape(columns, blocks, d.block_size * d.bits // 8, 8 // d.bits) << np.arange(0, 8, d.bits)
    ).sum(-1)
    x = random(rng, shape, element)
    if d.quantize_input:  # whole numbers up to 127 in each block survive that exactly
        x = stored(
            np.where(np.arange(depth) % d.block_size, rng.integers(-127, 128, shape), -127) / 64, element
        )
    inputs = [
        x,
        stored(packed, u8(), constant),
        encoded(rng.uniform(-0.1, 0.1, (columns, blocks)), element, constant),
    ]
    if zeros:
        inputs.append(stored(rng.integers(0, 2**d.bits, (columns, blocks)), element, constant))
    steps = (
        np.array(d.levels)[codes]
        if d.levels
        else codes - (inputs[3].real[..., None] if zeros else 2 ** (d.bits - 1))
    )
    weights = (steps * inputs[2].real[..., None]).reshape(columns, blocks * d.block_size)[:, :depth]
    name = f"{columns}-{zeros}-{constant}-{d.bits}-{d.block_size}-{d.quantize_input}-{bool(d.levels)}"
    return case(name, LayerType.BlockFullyConnected, d, inputs, encoded(x.real @ weights.T, element))


def linear_attention(rng, length, heads, shared, depth, width):
    sizes = (heads, depth), (shared, depth), (shared, width), (shared, depth), (shared, 1)
    inputs = [encoded(rng.uniform(-0.5, 0.5, (2, length, *size)), F32) for size in sizes]
    inputs.append(random(rng, (2, shared, depth, width), F32))
    query, key, value, gate, rate, state = (x.real.astype(np.float64) for x in inputs)
    expected = np.zeros((2, length, heads, width))
    for n, t, head in itertools.product(range(2), range(length), range(shared)):
        at, group = (n, t, head), slice(head * heads // shared, (head + 1) * heads // shared)
        faded = np.diag(gate[at]) @ state[n, head]
        state[n, head] = faded + np.outer(key[at], value[at] - rate[at] * key[at] @ faded)
        expected[n, t, group] = query[n, t, group] @ state[n, head]
    return case("", LayerType.LinearAttention, None, inputs, encoded(expected, F32), encoded(state, F32))


def expert_product(rng, rows, columns, blocked, quantize_input=False):
    chosen, x = rng.integers(0, 3, rows), rng.integers(-127, 128, (rows, 64)) / 64
    x[:, ::32] = -127 / 64  # whole numbers up to 127 in each block survive rounding to 8 bits
    if blocked:
        codes = rng.integers(0, 16, (3, columns, 2, 32))
        scales = encoded(rng.uniform(-0.1, 0.1, codes.shape[:3]), F32, True)
        operands = [stored(codes[..., ::2] + 16 * codes[..., 1::2], u8(), True), scales]
        weights = ((codes - 8) * scales.real[..., None]).reshape(3, columns, 64)
    else:
        operands = [encoded(rng.standard_normal((3, columns, 64)), F32, True)]
        weights = operands[0].real
    d = ann.ExpertFullyConnectedDescriptor(quantize_input=quantize_input)
    inputs = [stored(x, F32), stored(chosen, I32), *operands]
    expected = encoded(np.einsum("rk,rnk->rn", x, weights[chosen]), F32)
    return case(f"{columns}-{blocked}-{quantize_input}", LayerType.ExpertFullyConnected, d, inputs, expected)


def cases():
    rng = np.random.default_rng(0)
    yield attention(rng, 1, 6, 2, 1, 1, 64, past=300, causal=True)
    yield attention(rng, 2, 6, 2, 37, 37, 32, past=71, causal=True, window=50)
    yield attention(rng, 2, 2, 2, 19, 70, 10, width=7, mask=(2, 1, 19, 70), soft_cap=1.5)
    yield attention(rng, 1, 4, 1, 2, 2, 24, past=21, mask=(23,), element=F16)
    yield attention(rng, 1, 1, 1, 3, 3, 16, causal=True, query_offset=-1)
    for rows in (1, 13):
        yield block_product(rng, (rows, 96), 70)
        yield block_product(rng, (rows, 96), 70, quantize_input=True)
    yield block_product(rng, (35, 96), 70, zeros=True)
    yield block_product(rng, (2, 4, 100), 37, zeros=True, bits=8, block_size=64, quantize_input=True)
    yield block_product(rng, (7, 40), 5, zeros=True, bits=2, block_size=16, element=F16)
    yield block_product(rng, (3, 10), 4, block_size=6, levels=tuple(np.linspace(-1, 1, 16) ** 3))
    yield linear_attention(rng, 7, 4, 2, 19, 21)
    yield linear_attention(rng, 1, 2, 2, 16, 32)
    yield expert_product(rng, 5, 7, blocked=False)
    yield expert_product(rng, 1, 7, blocked=True)
    yield expert_product(rng, 29, 7, blocked=False)
    yield expert_product(rng, 22, 32, blocked=True)
    for expert in (-1, 3):
        wrong = expert_product(rng, 1, 32, blocked=True)
        wrong.inputs[1] = stored([expert], I32)
        yield dataclasses.replace(wrong, name=f"{wrong.name}-expert{expert}", raises="out of range")
    yield expert_product(rng, 9, 64, blocked=True, quantize_input=True)


def sweep():
    rng = np.random.default_rng(1)
    for (heads, shared), queries, past, causal in itertools.product(
        [(3, 3), (9, 3), (8, 1)], (1, 2, 17, 50), (None, 0, 15, 130), (False, True)
    ):
        yield attention(
            rng,
            1,
            heads,
            shared,
            queries,
            queries,
            16 * (1 + queries % 3),
            past=past,
            causal=causal,
            window=9 * (past == 130),
        )
    for mask in [(5,), (3, 1), (4, 3, 5), (2, 1, 1, 5)]:
        yield attention(rng, 2, 4, 2, 3, 5, 16, mask=mask)
    yield attention(rng, 1, 2, 2, 3, 0, 4, past=0)
    yield attention(rng, 1, 2, 2, 3, 0, 4, past=6)
    options = itertools.product((2, 4, 8), (16, 32, 128), (1, 7, 19), (False, True), (False, True))
    for bits, size, rows, zeros, quantize in options:
        yield block_product(rng, (rows, 200), 67, zeros, bits=bits, block_size=size, quantize_input=quantize)
    yield block_product(rng, (3, 64), 9, constant=False)
    yield block_product(rng, (3, 0), 9)
