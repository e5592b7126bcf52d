"""CpuAcc's elementwise and Permute workloads beside numpy with `out=`, on one thread.

python bench/elementwise.py [PATTERN ...]
"""

import sys

import numpy as np
from timing import medians, print_header, print_row

import armnn_py as ann
from armnn_py import DataType, LayerType

SIDES = (16, 64, 256, 1024)  # of images with 16 channels
F32, F16, I32 = map(ann.ElementType, (DataType.Float32, DataType.Float16, DataType.Signed32))
U8, BOOL = ann.ElementType(DataType.QAsymmU8, 0.02, 3), ann.ElementType(DataType.Boolean)


def unary(name):
    return LayerType.ElementwiseUnary, ann.ElementwiseUnaryDescriptor(ann.UnaryOperation[name])


EXP, RSQRT, MAXIMUM = unary("Exp"), unary("Rsqrt"), (LayerType.Maximum, None)
GREATER = LayerType.Comparison, ann.ComparisonDescriptor(ann.ComparisonOperation.Greater)


def rsqrt(x, out):
    return np.reciprocal(np.sqrt(x, out=out), out=out)


def on_codes(function, *codes):
    """numpy's dequantize, compute and quantize, in buffers that it keeps."""
    scale, offset = np.float32(U8.quantization.scale), np.float32(U8.quantization.offset)
    reals = [np.empty(x.shape, np.float32) for x in codes]

    def run(*codes, out):
        for x, real in zip(codes, reals, strict=True):
            np.multiply(np.subtract(x, offset, out=real), scale, out=real)
        if out.dtype == bool:
            return function(*reals, out=out)
        y = function(*reals, out=reals[0])
        np.clip(np.add(np.rint(np.divide(y, scale, out=y), out=y), offset, out=y), 0, 255, out=y)
        return np.copyto(out, y, casting="unsafe")

    return run


def permute(mapping):
    order = np.argsort(mapping)
    return (LayerType.Permute, ann.PermuteDescriptor(mapping)), lambda x, out: np.copyto(
        out, x.transpose(order)
    )


def cases(side):
    """Name, layer, numpy's function, element type, and the inputs' shapes."""
    image = (1, side, side, 16)
    for element in (F32, F16, U8):
        yield "Exp", EXP, np.exp, element, [image]
        yield "Rsqrt", RSQRT, rsqrt, element, [image]
    for name, layer, function in (("Maximum", MAXIMUM, np.maximum), ("Greater", GREATER, np.greater)):
        for element in (F32, F16, U8, I32):
            yield name, layer, function, element, [image, image]
        for label, shape in (("scalar", (1,)), ("channels", (16,)), ("pixels", (1, side, side, 1))):
            yield f"{name} with {label}", layer, function, F32, [image, shape]
    for element in (F32, U8):
        yield "Permute to NCHW", *permute((0, 2, 3, 1)), element, [image]
        yield "Permute to NHWC", *permute((0, 3, 1, 2)), element, [(1, 16, side, side)]
        yield "Permute rows and columns", *permute((0, 2, 1, 3)), element, [image]


def ratio(layer, function, element, shapes):
    rng, network = np.random.default_rng(0), ann.Network()
    tensors = [network.add_input(str(i), ann.TensorInfo(shape, element)) for i, shape in enumerate(shapes)]
    result = network.add(layer[0], tensors, layer[1]).info
    factory = ann.get_backend("CpuAcc", ann.BackendOptions(threads=1)).create_workload_factory()
    low, high = (0.1, 4) if element.data_type.is_float else (4, 255)
    inputs = [
        factory.create_tensor_handle(x.info, rng.uniform(low, high, x.shape).astype(x.info.dtype))
        for x in tensors
    ]
    output = factory.create_tensor_handle(result)
    workload = factory.create_workload(layer[0], ann.QueueDescriptor(inputs, [output], layer[1]))
    arrays = [handle.array for handle in inputs]  # both work on the same memory
    if element is U8 and layer[0] is not LayerType.Permute:
        function = on_codes(function, *arrays)
    workload.execute()
    ours, out = output.read(), output.array
    function(*arrays, out=out)
    np.testing.assert_allclose(
        ours.astype("f4"), out.astype("f4"), 2e-3 if element is F16 else 1e-6, element is U8
    )
    times = medians({"ours": workload.execute, "numpy": lambda: function(*arrays, out=out)}, 21, 0.002)
    return times["numpy"] / times["ours"], times["ours"] - times["numpy"]


def main(patterns):
    print("numpy's time over ours. A star: slower, but within a microsecond.\n")
    print_header("Workload", *(f"{16 * side * side:,}" for side in SIDES))
    for row in zip(*map(cases, SIDES), strict=True):
        name = f"{row[0][0]}, {row[0][3].data_type.name}"
        if not patterns or any(pattern in name for pattern in patterns):
            results = (ratio(*case[1:]) for case in row)
            print_row(name, *(f"{speed:.2f}{'*' * (0 < lag < 1e-6)}" for speed, lag in results))


if __name__ == "__main__":
    main(sys.argv[1:])
