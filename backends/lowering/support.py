"""What the primitives' kernels can be asked for."""

from collections.abc import Iterator

from armnn_py import DataType, LayerType, WorkloadInfo

# A serial float32 sum of n like terms can be off by n * 2e-8 of itself. Products and windows with more terms
# than this take a kernel that sums in blocks; the others keep all their registers for the tile.
LONGEST_SERIAL_SUM = 4096

# Their primitives compute in float32.
_WITHOUT_FLOAT64 = frozenset({
    LayerType.BatchMatMul, LayerType.BatchNormalization, LayerType.Convolution2d, LayerType.Convolution3d,
    LayerType.DepthwiseConvolution2d, LayerType.FullyConnected, LayerType.InstanceNormalization,
    LayerType.L2Normalization, LayerType.LayerNormalization, LayerType.LogSoftmax, LayerType.Normalization,
    LayerType.Pooling2d, LayerType.Pooling3d, LayerType.Resize, LayerType.Softmax,
    LayerType.TransposeConvolution2d, LayerType.Gru, LayerType.Lstm, LayerType.UnidirectionalSequenceLstm,
    LayerType.Fourier,
})  # fmt: skip


def float64_refusals(layer_type: LayerType, info: WorkloadInfo, device_has_it: bool) -> Iterator[str]:
    if any(tensor.data_type is DataType.Float64 for tensor in (*info.inputs, *info.outputs)):
        if not device_has_it:
            yield "the device has no Float64"
        elif layer_type in _WITHOUT_FLOAT64:
            yield f"only CpuRef computes {layer_type.name} in Float64"
