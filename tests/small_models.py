"""Networks for tests of the runtime. They need few kernels, and their results are exact."""

import numpy as np

import armnn_py as ann
from armnn_py import LayerType


def whole_numbers(seed, *shape):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def products(rows=48, width=96, seed=0):
    """Two matrix products, large enough to be shared among threads. Gives the network and its one matrix."""
    network, weights = ann.Network(), whole_numbers(seed, 2, width, width)
    x = network.add_input("x", ann.TensorInfo((rows, width)))
    for matrix in weights:
        x = network.add(LayerType.FullyConnected, [x, network.add_constant(matrix)])
    network.add_output("y", x)
    return network, weights[0] @ weights[1]


def counter():
    """Adds its input to its state, and gives the sum."""
    network, info = ann.Network(), ann.TensorInfo((1,))
    state = network.add_state("sum", info)
    total = network.add(LayerType.Addition, [state, network.add_input("x", info)])
    network.update_state(state, total)
    network.add_output("y", total)
    return network


def chain(layers):
    """Adds its input to itself, once for each layer."""
    network = ann.Network()
    y = x = network.add_input("x", ann.TensorInfo((4,)))
    for _ in range(layers):
        y = network.add(LayerType.Addition, [y, x])
    network.add_output("y", y)
    return network
