"""TensorInfo, descriptors and the graph API, with the validation that comes before any kernel."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import armnn_py as ann
from armnn_py import DataType, InvalidArgumentError, LayerType, TensorInfo


def test_tensor_info_sizes():
    info = TensorInfo([2, np.int64(3)], DataType.QSymmS16, 0.5)
    assert (info.shape, info.rank, info.num_elements, info.num_bytes) == ((2, 3), 2, 6, 12)
    assert (info.dtype, info.quantization) == (np.int16, (0.5, 0, None))
    assert (TensorInfo(()).num_elements, TensorInfo((4, 0)).num_bytes) == (1, 0)
    assert len({info, TensorInfo((2, 3), DataType.QSymmS16, 0.5), info.with_shape((3, 2))}) == 2


def test_quantization():
    assert TensorInfo((1,)).quantization is None
    assert TensorInfo((1,), DataType.QAsymmU8).quantization == (1.0, 0, None)
    per_axis = TensorInfo((3, 2), DataType.QSymmS8, [0.5, 2], axis=1)
    assert (per_axis.scale, per_axis.offset, per_axis.axis) == ((0.5, 2), (0, 0), 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((-1,),), "dimension"),
        (((1.5,),), "dimension"),
        ((3,), "sequence"),
        (((1,), "float32"), "not a DataType"),
        (((1,), DataType.Float32, 0.5), "takes no scale"),
        (((1,), DataType.QAsymmU8, 0), "positive"),
        (((1,), DataType.QAsymmU8, np.nan), "finite"),
        (((1,), DataType.QAsymmU8, 1, 256), "outside the range"),
        (((1,), DataType.QAsymmU8, 1, 0.5), "integer offset"),
        (((2,), DataType.QSymmS8, [1, 2]), "axis"),
        (((3,), DataType.QSymmS8, [1, 2], 0, 0), "do not fit"),
    ],
)
def test_a_wrong_tensor_info_is_refused(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        TensorInfo(*arguments)


def test_descriptors_are_frozen_values():
    d = ann.PadDescriptor([[1, 2]], np.float32(3))
    assert {d} == {ann.PadDescriptor(((1, 2),), 3.0)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        d.pad_value = 1
    with pytest.raises(InvalidArgumentError, match="function takes a ActivationFunction"):
        ann.ActivationDescriptor(3)


def added(layer_type, descriptor, *shapes, **options):
    network = ann.Network()
    inputs = [network.add_input(f"x{i}", TensorInfo(shape)) for i, shape in enumerate(shapes)]
    return network.add(layer_type, inputs, descriptor, name="culprit", **options)


def test_shapes_are_inferred():
    d = ann.Convolution2dDescriptor(stride_x=2, pad_top=1, dilation_y=2, data_layout=ann.DataLayout.NHWC)
    assert added(LayerType.Convolution2d, d, (1, 9, 9, 3), (8, 3, 3, 3)).shape == (1, 6, 4, 8)
    assert added(LayerType.Permute, ann.PermuteDescriptor((0, 2, 3, 1)), (2, 3, 4, 5)).shape == (2, 5, 3, 4)
    assert added(LayerType.Comparison, None, (3, 1), (4,)).info == TensorInfo((3, 4), DataType.Boolean)


def test_a_declared_shape_is_checked():
    assert added(LayerType.Reduce, None, (2, 3), output=TensorInfo((1,))).shape == (1,)
    with pytest.raises(InvalidArgumentError, match=r"\(2, 3\), not the declared \(3, 2\)"):
        added(LayerType.Softmax, None, (2, 3), output=TensorInfo((3, 2)))


IMAGE = (1, 3, 4, 4)
POOL = {"pool_width": 2, "pool_height": 2}
TARGET = {"target_width": 2, "target_height": 2}


@pytest.mark.parametrize(
    ("layer_type", "descriptor", "shapes", "message"),
    [
        ("Addition", None, [(2, 3), (4,)], "do not broadcast"),
        ("Addition", None, [(2,)], "takes 2 input"),
        ("Softmax", ann.PadDescriptor(), [(2,)], "takes a SoftmaxDescriptor"),
        ("Softmax", ann.SoftmaxDescriptor(axis=1), [(2,)], "axis 1 is out of range"),
        ("Convolution2d", ann.Convolution2dDescriptor(stride_x=0), [IMAGE, (1, 3, 1, 1)], "strides"),
        ("Convolution2d", ann.Convolution2dDescriptor(dilation_y=0), [IMAGE, (1, 3, 1, 1)], "dilations"),
        ("Convolution2d", ann.Convolution2dDescriptor(pad_top=-1), [IMAGE, (1, 3, 1, 1)], "padding"),
        ("Convolution2d", ann.Convolution2dDescriptor(groups=0), [IMAGE, (1, 3, 1, 1)], "groups"),
        ("Convolution2d", None, [IMAGE, (1, 2, 1, 1)], "do not fit 3 channels"),
        ("Convolution2d", None, [IMAGE, (1, 3, 5, 5)], "does not fit"),
        ("Convolution2d", None, [IMAGE, (2, 3, 1, 1), (3,)], "needs 2 elements"),
        ("Convolution2d", ann.Convolution2dDescriptor(bias_enabled=True), [IMAGE, (2, 3, 1, 1)], "bias"),
        ("DepthwiseConvolution2d", None, [IMAGE, (1, 1, 1, 4)], "multiple of 3"),
        ("FullyConnected", None, [(2, 5), (3, 4)], "rows of 3"),
        ("BatchMatMul", None, [(2, 5), (3, 4)], "inner sizes"),
        ("BatchMatMul", ann.BatchMatMulDescriptor(transpose_x=True, adjoint_x=True), [(2, 2)] * 2, "exclude"),
        ("Pooling2d", ann.Pooling2dDescriptor(stride_x=1, **POOL), [IMAGE], "strides"),
        ("Convolution2d", ann.Convolution2dDescriptor(stride_x=2**31), [IMAGE, (1, 3, 1, 1)], "at most"),
        ("Pooling2d", None, [IMAGE], "window size"),
        (
            "Resize",
            ann.ResizeDescriptor(align_corners=True, half_pixel_centers=True, **TARGET),
            [IMAGE],
            "excludes",
        ),
        ("Permute", ann.PermuteDescriptor((0, 0)), [(2, 3)], "not a permutation"),
        ("Transpose", ann.TransposeDescriptor((0,)), [(2, 3)], "2 axes"),
        ("Reshape", ann.ReshapeDescriptor((-1, -1)), [(2, 3)], "cannot be reshaped"),
        ("Concat", None, [(2, 3), (2, 4)], "differ outside axis 0"),
        ("Slice", ann.SliceDescriptor((1,), (4,)), [(4,)], "leaves the shape"),
        ("StridedSlice", ann.StridedSliceDescriptor((0,), (1,), (0,)), [(4,)], "stride is 0"),
        ("Pad", ann.PadDescriptor(((0, -1),)), [(4,)], "pad_list"),
        ("Tile", ann.TileDescriptor((-1,)), [(4,)], "multiples"),
        ("DepthToSpace", ann.DepthToSpaceDescriptor(3), [IMAGE], "not a multiple of 9"),
        ("ChannelShuffle", ann.ChannelShuffleDescriptor(0), [(4,)], "num_groups"),
        ("TopK", ann.TopKDescriptor(5), [(4,)], "k is 5"),
        ("ArgMinMax", None, [(2, 0)], "empty"),
        ("ScatterNd", ann.ScatterNdDescriptor(axis_enabled=True), [(4,), (1, 1), (1,)], "axis_enabled"),
        ("ScatterNd", None, [(4,), (1, 1), (2,)], "the updates"),
        ("Fill", None, [(2,)], "must be a constant"),
    ],
)
def test_a_wrong_layer_is_named_with_its_fault(layer_type, descriptor, shapes, message):
    with pytest.raises(InvalidArgumentError, match=f"{layer_type} layer 'culprit': .*{message}"):
        added(LayerType[layer_type], descriptor, *shapes)


def test_constant_axes_are_checked_before_the_run():
    network = ann.Network()
    inputs = network.add_input("x", TensorInfo((2, 3))), network.add_constant([1, -1], DataType.Signed32)
    with pytest.raises(InvalidArgumentError, match="repeat"):
        network.add(LayerType.ReverseV2, inputs)


def test_names_are_unique_and_tensors_stay_in_their_network():
    network = ann.Network()
    x = network.add_input("x", TensorInfo((2,)))
    network.add_output("y", x)
    with pytest.raises(InvalidArgumentError, match="already an input"):
        network.add_input("x", x.info)
    with pytest.raises(InvalidArgumentError, match="already an output"):
        network.add_output("y", x)
    with pytest.raises(InvalidArgumentError, match="not a tensor of this network"):
        ann.Network().add(LayerType.Softmax, x)


def test_a_constant_is_a_copy_and_is_stored_exactly():
    network, values = ann.Network(), np.array([1.0, 2.0])
    constant = network.add_constant(values)
    values[0] = 9
    assert (constant.info, constant.value.tolist()) == (TensorInfo((2,)), [1, 2])
    with pytest.raises(InvalidArgumentError, match="exactly"):
        network.add_constant([300], DataType.QAsymmU8)


def test_free_dimensions_follow_each_input(backend):
    network = ann.Network()
    x = network.add_input("x", TensorInfo(("rows", 3)))
    network.add_output("y", network.add(LayerType.Concat, [x, x]))
    model = ann.load(network, [backend])
    for rows in (2, 0, 5):
        values = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_array_equal(model(values), np.concatenate([values, values]))


def test_descriptors_are_frozen_dataclasses_from_their_first_use():
    program = """
import dataclasses, inspect, pickle, pytest, armnn_py as ann
assert [field.name for field in dataclasses.fields(ann.SoftmaxDescriptor)] == ["beta", "axis"]
assert "stride_x" in inspect.signature(ann.Convolution2dDescriptor).parameters
d = ann.PermuteDescriptor([1, 0])
assert {d} == {pickle.loads(pickle.dumps(d))} != {dataclasses.replace(d, dim_mappings=(0, 1))}
assert repr(d) == "PermuteDescriptor(dim_mappings=(1, 0))"
for name in ("dim_mappings", "other"):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(d, name, ())
"""
    subprocess.run([sys.executable, "-c", program], check=True)
