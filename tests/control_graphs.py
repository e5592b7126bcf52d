"""Seeded random networks with branches and loops, and their twins in which every decision is made already."""

import contextlib

import numpy as np
import random_graphs
from conformance import I32

import armnn_py as ann
from armnn_py import DataType, LayerType, TensorInfo

MOST_DEPTH = 2
STEP = TensorInfo((), DataType.Signed64)


class ControlGraph(random_graphs.Graph):
    """With `inlined`, only the branches taken are built, and loops are unrolled. The inputs are the same."""

    def __init__(self, seed, layers=6, inlined=False):
        self.inlined, self.depth, self.extras = inlined, 0, []
        super().__init__(seed, layers)
        for index, tensor in enumerate(self.extras):
            self.network.add_output(f"z{index}", tensor)

    def steps(self):
        deciding = [(function, range(7), True, True) for function in (branch, loop)]
        return random_graphs.STEPS + deciding * (12 if self.depth < MOST_DEPTH else 0)

    def fresh(self, shape, element=None, constant=None, values=None):
        return super().fresh(shape, element, True if self.depth else constant, values)

    @contextlib.contextmanager
    def inside(self, network, seed):
        """What is built here follows from the seed, and reads nothing of the network around it."""
        outer = self.network, self.rng, self.tensors, self.extras
        self.network, self.rng, self.extras = network, np.random.default_rng(seed), []
        self.depth += 1
        yield
        self.network, self.rng, self.tensors, self.extras = outer
        self.depth -= 1

    def chain(self, x):
        """A few random layers. Gives their result in the shape and type of `x`, and flat at its own size."""
        self.tensors = [x]
        self.grow(self.number(0, 3))
        flat = self.move(LayerType.Reshape, self.tensors[-1], ann.ReshapeDescriptor((-1,)))
        flat = self.network.add(LayerType.Concat, [flat], ann.ConcatDescriptor(0), output=x.info.element)
        indices = self.fresh(x.shape, I32, values=self.rng.integers(0, flat.shape[0], x.shape))
        return self.move(LayerType.Gather, [flat, indices]), flat

    def scalar(self, value, data_type):
        return self.fresh((), ann.ElementType(data_type), self.chance(0.1), value)


def branch(g, x):
    truth, seeds = g.chance(), [g.number(0, 1 << 30) for _ in range(2)]
    condition, networks = g.scalar(truth, DataType.Boolean), [ann.Network(), ann.Network()]
    if g.inlined:
        with g.inside(g.network, seeds[not truth]):
            y, flat = g.chain(x)
    else:
        for network, seed in zip(networks, seeds, strict=True):
            with g.inside(network, seed):
                for slot, result in enumerate(g.chain(network.add_input("x", x.info))):
                    network.add_output(str(slot), result)
        y, flat = g.network.add_layer(LayerType.If, [condition, x], ann.IfDescriptor(*networks)).outputs
    g.extras.append(g.move(LayerType.Concat, [flat, flat], ann.ConcatDescriptor(0)))
    return y


def loop(g, x):
    """It ends at its count or by its condition. One value keeps its shape, one grows, and rows stack."""
    most, last, seed = g.number(0, 3), g.number(0, 3), g.number(0, 1 << 30)
    ends = [g.scalar(most, DataType.Signed64), g.scalar(True, DataType.Boolean)]
    trail = g.move(LayerType.Reshape, x, ann.ReshapeDescriptor((-1,)))

    def step(x, trail):
        y, flat = g.chain(x)
        return y, g.move(LayerType.Concat, [trail, flat], ann.ConcatDescriptor(0)), flat

    if g.inlined:
        rows = []
        for _ in range(min(most, last + 1)):
            with g.inside(g.network, seed):
                x, trail, row = step(x, trail)
            rows.append(row)
        stacked = rows and g.move(LayerType.Stack, rows)
    else:
        body = ann.Network()
        infos = STEP, x.info, trail.info.with_shape((None,))
        number, *carried = (body.add_input(str(slot), info) for slot, info in enumerate(infos))
        less = ann.ComparisonDescriptor(ann.ComparisonOperation.Less)
        going = body.add(LayerType.Comparison, [number, body.add_constant(last, STEP)], less)
        with g.inside(body, seed):
            for slot, result in enumerate([going, *step(*carried)]):
                body.add_output(str(slot), result)
        layer = g.network.add_layer(LayerType.Loop, [*ends, x, trail], ann.LoopDescriptor(body, 2))
        x, trail, stacked = layer.outputs
    g.extras += [trail, stacked] if most else [trail]
    return x
