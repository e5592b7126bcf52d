"""Programs written against PyArmNN 20.08. Each takes the module and a backend id, and gives plain values.

Run as a script by a Python that has the real PyArmNN, this file prints what every program gives there.
"""

import copy
import json
import sys
from collections import namedtuple

import numpy as np

PROGRAMS = {}
DTYPES = {"Float32": "f4", "Float16": "f2", "QAsymmU8": "u1", "QAsymmS8": "i1", "QSymmS8": "i1"}
DTYPES |= {"QSymmS16": "i2", "Signed32": "i4", "Boolean": "u1"}
NCHW, NHWC = 1, 2
Spec = namedtuple("Spec", "shape type scale offset", defaults=("Float32", 0.0, 0))


def u8(shape, scale=0.05, offset=128):
    return Spec(shape, "QAsymmU8", scale, offset)


def i32(shape, scale=0.0):
    return Spec(shape, "Signed32", scale)


def spec_of(spec):
    return spec if isinstance(spec, Spec) else Spec(spec)


def program(function):
    PROGRAMS[function.__name__] = lambda ann, backend: function(Session(ann, backend))


class Session:
    def __init__(self, ann, backend):
        self.ann, self.backend, self.random = ann, backend, np.random.RandomState(0)
        self.net, self.runtime = ann.INetwork(), ann.IRuntime(ann.CreationOptions())

    def info(self, spec):
        shape, data_type, scale, offset = spec_of(spec)
        data_type = getattr(self.ann, "DataType_" + data_type)
        return self.ann.TensorInfo(self.ann.TensorShape(shape), data_type, scale, offset)

    def data(self, spec):
        shape, dtype = spec_of(spec).shape, np.dtype(DTYPES[spec_of(spec).type])
        if dtype.kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (-99, 99)
        return self.random.randint(low, high, shape).astype(dtype)

    def constant(self, spec, values=None):
        return self.ann.ConstTensor(self.info(spec), self.data(spec) if values is None else values)

    def descriptor(self, layer, *arguments, **fields):
        descriptor = getattr(self.ann, layer + "Descriptor")(*arguments)
        for name, value in fields.items():
            assert hasattr(descriptor, "m_" + name)
            setattr(descriptor, "m_" + name, value)
        return descriptor

    def load(self, options=None):
        backends, options = [self.ann.BackendId(self.backend)], options or self.ann.OptimizerOptions()
        optimized, _ = self.ann.Optimize(self.net, backends, self.runtime.GetDeviceSpec(), options)
        return self.runtime.LoadNetwork(optimized)[0]

    def wire(self, layer, inputs, outputs, last=None):
        for slot, spec in enumerate(inputs):
            source = self.net.AddInputLayer(slot).GetOutputSlot(0)
            source.SetTensorInfo(self.info(spec))
            source.Connect(layer.GetInputSlot(slot))
        for slot, spec in enumerate(outputs):
            result = (last or layer).GetOutputSlot(slot)
            result.SetTensorInfo(self.info(spec))
            result.Connect(self.net.AddOutputLayer(slot).GetInputSlot(0))

    def run(self, layer, inputs, outputs, arrays=None, last=None, options=None):
        self.wire(layer, inputs, outputs, last)
        ann, network = self.ann, self.load(options)
        bindings = [(slot, self.runtime.GetInputTensorInfo(network, slot)) for slot in range(len(inputs))]
        results = []
        for slot, spec in enumerate(map(spec_of, outputs)):
            info = self.runtime.GetOutputTensorInfo(network, slot)
            tensor = ann.Tensor(self.info(u8(spec.shape)) if spec.type == "Boolean" else info)
            tensor.GetInfo().SetDataType(info.GetDataType())
            results.append((slot, tensor))
        arrays = arrays or [self.data(spec) for spec in inputs]
        self.runtime.EnqueueWorkload(network, ann.make_input_tensors(bindings, arrays), results)
        return [
            {"values": array.tolist(), "dtype": str(array.dtype), "type": spec_of(spec).type}
            for array, spec in zip(ann.workload_tensors_to_ndarray(results), outputs, strict=True)
        ]


def single(name, layer, inputs, output, fields=None, constants=(), arrays=None):
    """A program of one layer. `fields` is None for a layer that takes no descriptor."""

    def run(s):
        descriptor = [] if fields is None else [s.descriptor(layer.removeprefix("Log"), **fields)]
        added = getattr(s.net, f"Add{layer}Layer")(*descriptor, *map(s.constant, constants), name=name)
        return s.run(added, inputs, [output], arrays)

    run.__name__ = name
    program(run)


IMAGE, ROWS = (1, 4, 6, 4), (3, 5)
STEP = {"StrideX": 1, "StrideY": 1}
WINDOW = {"StrideX": 2, "StrideY": 1, "PadLeft": 1, "PadBottom": 1, "DataLayout": NHWC}
POOL = WINDOW | {"PoolWidth": 2, "PoolHeight": 3}
BIAS = {"BiasEnabled": True}
POSITIVE = [np.linspace(0.1, 9, 15, dtype="f4")]
for _layer in ("Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Prelu"):
    single(_layer, _layer, [(2, 3, 5), (1, 3, 1)], (2, 3, 5))
for _function in range(12):
    _arrays = POSITIVE if _function == 8 else None
    single(
        f"activation_{_function}",
        "Activation",
        [ROWS],
        ROWS,
        {"Function": _function, "A": 0.8, "B": 0.3},
        (),
        _arrays,
    )
for _operation in range(5):
    single(f"unary_{_operation}", "ElementwiseUnary", [ROWS], ROWS, {"Operation": _operation}, (), POSITIVE)
for _operation in range(6):
    _arrays = [np.array([1, 2, 3], "f4"), np.array([2], "f4")]
    single(
        f"compare_{_operation}",
        "Comparison",
        [(3,), (1,)],
        Spec((3,), "Boolean"),
        {"Operation": _operation},
        (),
        _arrays,
    )
for _kind in range(3):
    single(f"pool_{_kind}", "Pooling2d", [IMAGE], (1, 3, 3, 4), POOL | {"PoolType": _kind})
for _name, *_rest in [
    ("add_uint8", "Addition", [u8(ROWS), u8(ROWS, 0.02, 3)], u8(ROWS, 0.07, 90)),
    ("add_float16", "Addition", [Spec(ROWS, "Float16")] * 2, Spec(ROWS, "Float16")),
    ("multiply_int32", "Multiplication", [i32(ROWS)] * 2, i32(ROWS)),
    ("maximum_int16", "Maximum", [Spec(ROWS, "QSymmS16", 0.1)] * 2, Spec(ROWS, "QSymmS16", 0.2)),
    ("floor", "Floor", [ROWS], ROWS),
    ("quantize", "Quantize", [ROWS], Spec(ROWS, "QAsymmS8", 0.02, -3)),
    ("dequantize", "Dequantize", [u8(ROWS)], ROWS),
    ("convolution", "Convolution2d", [IMAGE], (1, 3, 3, 5), WINDOW | BIAS, [(5, 3, 2, 4), (5,)]),
    ("convolution_nchw", "Convolution2d", [IMAGE], (1, 2, 2, 3), STEP | {"DilationY": 2}, [(2, 4, 3, 2)]),
    ("convolution_uint8", "Convolution2d", [u8(IMAGE)], u8((1, 3, 3, 5), 0.3), WINDOW | BIAS,
     [u8((5, 3, 2, 4), 0.01, 120), i32((5,), 0.0005)]),
    ("depthwise", "DepthwiseConvolution2d", [IMAGE], (1, 3, 3, 8), WINDOW | BIAS, [(2, 4, 3, 2), (8,)]),
    ("depthwise_nchw", "DepthwiseConvolution2d", [IMAGE], (1, 12, 4, 3), STEP, [(3, 4, 3, 2)]),
    ("transposed", "TransposeConvolution2d", [IMAGE], (1, 5, 11, 3), WINDOW | BIAS, [(3, 3, 2, 4), (3,)]),
    ("dense", "FullyConnected", [ROWS], (3, 4), BIAS, [(5, 4), (4,)]),
    ("dense_uint8", "FullyConnected", [u8(ROWS)], u8((3, 4), 0.1), {"TransposeWeightMatrix": True},
     [u8((4, 5), 0.01)]),
    ("pool_ceiling", "Pooling2d", [u8(IMAGE)], u8((1, 3, 4, 4)),
     POOL | {"PoolType": 1, "OutputShapeRounding": 1, "PaddingMethod": 0}),
    ("softmax", "Softmax", [ROWS], ROWS, {"Beta": 0.5}),
    ("softmax_uint8_gets_its_own_scale", "Softmax", [u8(ROWS)], u8(ROWS), {}),
    ("log_softmax", "LogSoftmax", [ROWS], ROWS, {"Axis": 0}),
    ("instance_norm", "InstanceNormalization", [IMAGE], IMAGE, {"Gamma": 2.0, "Beta": 1.0}),
    ("l2_norm", "L2Normalization", [IMAGE], IMAGE, {"DataLayout": NHWC}),
    ("local_norm", "Normalization", [IMAGE], IMAGE, {"NormSize": 3, "Alpha": 0.5, "Beta": 0.75, "K": 1.0}),
    ("mean", "Mean", [IMAGE], (1, 4), {"Axis": [1, 2]}),
    ("mean_of_all", "Mean", [ROWS], (1,), {}),
    ("arg_max", "ArgMinMax", [ROWS], i32((3,)), {"Function": 1}),
    ("resize_nearest", "Resize", [IMAGE], (1, 4, 7, 9), {"TargetHeight": 7, "TargetWidth": 9}),
    ("resize_bilinear", "Resize", [IMAGE], (1, 7, 9, 4),
     {"TargetHeight": 7, "TargetWidth": 9, "Method": 0, "DataLayout": NHWC, "HalfPixelCenters": True}),
    ("pad_uint8", "Pad", [u8(ROWS)], u8((4, 7)), {"PadList": [(1, 0), (0, 2)], "PadValue": 7}),
    ("slice", "Slice", [ROWS], (2, 2), {"Begin": [1, 2], "Size": [2, 2]}),
    ("strided_slice", "StridedSlice", [ROWS], (2, 3), {"Begin": [0, 4], "End": [3, 1], "Stride": [2, -1]}),
    ("space_to_depth", "SpaceToDepth", [IMAGE], (1, 2, 3, 16), {"BlockSize": 2}),
    ("depth_to_space", "DepthToSpace", [IMAGE], (1, 8, 12, 1), {"BlockSize": 2}),
    ("space_to_batch", "SpaceToBatchNd", [IMAGE], (4, 4, 3, 3),
     {"BlockShape": [2, 2], "PadList": [(0, 0), (1, 1)]}),
    ("batch_to_space", "BatchToSpaceNd", [(4, 2, 3, 2)], (1, 4, 6, 2),
     {"BlockShape": [2, 2], "DataLayout": NHWC}),
    ("gather", "Gather", [ROWS, i32((2,))], (2, 5), {}, (), [*POSITIVE, np.array([2, 0], "i4")]),
    ("fill", "Fill", [i32((2,))], ROWS, {"Value": 2.5}, (), [np.array(ROWS, "i4")]),
]:  # fmt: skip
    single(_name, *_rest)


@program
def permute(s):
    descriptor = s.ann.PermuteDescriptor(s.ann.PermutationVector((0, 2, 3, 1)))
    return s.run(s.net.AddPermuteLayer(permuteDescriptor=descriptor), [(2, 3, 4, 5)], [(2, 5, 3, 4)])


@program
def reshape(s):
    return s.run(s.net.AddReshapeLayer(s.ann.ReshapeDescriptor(s.ann.TensorShape((5, 3)))), [ROWS], [(5, 3)])


@program
def stack(s):
    descriptor = s.ann.StackDescriptor(1, 2, shape := s.ann.TensorShape(ROWS))
    descriptor.m_InputShape = shape
    return s.run(s.net.AddStackLayer(descriptor), [ROWS, ROWS], [(3, 2, 5)])


@program
def concat_requantizes(s):
    descriptor = s.ann.CreateDescriptorForConcatenation(
        [s.ann.TensorShape(ROWS), s.ann.TensorShape((3, 2))], 1
    )
    return s.run(s.net.AddConcatLayer(descriptor), [u8(ROWS), u8((3, 2), 0.02)], [u8((3, 7), 0.06, 100)])


@program
def concat_as_a_grid(s):
    descriptor = s.ann.ConcatDescriptor(4, 2)
    for view, origin in enumerate([(3, 5), (0, 0), (3, 0), (0, 5)]):
        for axis, start in enumerate(origin):
            descriptor.SetViewOriginCoord(view, axis, start)
    return s.run(s.net.AddConcatLayer(descriptor), [ROWS] * 4, [(6, 10)])


@program
def splitter(s):
    descriptor = s.ann.SplitterDescriptor(2, 2)
    descriptor.SetViewOriginCoord(1, 1, 2)
    for view, axis, size in [(0, 0, 3), (0, 1, 2), (1, 0, 3), (1, 1, 3)]:
        descriptor.SetViewSize(view, axis, size)
    return s.run(s.net.AddSplitterLayer(descriptor), [ROWS], [(3, 2), (3, 3)])


@program
def batch_norm(s):
    mean, variance = s.constant((4,)), s.constant((4,), np.arange(1, 5, dtype="f4"))
    descriptor = s.ann.BatchNormalizationDescriptor()
    layer = s.net.AddBatchNormalizationLayer(descriptor, mean, variance, s.constant((4,)), s.constant((4,)))
    return s.run(layer, [IMAGE], [IMAGE])


def lstm(s, cifg, **switches):
    params, size = s.ann.LstmInputParams(), 3 if switches else 4
    for gate in ("Input", "Forget", "Cell", "Output")[cifg:]:
        shapes = {f"InputTo{gate}Weights": (4, 5), f"RecurrentTo{gate}Weights": (4, size)}
        shapes["CellBias" if gate == "Cell" else f"{gate}GateBias"] = (4,)
        if switches:
            shapes |= {f"{gate}LayerNormWeights": (4,), "ProjectionWeights": (3, 4), "ProjectionBias": (3,)}
            shapes |= {f"CellTo{gate}Weights": (4,)} if gate != "Cell" else {}
        for name, shape in shapes.items():
            vars(s).setdefault("alive", []).append(s.constant(shape))
            setattr(params, "m_" + name, s.alive[-1])
    layer = s.net.AddLstmLayer(s.descriptor("Lstm", ActivationFunc=4, CifgEnabled=cifg, **switches), params)
    outputs = [(2, 4 * (4 - cifg)), (2, size), (2, 4), (2, size)]
    return s.run(layer, [(2, 5), (2, size), (2, 4)], outputs)[1:]  # the first is scratch


@program
def lstm_with_cifg(s):
    return lstm(s, True)


@program
def lstm_with_everything(s):
    return lstm(s, False, PeepholeEnabled=True, ProjectionEnabled=True, LayerNormEnabled=True)


@program
def detection(s):
    descriptor = s.descriptor(
        "DetectionPostProcess",
        MaxDetections=2,
        NumClasses=2,
        NmsIouThreshold=0.5,
        ScaleX=10,
        ScaleY=10,
        ScaleW=5,
        ScaleH=5,
    )
    anchors = s.constant((3, 4), np.array([[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [0.5, 10.5, 1, 1]], "f4"))
    arrays = [s.data((1, 3, 4)) / 4, np.array([0, 0.9, 0.1, 0, 0.2, 0.8, 0, 0.3, 0.6], "f4")]
    layer = s.net.AddDetectionPostProcessLayer(descriptor, anchors)
    return s.run(layer, [(1, 3, 4), (1, 3, 3)], [(1, 2, 4), (1, 2), (1, 2), (1,)], arrays)


@program
def layers_added_backwards_and_rewired(s):
    add, floor = s.net.AddAdditionLayer("add"), s.net.AddFloorLayer()
    constant = s.net.AddConstantLayer(s.constant(ROWS))
    for layer in (constant, floor):
        layer.GetOutputSlot(0).SetTensorInfo(s.info(ROWS))
    slot = constant.GetOutputSlot(0)
    slot.Connect(add.GetInputSlot(0))
    slot.Disconnect(add.GetInputSlot(0))
    slot.Connect(add.GetInputSlot(1))
    floor.GetOutputSlot(0).Connect(add.GetInputSlot(0))
    facts = [add.GetName(), floor.GetName(), add.GetNumInputSlots(), len(slot), slot.IsTensorInfoSet()]
    facts.append(add.GetInputSlot(1).GetConnection().GetOwningLayerGuid() == constant.GetGuid())
    return facts + s.run(floor, [ROWS], [ROWS], last=add)


@program
def reduced_to_float16(s):
    results = s.run(s.net.AddAdditionLayer(), [ROWS] * 2, [ROWS], options=s.ann.OptimizerOptions(True, False))
    return [results[0] | {"type": "Float16"}]


@program
def profiled(s):
    s.wire(s.net.AddFloorLayer(), [ROWS], [ROWS])
    network, bindings = s.load(), [(0, s.info(ROWS))]
    profiler = s.runtime.GetProfiler(network)
    was_enabled = profiler.IsProfilingEnabled()
    profiler.EnableProfiling(True)
    outputs = s.ann.make_output_tensors(bindings)
    for _ in range(3):
        s.runtime.EnqueueWorkload(network, s.ann.make_input_tensors(bindings, POSITIVE), outputs)
    whole = json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]
    time = whole["Execute_#4"]["Wall clock time_#4"]
    return [
        was_enabled,
        list(whole),
        time["unit"],
        len(time["raw"]),
        "EnqueueWorkload" in profiler.event_log(),
    ]


@program
def tensors_and_helpers(s):
    ann, info, array = s.ann, s.info(u8(ROWS, 0.1, 3)), np.arange(15, dtype="u1")
    constant, tensor = ann.ConstTensor(info, array), ann.Tensor(info)
    tensor.get_memory_area()[:] = 4
    ann.workload_tensors_to_ndarray([(0, copy.copy(tensor))])[0][1] = 9
    info.GetShape()[0] = 7
    facts = [
        str(info),
        str(ann.TensorInfo()),
        str(constant.GetShape()),
        info.GetNumBytes(),
        array.flags.writeable,
    ]
    facts += [
        tensor.get_memory_area().tolist(),
        info.IsTypeSpaceMatch(s.info(u8((1,)))),
        info.GetQuantizationScale(),
    ]
    facts += [ann.quantize(value, 0.1, 1, "int8") for value in (0.25, -0.25, 99.0)]
    return facts + [ann.dequantize(3, 0.1, 1, "uint8"), ann.GetVersion(), ann.GetMajorVersion()]


def outcome(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return "accepted"


@program
def bad_arguments(s):
    ann, info, descriptor = s.ann, s.info(ROWS), s.ann.Convolution2dDescriptor()
    actions = [
        lambda: ann.TensorShape([1]), lambda: ann.TensorShape(()), lambda: ann.TensorShape((1,) * 6),
        lambda: info.GetShape()[2], lambda: ann.PermutationVector((0, 0)), lambda: ann.TensorInfo(ROWS, 1),
        lambda: ann.ConstTensor(info, np.zeros(15)), lambda: ann.ConstTensor(info, np.zeros(14, "f4")),
        lambda: ann.ConstTensor(info, [0.0] * 15), lambda: ann.ConstTensor(info, np.zeros(30, "f4")[::2]),
        lambda: ann.Tensor(s.info(Spec(ROWS, "Boolean"))), lambda: ann.make_input_tensors([(0, info)], []),
        lambda: ann.quantize(1.0, 1.0, 0, "int4"), lambda: ann.dequantize(300, 1.0, 0, "uint8"),
        lambda: setattr(descriptor, "m_StrideX", -1), lambda: setattr(descriptor, "m_StrideX", np.int32(1)),
        lambda: setattr(descriptor, "m_BiasEnabled", 1), lambda: setattr(descriptor, "m_Misspelt", 1),
        lambda: ann.Optimize(s.net, ["CpuRef"], s.runtime.GetDeviceSpec(), ann.OptimizerOptions()),
        lambda: ann.ITfLiteParser().CreateNetworkFromBinaryFile("no such file"), ann.ICaffeParser,
        lambda: ann.ITfLiteParser().CreateNetworkFromBinaryFile(__file__),
    ]  # fmt: skip
    return [outcome(action) for action in actions]


@program
def bad_networks(s):
    def load(layer, inputs, output, backend=s.backend):
        other = Session(s.ann, backend)
        other.wire(getattr(other.net, f"Add{layer}Layer")(), inputs, [output])
        other.load()

    s.wire(s.net.AddFloorLayer(), [ROWS], [ROWS])
    network, outputs = s.load(), s.ann.make_output_tensors([(0, s.info(ROWS))])
    actions = [
        lambda: load("Floor", [ROWS], (5, 3, 1)), lambda: load("Addition", [ROWS], ROWS),
        lambda: load("Merge", [ROWS, ROWS], ROWS), lambda: load("Floor", [ROWS], ROWS, "NoSuchAcc"),
        lambda: s.runtime.EnqueueWorkload(network, [], outputs),
        lambda: s.runtime.GetInputTensorInfo(network, 4),
        lambda: s.runtime.UnloadNetwork(network), lambda: s.runtime.UnloadNetwork(network),
    ]  # fmt: skip
    return [outcome(action) for action in actions]


def classify(ann, backend, model, pixels):
    parser = ann.ITfLiteParser()
    session = Session(ann, backend)
    session.net = parser.CreateNetworkFromBinaryFile(model)
    names = parser.GetSubgraphInputTensorNames(0), parser.GetSubgraphOutputTensorNames(0)
    source = parser.GetNetworkInputBindingInfo(0, names[0][0])
    result = parser.GetNetworkOutputBindingInfo(0, names[1][0])
    outputs = ann.make_output_tensors([result])
    session.runtime.EnqueueWorkload(
        session.load(), ann.make_input_tensors([source], [np.load(pixels)]), outputs
    )
    top = int(ann.workload_tensors_to_ndarray(outputs)[0].argmax())
    return [
        [name for side in names for name in side],
        source[0],
        str(source[1]),
        result[0],
        str(result[1]),
        top,
    ]


def public_names(ann):
    """Every constant with its value, function, class and member; fields with their plain defaults."""
    names = {}
    for name in dir(ann):
        value = getattr(ann, name)
        if name[0].isupper() and isinstance(value, int | str):
            names[name] = value
        elif name[0] != "_" and callable(value) and name != "obj":
            names[name] = None
            made = isinstance(value, type) and outcome(value) == "accepted"
            for member in dir(value) if isinstance(value, type) else ():
                default = getattr(value(), member) if made and member.startswith("m_") else None
                if member[0] != "_" and member != "thisown":
                    names[f"{name}.{member}"] = (
                        default if isinstance(default, int | float | str | list) else None
                    )
    return names


if __name__ == "__main__":
    import pyarmnn

    if len(sys.argv) > 2:
        answers = classify(pyarmnn, "CpuRef", *sys.argv[2:])
    else:
        answers = {name: run(pyarmnn, "CpuRef") for name, run in PROGRAMS.items()}
        answers["names"] = public_names(pyarmnn)
    with open(sys.argv[1], "w") as file:
        json.dump(answers, file)
