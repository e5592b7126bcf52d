"""Layers that rearrange elements, against numpy's indexing or a rule from output to input position."""

import functools
import itertools

import numpy as np
from conformance import (
    ANY,
    BOOL,
    F16,
    F32,
    I32,
    I64,
    QUANTIZED,
    S8,
    U8,
    case,
    channels_first,
    fitted,
    random,
    stored,
)

import armnn_py as ann
from armnn_py import DataLayout, LayerType, PaddingMode


def picked(x, shape, source, outside=0):
    """Output position i holds `x[source(*i)]`."""
    values = np.full(shape, outside, x.stored.dtype)
    for position in np.ndindex(*shape):
        origin = source(*position)
        if all(0 <= i < size for i, size in zip(origin, x.stored.shape, strict=True)):
            values[position] = x.stored[tuple(origin)]
    return stored(values, x.element)


def moved(name, layer_type, descriptor, x, *values):
    expected = [stored(value, x.element) for value in values]
    return case(name, layer_type, descriptor, [x], *expected, tolerance=0)


def permutations(rng, element):
    x = random(rng, (2, 3, 4, 5), element)
    for mapping, subscripts in {(0, 3, 1, 2): "acdb", (0, 2, 3, 1): "adbc", (3, 2, 0, 1): "cdba"}.items():
        d = ann.PermuteDescriptor(mapping)
        yield moved(subscripts, LayerType.Permute, d, x, np.einsum(f"abcd->{subscripts}", x.stored))
    for shape, axes in (
        ((), ()), ((0, 3), (1, 0)), ((16, 16), (1, 0)), ((67, 33), (1, 0)), ((2, 3, 15, 17), (0, 2, 3, 1)),
        ((1, 9, 9, 3), (0, 3, 1, 2)), ((2, 5, 3, 17), (0, 2, 1, 3)), ((2, 3, 2, 3, 2, 3), (5, 3, 1, 4, 2, 0)),
    ):  # fmt: skip
        x = random(rng, shape, element)
        yield moved("axes", LayerType.Transpose, ann.TransposeDescriptor(axes), x, x.stored.transpose(axes))


def joins(rng, element):
    for axis, shapes in (
        (-1, [(2, 3, 17), (2, 3, 1), (2, 3, 0), (2, 3, 64)]),
        (0, [(1, 5), (4, 5)]),
        (1, [(2, 1, 1, 2, 3, 1)] * 3),
    ):
        inputs = [random(rng, shape, element) for shape in shapes]
        expected = stored(np.concatenate([x.stored for x in inputs], axis), element)
        yield case(f"axis{axis}", LayerType.Concat, ann.ConcatDescriptor(axis), inputs, expected, tolerance=0)
    for axis, shape in ((0, ()), (1, (3, 17)), (-1, (3, 17))):
        inputs = [random(rng, shape, element) for _ in range(3)]
        expected = stored(np.stack([x.stored for x in inputs], axis), element)
        yield case(
            f"axis{axis}", LayerType.Stack, ann.StackDescriptor(axis, 3, shape), inputs, expected, tolerance=0
        )


def rescaling_joins(rng, element):
    other = ann.ElementType(element.data_type, element.quantization.scale * 1.7)
    inputs = [random(rng, (3, 21), element), random(rng, (3, 21), other)]
    real = np.stack([x.real for x in inputs], 1)
    yield case("rescales", LayerType.Stack, ann.StackDescriptor(1), inputs, fitted(real, inputs[0]), steps=1)
    expected = fitted(real.reshape(3, 42), inputs[0])
    yield case("rescales", LayerType.Concat, ann.ConcatDescriptor(1), inputs, expected, steps=1)


def pads(rng, element):
    sources = {
        PaddingMode.Constant: lambda i, n: i,
        PaddingMode.Reflect: lambda i, n: min(i % (2 * n - 2), -i % (2 * n - 2)) if n > 1 else 0,
        PaddingMode.Symmetric: lambda i, n: min(i % (2 * n), (-1 - i) % (2 * n)),
        PaddingMode.Edge: lambda i, n: min(max(i, 0), n - 1),
        PaddingMode.Wrap: lambda i, n: i % n,
    }
    value = 0 if element.data_type is ann.DataType.BFloat16 else 3
    for mode, (shape, pairs) in itertools.product(
        PaddingMode, [((1, 3, 4, 5), ((0, 0), (2, 1), (0, 3), (1, 1))), ((1, 3), ((1, 0), (7, 18))), ((), ())]
    ):
        x = random(rng, shape, element)

        def source(*position, mode=mode, shape=shape, pairs=pairs):
            return [sources[mode](i - pair[0], n) for i, n, pair in zip(position, shape, pairs, strict=True)]

        expected = picked(x, [n + sum(pair) for n, pair in zip(shape, pairs, strict=True)], source, value)
        yield moved(mode.name, LayerType.Pad, ann.PadDescriptor(pairs, value, mode), x, expected.stored)
    d = ann.PadDescriptor(((1, 1), (0, 0)), value)
    yield moved("empty", LayerType.Pad, d, random(rng, (0, 2), element), np.full((2, 2), value))


def slices(rng, element):
    x = random(rng, (4, 5, 37), element)
    yield moved(
        "box", LayerType.Slice, ann.SliceDescriptor((1, 0, 2), (2, -1, 33)), x, x.stored[1:3, :, 2:35]
    )
    yield moved("empty", LayerType.Slice, ann.SliceDescriptor((4, 0, 0), (-1, 1, 1)), x, x.stored[4:, :1, :1])
    d = ann.SplitterDescriptor.along(x.stored.shape, -1, (1, 0, 16, 20))
    yield moved("along", LayerType.Splitter, d, x, *np.split(x.stored, (1, 1, 17), -1))
    d = ann.SplitterDescriptor(((0, 0, 0), (1, 1, 1)), ((2, 2, 2), (3, 1, 9)))
    yield moved("overlapping", LayerType.Splitter, d, x, x.stored[:2, :2, :2], x.stored[1:, 1:2, 1:10])
    strided = ann.StridedSliceDescriptor
    for d, index in (
        (strided((1, 0, 1), (3, 5, 36), (1, 2, 2)), np.s_[1:3, ::2, 1:36:2]),
        (strided((-1, 9, 40), (-9, 1, -40), (-1, -2, -1)), np.s_[::-1, 9:1:-2, ::-1]),
        (strided((2, 2), (2, 2), (-1, 1), begin_mask=1, end_mask=2), np.s_[:2:-1, 2:]),
        (strided((-2, 1, 3), (0, 0, 0), (1, 1, 1), shrink_axis_mask=7), np.s_[-2, 1, 3]),
        (
            strided((0, 0, 3), (0, 0, 30), (1, 1, 3), ellipsis_mask=2, new_axis_mask=1),
            np.s_[None, ..., 3:30:3],
        ),
        (strided((3,), (1,), (1,), data_layout=DataLayout.NHWC), np.s_[3:1]),
    ):
        yield moved("python", LayerType.StridedSlice, d, x, x.stored[index])
    for axes, constant in itertools.product(([], [-1], [0, 2]), (True, False)):
        inputs, expected = [x, stored(axes, I32, constant)], stored(np.flip(x.stored, axes), element)
        yield case(f"{axes}-{constant}", LayerType.ReverseV2, None, inputs, expected, tolerance=0)


def repeats(rng, element):
    for shape, multiples in (((), ()), ((2, 3), (0, 2)), ((3, 1, 17), (2, 3, 2)), ((2,) * 6, (2,) * 6)):
        x = random(rng, shape, element)
        yield moved("tile", LayerType.Tile, ann.TileDescriptor(multiples), x, np.tile(x.stored, multiples))
    for shape, target in (((), (35,)), ((3, 1), (2, 3, 18)), ((1, 5), (0, 5))):
        x, d = random(rng, shape, element), ann.BroadcastToDescriptor(target)
        yield moved("stretch", LayerType.BroadcastTo, d, x, np.broadcast_to(x.stored, target))
    for shape, target in (((1, 1), ()), ((2, 3, 4), (4, -1)), ((0, 3), (3, 0, 2))):
        x = random(rng, shape, element)
        yield moved("reshape", LayerType.Reshape, ann.ReshapeDescriptor(target), x, x.stored.reshape(target))


def in_both_layouts(layer_type, descriptor, x, y):
    for layout, arrange in ((DataLayout.NHWC, lambda data: data), (DataLayout.NCHW, channels_first)):
        yield case(layout.name, layer_type, descriptor(layout), [arrange(x)], arrange(y), tolerance=0)


def blocks(rng, element):
    x = random(rng, (2, 6, 9, 5), element)
    y = picked(x, (2, 2, 3, 45), lambda n, h, w, c: (n, h * 3 + c // 15, w * 3 + c // 5 % 3, c % 5))
    yield from in_both_layouts(
        LayerType.SpaceToDepth, lambda layout: ann.SpaceToDepthDescriptor(3, layout), x, y
    )
    yield from in_both_layouts(
        LayerType.DepthToSpace, lambda layout: ann.DepthToSpaceDescriptor(3, layout), y, x
    )
    line = random(rng, (2, 7, 3), element)
    for image, block, pairs, shape, source in (
        (
            x,
            (2, 3),
            ((1, 1), (3, 0)),
            (12, 4, 4, 5),
            lambda n, h, w, c: (n % 2, h * 2 + n // 6 - 1, w * 3 + n // 2 % 3 - 3, c),
        ),
        (line, (4,), ((0, 1),), (8, 2, 3), lambda n, w, c: (n % 2, w * 4 + n // 2, c)),
    ):
        y = picked(image, shape, source, image.info.offset)
        to_batch = functools.partial(ann.SpaceToBatchNdDescriptor, block, pairs)
        to_space = functools.partial(ann.BatchToSpaceNdDescriptor, block, pairs)
        yield from in_both_layouts(LayerType.SpaceToBatchNd, to_batch, image, y)
        yield from in_both_layouts(LayerType.BatchToSpaceNd, to_space, y, image)
    x, shuffled = random(rng, (6, 2, 6), element), [0, 3, 1, 4, 2, 5]
    for axis in (0, -1):
        d = ann.ChannelShuffleDescriptor(2, axis)
        yield moved(f"axis{axis}", LayerType.ChannelShuffle, d, x, x.stored.take(shuffled, axis))


def everything(rng, element):
    for family in (permutations, joins, pads, slices, repeats, blocks):
        yield from family(rng, element)


def cases():
    rng = np.random.default_rng(6)
    yield from everything(rng, F32)
    yield from everything(rng, U8)
    for element in (F16, I64, BOOL):
        yield from permutations(rng, element)
    yield from rescaling_joins(rng, S8)
    yield moved(
        "to-the-end", LayerType.Slice, ann.SliceDescriptor((1,), (-1,)), stored([0, 1, 2, 3]), [1, 2, 3]
    )
    x = random(rng, (2, 3), F32)
    yield case("bad-axis", LayerType.ReverseV2, None, [x, stored([2], I32)], x, raises="out of range")


def sweep():
    rng = np.random.default_rng(7)
    for element in ANY:
        yield from everything(rng, element) if element not in (F32, U8) else ()
    for element in QUANTIZED:
        yield from rescaling_joins(rng, element)
    x = stored([1, 2], U8)
    yield case(
        "copies-codes",
        LayerType.Reshape,
        ann.ReshapeDescriptor((2, 1)),
        [x],
        stored([[1], [2]], ann.ElementType(ann.DataType.QAsymmU8, 5)),
    )
    yield moved("value-saturates", LayerType.Pad, ann.PadDescriptor(((1, 0),), 300), x, [255, 1, 2])
