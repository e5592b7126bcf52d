"""Seeded random networks. Integer and 8-bit ones are exact; float ones use only continuous layers."""

import math

import numpy as np
from conformance import F16, F32, I32, random, s8, u8

import armnn_py as ann
from armnn_py import ActivationFunction, BinaryOperation, DataLayout, LayerType, ReduceOperation

KINDS = ("float32", "int8", "int32", "float32", "uint8", "float16")
MOST_ELEMENTS = 6000
STEPS = []


def step(weight=1, ranks=range(1, 7), integers=True, quantized=True):
    def register(function):
        STEPS.extend([(function, ranks, integers, quantized)] * weight)
        return function

    return register


class Graph:
    """`network`, with `inputs` to run it on."""

    def __init__(self, seed, layers=12):
        self.rng, self.kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
        self.network, self.inputs = ann.Network(), {}
        self.tensors = [self.fresh(self.sizes(self.pick([2, 3, 4, 4, 4])), constant=False)]
        self.grow(layers)
        others = [self.pick(self.tensors) for _ in range(self.number(0, 3))]
        for index, tensor in enumerate([self.tensors[-1], *others]):
            self.network.add_output(f"y{index}", tensor)

    def steps(self):
        return STEPS

    def grow(self, layers):
        while len(self.tensors) <= layers:
            x = self.tensors[-1] if self.chance(0.75) else self.pick(self.tensors)
            function, ranks, integers, quantized = self.pick(self.steps())
            if (
                x.info.rank in ranks
                and (integers or self.kind != "int32")
                and (quantized or not self.quantized)
            ):
                y = function(self, x)
                if y.info.num_elements <= MOST_ELEMENTS and y.info.rank <= 6:
                    self.tensors.append(y)

    @property
    def quantized(self):
        return self.kind.endswith("int8")

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def pick(self, options):
        options = list(options)
        return options[self.number(0, len(options) - 1)]

    def axis(self, x):
        return self.number(-x.info.rank, x.info.rank - 1)

    def sizes(self, rank):
        return [self.pick([1, 2, 3, 4, 5, 6, 8]) for _ in range(rank - 1)] + [self.pick([1, 3, 4, 8, 17])]

    def element(self):
        if self.quantized:
            scale, offset = self.pick([0.02, 0.03125, 0.047]), self.number(-9, 9)
            return s8(scale, offset) if self.kind == "int8" else u8(scale, offset + 128)
        return {"float32": F32, "float16": F16, "int32": I32}[self.kind]

    def fresh(self, shape, element=None, constant=None, values=None):
        data = random(self.rng, tuple(shape), element or self.element())
        values = data.stored if values is None else np.asarray(values, data.stored.dtype)
        if self.chance(0.7) if constant is None else constant:
            return self.network.add_constant(values, data.info)
        name = f"x{len(self.inputs)}"
        self.inputs[name] = values
        return self.network.add_input(name, data.info)

    def partner(self, shape):
        """An earlier tensor of this shape, if there is one."""
        earlier = [tensor for tensor in self.tensors if tensor.shape == tuple(shape)]
        return self.pick(earlier) if earlier and self.chance(0.8) else self.fresh(shape)

    def move(self, layer_type, inputs, descriptor=None):
        return self.network.add(layer_type, inputs, descriptor)

    def compute(self, layer_type, inputs, descriptor=None):
        return self.network.add(
            layer_type, inputs, descriptor, output=self.element() if self.chance() else None
        )

    def weighted(self, layer_type, x, shape, channels, descriptor):
        """Weights that keep the values' magnitude."""
        gain = math.sqrt(channels / math.prod(shape))
        if self.quantized:
            weights, bias = self.fresh(shape, s8(gain / 64)), self.fresh([channels], I32)
        else:
            values = None if self.kind == "int32" else self.rng.standard_normal(shape) * gain
            weights, bias = self.fresh(shape, values=values), self.fresh([channels])
        return self.compute(layer_type, [x, weights, bias][: self.number(2, 3)], descriptor)


@step(4)
def transpose(g, x):
    return g.move(LayerType.Transpose, x, ann.TransposeDescriptor(g.rng.permutation(x.info.rank)))


@step(3, range(7))
def reshape(g, x):
    shape, rest = [], x.info.num_elements
    if x.info.rank > 1 and g.chance():
        axis = g.number(0, x.info.rank - 2)
        return g.move(
            LayerType.Reshape, x, ann.ReshapeDescriptor((*x.shape[:axis], -1, *x.shape[axis + 2 :]))
        )
    for _ in range(g.pick([0, 1, 2, 3, 3, 3])):
        shape.append(g.pick(size for size in range(1, 13) if rest % size == 0))
        rest //= shape[-1]
    return g.move(LayerType.Reshape, x, ann.ReshapeDescriptor((*shape, rest)))


@step(2)
def strided_slice(g, x):
    strides = [g.pick([1, 1, 1, 2, -1]) for _ in x.shape]
    begin = [
        g.number(0, size // 3) if stride > 0 else -1 for size, stride in zip(x.shape, strides, strict=True)
    ]
    return g.move(LayerType.StridedSlice, x, ann.StridedSliceDescriptor(begin, begin, strides, end_mask=63))


@step()
def split(g, x):
    axis = g.axis(x)
    first = g.number(1, x.shape[axis])
    d = ann.SplitterDescriptor.along(x.shape, axis, (first, x.shape[axis] - first))
    first, second = g.network.add_layer(LayerType.Splitter, x, d).outputs
    g.tensors += [second] if second.info.num_elements else []
    return first


@step(1, range(6))
def broadcast(g, x):
    shape = [g.number(1, 3) if size == 1 else size for size in (1,) * g.number(0, 1) + x.shape]
    return g.move(LayerType.BroadcastTo, x, ann.BroadcastToDescriptor(shape))


@step()
def tile(g, x):
    return g.move(LayerType.Tile, x, ann.TileDescriptor([g.pick([1, 1, 2]) for _ in x.shape]))


@step(3)
def join(g, x):
    axis, inputs = g.axis(x), [x, *(g.partner(x.shape) for _ in range(g.number(0, 2)))]
    if g.chance(0.25):
        return g.compute(LayerType.Stack, inputs, ann.StackDescriptor(axis))
    return g.compute(LayerType.Concat, inputs, ann.ConcatDescriptor(axis))


@step(2)
def pad(g, x):
    pairs = [(g.number(0, 2), g.number(0, 1)) if g.chance(0.4) else (0, 0) for _ in x.shape]
    mode = g.pick(ann.PaddingMode) if g.chance(0.3) else ann.PaddingMode.Constant
    return g.move(LayerType.Pad, x, ann.PadDescriptor(pairs, x.info.offset, mode))


@step()
def gather(g, x):
    axis, shape = g.axis(x), g.pick([(), (2,), (5,), (2, 2)])
    indices = g.fresh(shape, I32, values=g.rng.integers(-x.shape[axis], x.shape[axis], shape))
    return g.move(LayerType.Gather, [x, indices], ann.GatherDescriptor(axis))


@step()
def scatter(g, x):
    indices = g.fresh((3, 1), I32, values=g.rng.integers(0, x.shape[0], (3, 1)))
    d = ann.ScatterNdDescriptor(g.pick([ann.ScatterNdFunction.Update, ann.ScatterNdFunction.Add]))
    return g.compute(LayerType.ScatterNd, [x, indices, g.partner((3, *x.shape[1:]))], d)


@step()
def shuffle(g, x):
    axis = g.axis(x)
    groups = g.pick(size for size in range(1, 5) if x.shape[axis] % size == 0)
    return g.move(LayerType.ChannelShuffle, x, ann.ChannelShuffleDescriptor(groups, axis))


@step(8, range(7))
def binary(g, x):
    shape = x.shape if g.chance() else [g.pick([size, 1]) for size in x.shape[g.number(0, x.info.rank) :]]
    inputs = [x, g.partner(shape)][:: g.pick([1, -1])]
    names = ["Add", "Sub", "Mul", "Maximum", "Minimum"] + ["Div", "FloorMod"] * (g.kind == "int32")
    return g.compute(
        LayerType.ElementwiseBinary, inputs, ann.ElementwiseBinaryDescriptor(BinaryOperation[g.pick(names)])
    )


@step(1, range(7))
def select(g, x):
    a, b = (x if g.quantized else g.fresh(x.shape[1:])), g.fresh(x.shape[-1:])
    condition = g.move(
        LayerType.Comparison, [a, b], ann.ComparisonDescriptor(g.pick(ann.ComparisonOperation))
    )
    return g.compute(LayerType.Select, [condition, x, g.partner(x.shape)])


@step(4, range(7), integers=False)
def activation(g, x):
    function = g.pick(f for f in ActivationFunction if f.name not in ("Sqrt", "Square"))
    function = g.pick([function, ActivationFunction.ReLu, ActivationFunction.BoundedReLu])
    return g.compute(LayerType.Activation, x, ann.ActivationDescriptor(function, 1.5, -0.5))


@step(1, range(7), integers=False)
def through_float32(g, x):
    if g.quantized:
        real = g.move(LayerType.Dequantize, x)
        return g.network.add(LayerType.Quantize, g.move(LayerType.Addition, [real, real]), output=g.element())
    return g.network.add(LayerType.Cast, g.network.add(LayerType.Cast, x, output=F32), output=x.info.element)


@step(3)
def reduce(g, x):
    operation = g.pick([ReduceOperation.Max, ReduceOperation.Min, ReduceOperation.Mean])
    d = ann.ReduceDescriptor([g.axis(x) for _ in range(g.number(1, 2))], g.chance(0.7), operation)
    y = g.compute(LayerType.Reduce, x, d)
    return g.compute(LayerType.Subtraction, [x, y]) if d.keep_dims and g.chance(0.7) else y


@step()
def top_k(g, x):
    axis = g.axis(x)
    return g.network.add_layer(
        LayerType.TopK, x, ann.TopKDescriptor(g.number(1, x.shape[axis]), axis)
    ).outputs[0]


@step(quantized=False)
def cumulative_sum(g, x):
    return g.compute(LayerType.CumSum, x, ann.CumSumDescriptor(g.axis(x), g.chance(), g.chance()))


@step(3, range(2, 7), integers=False)
def normalize(g, x):
    layout = g.pick([DataLayout.NCHW, DataLayout.NHWC])
    channels = x.shape[-1 if layout.channels_last else 1]
    parameters = [g.fresh([channels], F32, values=g.rng.uniform(0.5, 1.5, channels)) for _ in range(4)]
    options = [
        (LayerType.Softmax, x, ann.SoftmaxDescriptor(0.5, g.axis(x))),
        (LayerType.LogSoftmax, x, ann.SoftmaxDescriptor(0.5, g.axis(x))),
        (LayerType.LayerNormalization, x, ann.LayerNormalizationDescriptor(g.axis(x), 0.5)),
        (LayerType.L2Normalization, x, ann.L2NormalizationDescriptor(0.5, layout)),
        (LayerType.BatchNormalization, [x, *parameters], ann.BatchNormalizationDescriptor(0.5, layout)),
    ]
    if x.info.rank > 2 and not g.quantized:
        options.append(
            (LayerType.InstanceNormalization, x, ann.InstanceNormalizationDescriptor(1, 0, 0.5, layout))
        )
    return g.compute(*g.pick(options))


@step(3)
def fully_connected(g, x):
    units, transposed = g.pick([1, 5, 16, 19]), g.chance()
    d = ann.FullyConnectedDescriptor(transpose_weight_matrix=transposed, keep_dims=g.chance(0.8))
    return g.weighted(LayerType.FullyConnected, x, (x.shape[-1], units)[:: -1 if transposed else 1], units, d)


@step(2, range(2, 6))
def matmul(g, x):
    y = g.partner(x.shape[g.number(0, x.info.rank - 2) :])
    product = g.compute(
        LayerType.BatchMatMul,
        [x, y],
        ann.BatchMatMulDescriptor(**{g.pick(["transpose_x", "transpose_y"]): True}),
    )
    if g.kind.startswith("float"):
        return g.move(LayerType.Multiplication, [product, g.fresh((), values=1 / max(x.shape[-2:]))])
    return product


@step(16, [4], integers=False)
def image_layer(g, x):
    layout = g.pick([DataLayout.NCHW, DataLayout.NHWC])
    channels, size, stride = x.shape[-1 if layout.channels_last else 1], g.number(1, 3), g.pick([1, 1, 2])
    window = {"stride_x": stride, "stride_y": stride, "data_layout": layout}
    padded = window | dict.fromkeys(("pad_left", "pad_right", "pad_top", "pad_bottom"), size // 2)
    filters = g.pick([channels, 3, 8])
    kernel = (filters, size, size, channels) if layout.channels_last else (filters, channels, size, size)
    choice = g.number(0, 6)
    if choice <= 1:
        return g.weighted(LayerType.Convolution2d, x, kernel, filters, ann.Convolution2dDescriptor(**padded))
    if choice == 2:
        d = ann.DepthwiseConvolution2dDescriptor(**padded)
        return g.weighted(LayerType.DepthwiseConvolution2d, x, (1, size, size, channels), channels, d)
    if choice == 3:
        d = ann.TransposeConvolution2dDescriptor(**window)
        return g.weighted(LayerType.TransposeConvolution2d, x, kernel, filters, d)
    if choice == 4:
        d = ann.ResizeDescriptor(
            target_width=g.number(1, 9),
            target_height=g.number(1, 9),
            method=g.pick(ann.ResizeMethod),
            data_layout=layout,
        )
        return g.compute(LayerType.Resize, x, d)
    if choice == 5 and channels % 4 == 0:
        return g.move(LayerType.DepthToSpace, x, ann.DepthToSpaceDescriptor(2, layout))
    d = ann.Pooling2dDescriptor(
        pool_type=g.pick(ann.PoolingAlgorithm), pool_width=size, pool_height=size, **padded
    )
    return g.compute(LayerType.Pooling2d, x, d)
