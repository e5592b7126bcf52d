"""Short ways to build a network in a test, and to compare it with and without the optimizer."""

import numpy as np
from conformance import assert_matches, random

import armnn_py as ann
from armnn_py import LayerType
from armnn_py.graph import ENDS


class Graph(ann.Network):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def input(self, *shape, element=ann.DataType.Float32):
        return self.add_input(f"x{len(self.inputs)}", ann.TensorInfo(shape, element))

    def weights(self, *shape, low=-1.0):
        return self.add_constant(self.rng.uniform(low, 1, shape))

    def binary(self, operation, a, b, **fields):
        operands = [x if isinstance(x, ann.Tensor) else self.add_constant(np.float32(x)) for x in (a, b)]
        d = ann.ElementwiseBinaryDescriptor(ann.BinaryOperation[operation], **fields)
        return self.add(LayerType.ElementwiseBinary, operands, d)

    def unary(self, operation, x):
        d = ann.ElementwiseUnaryDescriptor(ann.UnaryOperation[operation])
        return self.add(LayerType.ElementwiseUnary, x, d)

    def activation(self, function, x, a=1.0, b=1.0):
        return self.layer("Activation", x, ann.ActivationFunction[function], a, b)

    def layer(self, name, inputs, *values, **fields):
        return self.add(LayerType[name], inputs, getattr(ann, f"{name}Descriptor")(*values, **fields))

    def conv(self, x, filters=4, size=3, **fields):
        """Channels first, keeping the image's size."""
        pads = dict.fromkeys(("pad_left", "pad_right", "pad_top", "pad_bottom"), size // 2)
        weights = self.add_constant(self.rng.uniform(-1, 1, (filters, x.shape[1], size, size)) / size)
        return self.layer("Convolution2d", [x, weights], **pads | fields)

    def batch_norm(self, x, **fields):
        channels = x.shape[-1 if fields else 1]
        return self.layer(
            "BatchNormalization", [x, *(self.weights(channels, low=0.1) for _ in range(4))], **fields
        )

    def finish(self, *results):
        for index, tensor in enumerate(results):
            self.add_output(f"y{index}", tensor)
        return self

    def feed(self, free=3):
        """Every free dimension gets the size `free`."""
        return {
            name: random(
                self.rng, [n if isinstance(n, int) else free for n in x.shape], x.info.element
            ).stored
            for name, x in self.inputs.items()
        }


def optimized(network, backend="CpuRef", **options):
    return ann.optimize(network, [backend], ann.OptimizerOptions(**options))


def layers_after(network, **options):
    """The computing layers that the optimizer leaves."""
    return [layer for layer in optimized(network, **options)._graph.layers if layer.layer_type not in ENDS]


def assert_same_results(graph, backend="CpuRef", tolerance=2e-5, **options):
    """The optimized network on `backend`, against the network as it was built on CpuRef."""
    feed = graph.feed()
    expected = ann.Model(optimized(graph, disabled_passes=["all"])).run(feed)
    for name, actual in ann.Model(optimized(graph, backend, **options)).run(feed).items():
        assert_matches(actual, expected[name], tolerance=tolerance)
