"""The layout of `.armnn` files as of Arm NN 24.11. A field's place in its table is its place in the file.

Descriptors' fields and enums' members have the names that `armnn_py.layers` gives them. Their defaults and
numbers are the file's, and often differ from the layers'.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from .flatbuffer import FlatTable, FlatTables, IndexPair, Kind, Numbers, Scalar, Text, Union

IDENTIFIER = b"ARMN"

_Fields: TypeAlias = dict[str, Any]
_INT, _UINT, _FLOAT, _OFF, _ON = Scalar("i"), Scalar("I"), Scalar("f"), Scalar("?", False), Scalar("?", True)
_INTS, _UINTS = Numbers("<i4"), Numbers("<u4")


def _enum(members: str, default: int = 0) -> Scalar:
    return Scalar("b", default, tuple(members.split()))


def _each(names: str, kind: Kind) -> _Fields:
    return dict.fromkeys(names.split(), kind)


# Tensors

# Numbers 2 and 5 are retired spellings of 6 and 7.
DATA_TYPE = _enum(
    "Float16 Float32 QAsymmU8 Signed32 Boolean QSymmS16 QAsymmU8 QSymmS16 QAsymmS8 QSymmS8 Signed64"
)
UNKNOWN_RANK, SCALAR = 0, 2  # of `dimensionality`
_INFO = FlatTable({
    "dimensions": _UINTS, "data_type": DATA_TYPE, "scale": Scalar("f", 1.0), "offset": _INT,
    "scales": Numbers("<f4"), "scales_axis": _UINT, "dimensionality": Scalar("I", 1),
    "known_dimensions": Numbers("?"), "is_constant": _OFF,
})  # fmt: skip
# Values of any type are stored as the integers of their width. 20.08 leaves QAsymmS8 values untagged.
WIDTHS = {1: "Bytes", 2: "Shorts", 4: "Ints", 8: "Longs"}
_VALUES = Union({name: FlatTable({"values": Numbers(f"<i{n}")}) for n, name in WIDTHS.items()}, untagged=1)
_CONSTANT = FlatTable({"info": _INFO, "data": _VALUES})

# Layers

_BASE = FlatTable({
    "index": _UINT,
    "name": Text(),
    "type": _UINT,
    "inputs": FlatTables(
        FlatTable({"slot": _UINT, "source": IndexPair(), "is_overridden": _OFF, "info": _INFO})
    ),
    "outputs": FlatTables(FlatTable({"slot": _UINT, "info": _INFO})),
})  # fmt: skip
_END = FlatTable({"binding": FlatTable({"base": _BASE, "id": _INT})})


def _layer(descriptor: _Fields | None = None, held: str = "", **more: Kind) -> FlatTable:
    """`held` names the constants that the layer stores itself."""
    described: _Fields = {"descriptor": FlatTable(descriptor, closed=True)} if descriptor else {}
    return FlatTable({"base": _BASE, **described, **_each(held, _CONSTANT), **more})


def _layout(default: str) -> _Fields:
    members = "NHWC NCHW NDHWC NCDHW"
    return {"data_layout": _enum(members, members.split().index(default))}


_NHWC, _NCHW = _layout("NHWC"), _layout("NCHW")
_PADS = _each("pad_left pad_right pad_top pad_bottom", _UINT)
_PADS_3D = _PADS | _each("pad_front pad_back", _UINT)
_STRIDES, _STRIDES_3D = _each("stride_x stride_y", _UINT), _each("stride_x stride_y stride_z", _UINT)
_BIAS = {"bias_enabled": _OFF}
_CONVOLUTION = _layer(
    _PADS | _STRIDES | _each("dilation_x dilation_y", Scalar("I", 1)) | _BIAS | _NCHW, "weights biases"
)
_POOL_TYPE = {"pool_type": _enum("Max Average L2")}
_POOL_EDGES = {
    "output_shape_rounding": _enum("Floor Ceiling"),
    "padding_method": _enum("IgnoreValue Exclude"),
    **_NHWC,
}
_SAMPLING = _NHWC | _each("align_corners half_pixel_centers", _OFF)
_ROWS = FlatTables(FlatTable({"values": _UINTS}))
_ORIGINS = _each("axis count rank", _UINT) | {"view_origins": _ROWS}
_SWITCHES = {"cifg_enabled": _ON} | _each("peephole_enabled projection_enabled layer_norm_enabled", _OFF)
_LSTM = {"activation_func": _UINT} | _each("clipping_thres_cell clipping_thres_proj", _FLOAT) | _SWITCHES


def _parameters(*groups: str) -> FlatTable:
    return FlatTable(_each(" ".join(groups), _CONSTANT))


_LSTM_REQUIRED = (
    "InputToForgetWeights InputToCellWeights InputToOutputWeights "
    "RecurrentToForgetWeights RecurrentToCellWeights RecurrentToOutputWeights "
    "ForgetGateBias CellBias OutputGateBias"
)
_LSTM_LAST = (
    "CellToForgetWeights CellToOutputWeights "
    "InputLayerNormWeights ForgetLayerNormWeights CellLayerNormWeights OutputLayerNormWeights"
)
_LSTM_PARAMETERS = _parameters(
    _LSTM_REQUIRED,
    "InputToInputWeights RecurrentToInputWeights CellToInputWeights InputGateBias",
    "ProjectionWeights ProjectionBias",
    _LSTM_LAST,
)
_QLSTM_PARAMETERS = _parameters(
    _LSTM_REQUIRED,
    "InputToInputWeights RecurrentToInputWeights InputGateBias",
    "ProjectionWeights ProjectionBias CellToInputWeights",
    _LSTM_LAST,
)
_QUANTIZED_LSTM_PARAMETERS = _parameters(
    "InputToInputWeights InputToForgetWeights InputToCellWeights InputToOutputWeights",
    "RecurrentToInputWeights RecurrentToForgetWeights RecurrentToCellWeights RecurrentToOutputWeights",
    "InputGateBias ForgetGateBias CellBias OutputGateBias",
)
_FUNCTIONS = "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu HardSwish Gelu"

LAYERS: dict[str, FlatTable] = {
    "Activation": _layer({"function": _enum(_FUNCTIONS), "a": _FLOAT, "b": _FLOAT}),
    "Addition": _layer(),
    "BatchToSpaceNd": _layer(_each("block_shape crops", _UINTS) | _NHWC),
    "BatchNormalization": _layer({"eps": _FLOAT} | _NHWC, "mean variance beta gamma"),
    "Constant": _layer(held="value"),
    "Convolution2d": _CONVOLUTION,
    "DepthwiseConvolution2d": _CONVOLUTION,
    "FullyConnected": _layer(
        _BIAS | {"transpose_weight_matrix": _OFF, "constant_weights": _ON}, "weights biases"
    ),
    "Input": _END,
    "Multiplication": _layer(),
    "Output": _END,
    "Permute": _layer({"dim_mappings": _UINTS}),
    "Pooling2d": _layer(_POOL_TYPE | _PADS | _each("pool_width pool_height", _UINT) | _STRIDES | _POOL_EDGES),
    "Reshape": _layer({"target_shape": _UINTS}),
    "Softmax": _layer({"beta": _FLOAT, "axis": Scalar("i", -1)}),
    "SpaceToBatchNd": _layer(_each("block_shape pad_list", _UINTS) | _NHWC),
    "Division": _layer(),
    "Minimum": _layer(),
    "Equal": _layer(),
    "Maximum": _layer(),
    "Normalization": _layer({
        "norm_channel_type": _enum("Across Within"),
        "norm_method_type": _enum("LocalBrightness LocalContrast"),
        "norm_size": _UINT, **_each("alpha beta k", _FLOAT), **_NCHW,
    }),
    "Pad": _layer(
        {"pad_list": _UINTS, "pad_value": _FLOAT, "padding_mode": _enum("Constant Reflect Symmetric")}
    ),
    "Rsqrt": _layer(),
    "Floor": _layer(),
    "Greater": _layer(),
    "ResizeBilinear": _layer(_each("target_width target_height", _UINT) | _SAMPLING),
    "Subtraction": _layer(),
    "StridedSlice": _layer(
        _each("begin end stride", _INTS)
        | _each("begin_mask end_mask shrink_axis_mask ellipsis_mask new_axis_mask", _INT)
        | _NHWC
    ),
    "Gather": _layer({"axis": _INT}),
    "Mean": _layer({"axis": _UINTS, "keep_dims": _OFF}),
    "Merger": _layer(_ORIGINS),
    "L2Normalization": _layer(_NCHW | {"eps": Scalar("f", 1e-12)}),
    "Splitter": _layer({"origins": FlatTable(_ORIGINS), "view_sizes": _ROWS, "has_axis": _OFF, "axis": _INT}),
    "DetectionPostProcess": _layer({
        **_each("max_detections max_classes_per_detection detections_per_class", _UINT),
        **_each("nms_score_threshold nms_iou_threshold", _FLOAT),
        "num_classes": _UINT, "use_regular_nms": _OFF, **_each("scale_x scale_y scale_w scale_h", _FLOAT),
    }, "anchors"),
    "Lstm": _layer(_LSTM, parameters=_LSTM_PARAMETERS),
    "QuantizedLstm": _layer(parameters=_QUANTIZED_LSTM_PARAMETERS),
    "Quantize": _layer(),
    "Dequantize": _layer(),
    "Merge": _layer(),
    "Switch": _layer(),
    "Concat": _layer(_ORIGINS),
    "SpaceToDepth": _layer({"block_size": _UINT} | _NHWC),
    "Prelu": _layer(),
    "TransposeConvolution2d": _layer(_PADS | _STRIDES | _BIAS | _NCHW, "weights biases"),
    "Resize": _layer(
        _each("target_height target_width", _UINT) | {"method": _enum("NearestNeighbor Bilinear")} | _SAMPLING
    ),
    "Stack": _layer({"axis": _UINT, "num_inputs": _UINT, "input_shape": _UINTS}),
    "Abs": _layer(),
    "ArgMinMax": _layer({"function": _enum("Min Max"), "axis": _INT}),
    "Slice": _layer(_each("begin size", _UINTS)),
    "DepthToSpace": _layer({"block_size": _UINT} | _NHWC),
    "InstanceNormalization": _layer(_each("gamma beta eps", _FLOAT) | _NHWC),
    "LogSoftmax": _layer({"beta": Scalar("f", 1.0), "axis": Scalar("i", -1)}),
    "Comparison": _layer({"operation": _enum("Equal Greater GreaterOrEqual Less LessOrEqual NotEqual")}),
    "StandIn": _layer(_each("num_inputs num_outputs", _UINT)),
    "ElementwiseUnary": _layer({"operation": _enum("Abs Rsqrt Sqrt Exp Neg LogicalNot Log Sin Ceil")}),
    "Transpose": _layer({"dim_mappings": _UINTS}),
    "QLstm": _layer({
        **_SWITCHES, **_each("cell_clip projection_clip", _FLOAT),
        **{f"{gate}_intermediate_scale": _FLOAT for gate in ("input", "forget", "cell", "output")},
        "hidden_state_zero_point": _INT, "hidden_state_scale": _FLOAT,
    }, parameters=_QLSTM_PARAMETERS),
    "Fill": _layer({"value": _FLOAT}),
    "Rank": _layer(),
    "LogicalBinary": _layer({"operation": _enum("LogicalAnd LogicalOr")}),
    "Reduce": _layer({"keep_dims": _OFF, "axis": _UINTS, "reduce_operation": _enum("Sum Max Mean Min Prod")}),
    "Cast": _layer(),
    "Shape": _layer(),
    "UnidirectionalSequenceLstm": _layer(_LSTM | {"time_major": _OFF}, parameters=_LSTM_PARAMETERS),
    "ChannelShuffle": _layer(_each("axis num_groups", _UINT)),
    "Convolution3d": _layer(
        _PADS_3D | _STRIDES_3D | _each("dilation_x dilation_y dilation_z", Scalar("I", 1))
        | _BIAS | _layout("NDHWC")
    ),
    "Pooling3d": _layer(
        _POOL_TYPE | _PADS_3D | _each("pool_width pool_height pool_depth", _UINT) | _STRIDES_3D | _POOL_EDGES
    ),
    "GatherNd": _layer(),
    "BatchMatMul": _layer(
        _each("transpose_x transpose_y adjoint_x adjoint_y", _OFF)
        | _each("data_layout_x data_layout_y", _NCHW["data_layout"])
    ),
    "ElementwiseBinary": _layer(
        {"operation": _enum("Add Div Maximum Minimum Mul Sub SqDiff Power FloorDiv")}
    ),
    "ReverseV2": _layer(),
    "Tile": _layer({"multiples": _UINTS}),
    "ScatterNd": _layer(
        {"function": _enum("Update Add Sub Max Min"), "input_enabled": _ON}
        | {"axis": _INT, "axis_enabled": _OFF}
    ),
}  # fmt: skip

# A layer's `type` repeats its kind in another numbering. Readers go by the kind.
_RENUMBERED = (
    "Addition Input Multiplication Output Pooling2d Reshape Softmax Convolution2d DepthwiseConvolution2d "
    "Activation Permute FullyConnected Constant SpaceToBatchNd BatchToSpaceNd Division Minimum Equal Maximum "
    "Normalization Pad Rsqrt Floor BatchNormalization Greater ResizeBilinear Subtraction StridedSlice Gather "
    "Mean Merger L2Normalization Splitter DetectionPostProcess Lstm Quantize Dequantize Merge Switch Concat "
    "SpaceToDepth Prelu TransposeConvolution2d Resize Stack QuantizedLstm"
)
TYPE_NUMBERS = {name: number for number, name in enumerate(dict.fromkeys([*_RENUMBERED.split(), *LAYERS]))}

# Each is 0 or 1, and 0 if absent.
#   binding_ids       0: `input_ids` and `output_ids` are layers' indices; 1: they are binding ids
#   depthwise_layout  0: a depthwise layer's own weights are [M, I, H, W]; 1: they are [1, H, W, I * M]
#   weights_as_inputs 1: FullyConnected, and later also the 2-D convolutions, take weights through slots
_VERSIONS = FlatTable(_each("binding_ids depthwise_layout weights_as_inputs", _UINT), closed=True)

GRAPH = FlatTable({
    "layers": FlatTables(FlatTable({"layer": Union(LAYERS)})),
    "input_ids": _INTS,
    "output_ids": _INTS,
    "versions": _VERSIONS,
})  # fmt: skip
