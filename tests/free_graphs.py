"""Seeded random networks with free dimensions, and sizes to run them at."""

import contextlib

import numpy as np
import random_graphs
from conformance import F32, I32, random

import armnn_py as ann
from armnn_py import DataLayout, LayerType
from armnn_py.core.sizes import dims

# Empty, single, and both sides of the edges of every tile and vector.
EDGES = sorted({0, 1, 2, *(edge + step for edge in (4, 6, 8, 12, 16, 24, 32, 48, 64) for step in (-1, 0, 1))})
MOST_ELEMENTS = 300_000  # with every size at its highest
STEPS = []


def step(weight=1, ranks=range(1, 7), integers=True, quantized=True):
    def register(function):
        STEPS.extend([(function, ranks, integers, quantized)] * weight)
        return function

    return register


class FreeGraph(random_graphs.Graph):
    """A step of the fixed graphs that needs a size's value is left out."""

    def __init__(self, seed, layers=8, shape=None):
        self.rng, self.kind = (
            np.random.default_rng(seed),
            random_graphs.KINDS[seed % len(random_graphs.KINDS)],
        )
        self.network, self.inputs = ann.Network(), {}
        channels = self.pick([1, 3, 8, 17])
        shapes = [("a", channels), (2, "a", channels), ("b", "a", channels), (channels, "a"), ("b", 3, "a")]
        shapes += [
            (1, "a", "b", channels),
            (2, "a", "b", channels),
            (1, channels, "a", "b"),
            ("b", 5, "a", 8),
        ] * 2
        self.x = self.network.add_input("x", ann.TensorInfo(shape or self.pick(shapes), self.element()))
        self.tensors, highest = [self.x], dims.Binding({"a": EDGES[-1], "b": EDGES[-1]})
        while len(self.tensors) <= layers:
            x = self.tensors[-1] if self.chance(0.75) else self.pick(self.tensors)
            function, ranks, integers, quantized = self.pick(random_graphs.STEPS + STEPS)
            if (
                x.info.rank in ranks
                and (integers or self.kind != "int32")
                and (quantized or not self.quantized)
            ):
                known = len(self.tensors)
                with contextlib.suppress(ann.ArmnnError, TypeError):
                    y = function(self, x)
                    if (
                        not y.info.is_fixed
                        and 0 < highest(y.info.num_elements) <= MOST_ELEMENTS
                        and y.info.rank <= 6
                    ):
                        self.tensors[known:] = [y]
        for index, tensor in enumerate([self.tensors[-1], self.pick(self.tensors)]):
            self.network.add_output(f"y{index}", tensor)

    def fresh(self, shape, element=None, constant=None, values=None):
        """Repeats along the free axes."""
        fixed = [size if dims.is_fixed(size) else 1 for size in shape]
        tensor = super().fresh(fixed, element, constant, values)
        if dims.is_fixed(*shape):
            return tensor
        return self.move(LayerType.BroadcastTo, tensor, ann.BroadcastToDescriptor(tuple(shape)))

    def weighted(self, layer_type, x, shape, channels, descriptor):
        list(map(int, shape))
        return super().weighted(layer_type, x, shape, channels, descriptor)

    def requests(self, count):
        for _ in range(count):
            sizes = dims.Binding({name: self.pick(EDGES if self.chance(0.8) else range(70)) for name in "ab"})
            yield self.inputs | {
                "x": random(self.rng, tuple(map(sizes, self.x.shape)), self.x.info.element).stored
            }


@step(4)
def python_slice(g, x):
    walks = [
        g.pick([(0, 2**31, 1)] * 3 + [(1, 2**31, 1), (0, -1, 2), (-5, 2**31, 1), (-1, -(2**31), -1)])
        for _ in x.shape
    ]
    return g.move(LayerType.StridedSlice, x, ann.StridedSliceDescriptor(*zip(*walks, strict=True)))


@step(2)
def end_element(g, x):
    return g.move(
        LayerType.Gather,
        [x, g.fresh((2,), I32, values=g.pick([[0, 1], [-2, -1], [-1, 0]]))],
        ann.GatherDescriptor(g.axis(x)),
    )


@step(2)
def halve_an_axis(g, x):
    """Fits only even sizes."""
    axis = g.number(0, x.info.rank - 1)
    return g.move(
        LayerType.Reshape,
        x,
        ann.ReshapeDescriptor((*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])),
    )


@step(3)
def add_positions(g, x):
    """A table that is cut to the length, as embeddings of positions are."""
    table = g.fresh((3 * EDGES[-1],), constant=True)
    return g.compute(
        LayerType.Addition, [x, g.move(LayerType.Slice, table, ann.SliceDescriptor((1,), x.shape[-1:]))]
    )


@step(2, quantized=False)
def add_range(g, x):
    d = ann.RangeDescriptor(x.shape[-1], g.pick([0, x.shape[0]]), g.pick([1, -1]))
    return g.compute(LayerType.Addition, [x, g.network.add(LayerType.Range, [], d, output=x.info.element)])


@step(5, range(2, 6))
def attend(g, x):
    """Has free rows, columns and depth. Floats keep their magnitude through the softmax."""
    if g.kind.startswith("float"):
        x = g.compute(LayerType.Activation, x, ann.ActivationDescriptor(ann.ActivationFunction.TanH, 0.5, 1))
    scores = g.compute(LayerType.BatchMatMul, [x, x], ann.BatchMatMulDescriptor(transpose_y=True))
    if g.kind != "int32":
        scores = g.compute(LayerType.Softmax, scores, ann.SoftmaxDescriptor(0.5))
    return g.compute(LayerType.BatchMatMul, [scores, x])


@step(4, [4], integers=False)
def rescale(g, x):
    layout = g.pick([DataLayout.NCHW, DataLayout.NHWC])
    height, width = (
        g.pick([2 * n, n // 2 + 1, n + 3]) for n in (x.shape[1:3] if layout.channels_last else x.shape[2:])
    )
    options = g.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    options |= {"method": g.pick(ann.ResizeMethod), "fixed_point_positions": g.chance(0.3)}
    return g.compute(
        LayerType.Resize,
        x,
        ann.ResizeDescriptor(target_width=width, target_height=height, data_layout=layout, **options),
    )


@step(10, [4], integers=False)
def inverted_residual(g, x):
    """With SAME padding, which for a stride of 2 follows from the size."""
    wide, stride, size, dilation = g.pick([8, 40]), g.pick([1, 2]), g.pick([3, 3, 5]), g.pick([1, 1, 2])
    (top, bottom), (left, right) = (
        ann.layers.window.same_padding(n, size, stride, dilation) for n in x.shape[1:3]
    )
    window = {"pad_top": top, "pad_bottom": bottom, "pad_left": left, "pad_right": right, "stride_x": stride}
    window |= {
        "stride_y": stride,
        "dilation_x": dilation,
        "dilation_y": dilation,
        "data_layout": DataLayout.NHWC,
    }
    pointwise = ann.Convolution2dDescriptor(data_layout=DataLayout.NHWC)
    x = g.weighted(LayerType.Convolution2d, x, (wide, 1, 1, x.shape[3]), wide, pointwise)
    if g.chance():
        x = g.weighted(
            LayerType.DepthwiseConvolution2d,
            x,
            (1, size, size, wide),
            wide,
            ann.DepthwiseConvolution2dDescriptor(**window),
        )
    elif g.chance(0.7):
        x = g.weighted(
            LayerType.Convolution2d, x, (wide, size, size, wide), wide, ann.Convolution2dDescriptor(**window)
        )
    else:
        pooling = {"pool_type": g.pick(ann.PoolingAlgorithm), "padding_method": g.pick(ann.PaddingMethod)}
        x = g.compute(
            LayerType.Pooling2d,
            x,
            ann.Pooling2dDescriptor(pool_width=size, pool_height=size, **pooling, **window),
        )
    return g.weighted(LayerType.Convolution2d, x, (8, 1, 1, wide), 8, pointwise)


@step(8, [3], integers=False, quantized=False)
def recur(g, x):
    time_major, units = g.chance(), g.pick([3, 16])
    shapes = (
        (x.shape[time_major], units),
        (3 * units, int(x.shape[2])),
        (3 * units, units),
        (3 * units,),
        (3 * units,),
    )
    fixed = [[n if dims.is_fixed(n) else 1 for n in shape] for shape in shapes]
    operands = [
        g.fresh(a, F32, True, g.rng.uniform(-0.3, 0.3, b)) for a, b in zip(shapes, fixed, strict=True)
    ]
    d = ann.GruDescriptor(time_major=time_major, reverse=g.chance(), linear_before_reset=g.chance())
    if g.kind != "float32":
        raise TypeError
    return g.network.add_layer(LayerType.Gru, [x, *operands], d).outputs[1]
