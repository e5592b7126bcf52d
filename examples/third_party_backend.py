"""A backend of one's own: float32 FullyConnected through numpy's BLAS. Other layers fall back.

python examples/third_party_backend.py

A package makes it known to every program, `armnn-py` included, in its pyproject.toml:

    [project.entry-points."armnn_py.backends"]
    Blas = "your_package:BlasBackend"
"""

from collections.abc import Callable, Iterator
from types import MappingProxyType

import numpy as np

import armnn_py as ann
from armnn_py import LayerType


def refusals(descriptor: ann.FullyConnectedDescriptor, info: ann.WorkloadInfo) -> Iterator[str]:
    """Every reason against a layer. Its shapes have been checked already."""
    if any(tensor.data_type is not ann.DataType.Float32 for tensor in info.inputs):
        yield "only Float32 is supported"
    if info.constant(1) is None:
        yield "the weights must be constant"


def build(request: ann.WorkloadRequest) -> Callable[[], None]:
    """Prepares a layer once, and gives the function that runs it."""
    descriptor, stored = request.descriptor, request.info.constant(1)
    transposed = descriptor.transpose_weight_matrix
    # Packed once a model, and shared by all its input shapes and threads.
    weights = request.factory.weights.get(
        [stored], ("Blas", transposed), lambda: np.ascontiguousarray(stored.T if transposed else stored)
    )
    (x, _, *bias), (y,) = request.inputs, request.outputs

    def launch() -> None:
        # A handle's `array` may be another one in each run.
        rows = y.array.reshape(-1, weights.shape[1])
        np.matmul(x.array.reshape(-1, weights.shape[0]), weights, out=rows)
        if bias:
            rows += bias[0].array.ravel()
        if descriptor.clamp:  # a ReLU that the optimizer has folded in
            rows.clip(*descriptor.clamp, out=rows)

    return launch


class BlasBackend(ann.Backend):
    id = "Blas"
    kernels = MappingProxyType({LayerType.FullyConnected: ann.Kernel(build, refusals)})


def main() -> None:
    ann.register_backend(BlasBackend)
    rng, network = np.random.default_rng(0), ann.Network()
    x = network.add_input("x", ann.TensorInfo((2, 8)))
    weights, bias = network.add_constant(rng.normal(size=(8, 4))), network.add_constant(rng.normal(size=4))
    logits = network.add(LayerType.FullyConnected, [x, weights, bias], name="dense")
    network.add_output("scores", network.add(LayerType.Softmax, logits, name="softmax"))

    model = ann.load(network, backends=["Blas", "CpuRef"])
    for layer in model.placement:
        print(f"{layer.name} runs on {layer.backend}", dict(layer.declined) or "")
    data = rng.standard_normal((2, 8), np.float32)
    print("agrees with CpuRef:", np.allclose(model(data), ann.load(network, ["CpuRef"])(data), atol=1e-6))


if __name__ == "__main__":
    main()
