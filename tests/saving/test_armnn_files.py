"""`.armnn` files: against the real Arm NN 20.08, and against the schema for what is newer."""

import re

import numpy as np
import pytest
import random_graphs
import tflite_files
from backend.test_conformance import CASES
from conformance import assert_matches
from real_armnn import RealArmnn

import armnn_py as ann
import armnn_py.pyarmnn as pyarmnn
from armnn_py import DataType, LayerType, TensorInfo
from armnn_py.armnn_format import flatbuffer, schema

# The first slot of the parameters that Arm NN keeps in the layer.
FIRST_PARAMETER = {"Convolution": 1, "FullyConnected": 1, "BatchNormalization": 1, "Detection": 2, "Lstm": 3}
# What the file cannot say, and docs/armnn-files.md lists.
DROPPED = re.compile(r"nan-M..imum-True|HalfToEven|fixed-point")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return RealArmnn(tmp_path_factory.mktemp("armnn"))


def saved(network, folder):
    network.save(folder / "ours.armnn", format="armnn")
    return folder / "ours.armnn"


def decoded(path):
    return flatbuffer.decode(path.read_bytes(), schema.GRAPH)


def encoded(file):
    return bytes(flatbuffer.encode(file, schema.GRAPH, schema.IDENTIFIER))


def run(source, feeds, backend="CpuRef"):
    return list(ann.load(source, [backend]).run(feeds).values())


def infos(network):
    return {name: tensor.info for name, tensor in network.outputs.items()}


def network_and_feeds(case):
    network, feeds, inputs = ann.Network(), {}, []
    first = next((slot for part, slot in FIRST_PARAMETER.items() if part in case.layer_type.name), np.inf)
    for slot, x in enumerate(case.inputs):
        if x.constant or slot >= first:
            inputs.append(network.add_constant(x.stored, x.info))
        else:
            inputs.append(network.add_input(f"x{slot}", x.info))
            feeds[f"x{slot}"] = np.atleast_1d(x.stored)
    outputs = [y.info for y in case.expected]
    for slot, y in enumerate(
        network.add_layer(case.layer_type, inputs, case.descriptor, outputs=outputs).outputs
    ):
        network.add_output(f"y{slot}", y)
    return network, feeds


def check(results, case, steps=0, tolerance=0.0):
    pairs = list(zip(results, case.expected, strict=True))
    for y, expected in pairs[case.layer_type is LayerType.Lstm :]:  # its scratch is each engine's own
        assert_matches(
            y, np.atleast_1d(expected.stored), max(case.steps, steps), max(case.tolerance, tolerance)
        )


def test_every_layer_case_is_written_and_read_or_named_as_lacking(tmp_path):
    kinds, written = set(), 0
    for name, case in CASES.items():
        if case.raises or not case.expected or DROPPED.search(name):
            continue
        network, feeds = network_and_feeds(case)
        try:
            path = saved(network, tmp_path)
        except ann.UnsupportedError as error:
            assert str(error).startswith("the .armnn format lacks these layers: "), name
            continue
        check(run(path, feeds), case)
        kinds.update(entry["layer"][0] for entry in decoded(path)["layers"])
        written += 1
    assert written > 500
    never_written = {"Equal", "Greater", "Merger", "ResizeBilinear", "Fill", "Rank", "Shape"}
    assert schema.LAYERS.keys() - kinds == never_written | {"Merge", "Switch", "StandIn"}


def test_a_fourier_transform_is_written_as_a_product(tmp_path):
    cases = [c for c in CASES.values() if c.layer_type is LayerType.Fourier and c.inputs[0].stored.size]
    cases = [c for c in cases if c.inputs[0].stored.dtype == np.float32]
    assert cases
    for case in cases:
        network, feeds = network_and_feeds(case)
        check(run(saved(network, tmp_path), feeds), case)


@pytest.mark.parametrize("seed", range(0, 120, 20))
def test_random_graphs_keep_their_results(seed, tmp_path):
    compared = 0
    for graph in map(random_graphs.Graph, range(seed, seed + 20), [4] * 20):
        try:
            path = saved(graph.network, tmp_path)
        except ann.UnsupportedError:
            continue
        feeds = {name: np.atleast_1d(x) for name, x in graph.inputs.items()}
        for y, expected in zip(run(path, feeds), run(graph.network, graph.inputs), strict=True):
            assert_matches(y, np.atleast_1d(expected), tolerance=2e-3 if y.dtype == np.float16 else 1e-5)
        compared += 1
    assert compared >= 5


# Each pattern's cases are within what 20.08's CpuRef runs, and free of NaN and of ties.
BOTH_WAYS = (
    r"ElementwiseUnary-(Abs|Rsqrt|Sqrt|Neg)-Float32",
    r"Comparison-[A-Za-z]+-Float32",
    r"Permute-.*-Float32",
    r"Maximum-(?!nan)",
    r"Activation-(?!limits|SoftReLu|Gelu)[A-Za-z]+-Float32",
    r"ArgMinMax-M..-.*False-Float32",
    r"BatchNormalization-",
    r"(BatchToSpaceNd|SpaceToBatchNd)-.*-\[\d+,\d+,\d+,\d+\]",
    r"(Depth|Space)To(Depth|Space)-",
    r"Concat-axis0",
    r"Stack-",
    r"conv-f32-",
    r"conv-u8-",
    r"conv-s8-",
    r"depthwise-f32-",
    r"depthwise-s8-",
    r"fc-(f32|u8)-",
    r"TransposeConvolution2d-.*\(2,2\)",
    r"(Instance|L2|-)Normalization-.*Float32",
    r"-Softmax-.*Float32",
    r"Pooling2d-(Max|Average)-Float32-\[1,8",
    r"Resize-(?!fixed).*Float32",
    r"Pad-Constant",
    r"-(Strided)?Slice-",
    r"Prelu-",
    r"Mean-.*Float32",
    r"Quantize-.*QAsymmU8",
    r"recurrent-(defaults|step-\(1, 1, 1, 1\))$",
)


@pytest.mark.parametrize("pattern", BOTH_WAYS)
def test_arm_nn_runs_our_file_and_we_run_its_copy(pattern, real, tmp_path):
    compared = 0
    for case in [case for name, case in CASES.items() if re.search(pattern, name) and not case.raises][:8]:
        network, feeds = network_and_feeds(case)
        try:
            path = saved(network, tmp_path)
        except ann.UnsupportedError:
            continue
        if decoded(path)["versions"]["weights_as_inputs"]:
            continue
        results, copy = real.run(path, feeds, infos(ann.parse(path)))
        check(results.values(), case, steps=1, tolerance=1e-4)
        check(run(copy, feeds), case)
        compared += 1
    assert compared


@pytest.mark.parametrize(("operator", "function"), [("EXP", np.exp), ("NEG", np.negative)])
def test_elementwise_unary_as_arm_nn_writes_it(operator, function, real, tmp_path):
    graph, x = tflite_files.Graph(), np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
    graph.op(operator, [graph.input(x)], graph.tensor(np.float32, shape=x.shape))
    (tmp_path / "unary.tflite").write_bytes(graph.finish())
    network = ann.parse(real.serialized(tmp_path / "unary.tflite"))
    assert network.layers[1].layer_type is LayerType.ElementwiseUnary
    for source in (network, saved(network, tmp_path)):
        assert_matches(run(source, {"t0": x})[0], function(x))


def feeds_for(network):
    rng = np.random.default_rng(0)
    return {
        name: (rng.random(x.shape) * (1 if x.info.data_type.is_float else 127)).astype(x.info.dtype)
        for name, x in network.inputs.items()
    }


@pytest.mark.parametrize(
    "name",
    ["mlperf_ad_autoencoder_int8", "mlperf_kws_dscnn_int8", "mlperf_resnet8_float", "mlperf_resnet8_int8"],
)
def test_small_models_give_arm_nns_answers_both_ways(name, real, models, tmp_path):
    theirs = ann.parse(real.serialized(models / f"{name}.tflite"))
    feeds = feeds_for(theirs)
    (expected,) = real.run(models / f"{name}.tflite", feeds, infos(theirs))[0].values()
    # Arm NN sums quantized products in float32, which may cost a step in each layer.
    assert_matches(run(theirs, feeds)[0], expected, steps=3, tolerance=1e-4)
    ours = ann.parse(models / f"{name}.tflite", input_shapes={key: x.shape for key, x in feeds.items()})
    (result,) = real.run(saved(ours, tmp_path), feeds, infos(ours))[0].values()
    assert_matches(result, expected, tolerance=1e-5)


@pytest.mark.parametrize("name", ["mobilenet_v1_0.25_224_float", "ssd_mobilenet_v1_coco_uint8"])
def test_arm_nns_file_of_a_large_model_gives_the_tflite_files_answers(name, real, models):
    theirs = ann.parse(real.serialized(models / f"{name}.tflite"))
    feeds = feeds_for(theirs)
    for y, expected in zip(run(theirs, feeds), run(models / f"{name}.tflite", feeds), strict=True):
        assert_matches(y, expected)


# Files as newer and older releases write them, built from the schema.


def info(*shape, **fields):
    return {"dimensions": shape, "data_type": 1, **fields}


def constant(values):
    values = np.asarray(values, np.float32)
    return {"info": info(*values.shape), "data": ["Ints", {"values": values.view(np.int32)}]}


def layer(kind, index, sources=(), outputs=(), name="", binding_id=0, **fields):
    slots = [source if isinstance(source, dict) else {"source": (source, 0)} for source in sources]
    base = {
        "index": index,
        "name": name,
        "inputs": [slot | {"slot": number} for number, slot in enumerate(slots)],
        "outputs": [{"slot": number, "info": output} for number, output in enumerate(outputs)],
    }
    is_end = kind in ("Input", "Output")
    return {
        "layer": [kind, {"binding": {"base": base, "id": binding_id}} if is_end else {"base": base, **fields}]
    }


def one_layer(kind, inputs, output, **fields):
    count = len(inputs)
    layers = [layer("Input", i, (), [each], f"x{i}", i) for i, each in enumerate(inputs)]
    layers += [
        layer(kind, count, range(count), [output], **fields),
        layer("Output", count + 1, [count], name="y"),
    ]
    return {"layers": layers, "input_ids": range(count), "output_ids": [count + 1]}


X = np.float32([[[[1, 4], [9, 16]]]])
OTHER = np.float32([[[[1, 5], [8, 16]]]])


@pytest.mark.parametrize("binding_ids", [0, 1])
@pytest.mark.parametrize("depthwise_layout", [0, 1])
@pytest.mark.parametrize(("weights_as_inputs", "held"), [(0, True), (1, True), (1, False)])
def test_every_feature_version(binding_ids, depthwise_layout, weights_as_inputs, held, backend):
    """Two channels, each scaled by two factors. The layers are stored in reverse, with sparse indices."""
    factors = np.float32([[1, 2], [3, 4]])  # [channel, multiplier]
    weights = constant(factors.reshape(1, 1, 1, 4) if depthwise_layout else factors.T.reshape(2, 2, 1, 1))
    fields = {
        "descriptor": {"stride_x": 1, "stride_y": 1, "data_layout": 0},
        "weights": weights if held else None,
    }
    layers = [
        layer("Output", 40, [30], name="y", binding_id=7),
        layer("DepthwiseConvolution2d", 30, [10] if held else [10, 20], [info(1, 1, 2, 4)], **fields),
        layer("Constant", 20, (), [weights["info"]], value=weights),
        layer("Input", 10, (), [info(1, 1, 2, 2)], "x", binding_id=-3),
    ]
    versions = {
        "binding_ids": binding_ids,
        "depthwise_layout": depthwise_layout,
        "weights_as_inputs": weights_as_inputs,
    }
    ids = {"input_ids": [-3], "output_ids": [7]} if binding_ids else {"input_ids": [10], "output_ids": [40]}
    (y,) = run(encoded({"layers": layers, "versions": versions, **ids}), {"x": X}, backend)
    assert y.tolist() == [[[[1, 2, 12, 16], [9, 18, 48, 64]]]]


@pytest.mark.parametrize(
    ("kind", "inputs", "descriptor", "expected"),
    [
        ("Abs", [-X], None, X),
        ("Rsqrt", [X], None, 1 / np.sqrt(X)),
        ("Equal", [X, OTHER], None, np.equal(X, OTHER)),
        ("Greater", [X, OTHER], None, np.greater(X, OTHER)),
        (
            "Merger",
            [X, OTHER],
            {"view_origins": [{"values": (0, 0, n, 0)} for n in (2, 0)]},
            np.dstack([OTHER, X]),
        ),
        (
            "ResizeBilinear",
            [X],
            {"target_width": 4, "target_height": 1},
            np.float32([[[[1, 4], [5, 10], [9, 16], [9, 16]]]]),
        ),
        ("Shape", [X], None, np.int32([1, 1, 2, 2])),
        ("Rank", [X], None, np.int32([4])),
        ("Fill", [X[0, 0, 0]], {"value": 3}, np.full((1, 4), 3, np.float32)),
        (
            "Reduce",
            [X],
            {"axis": [2], "reduce_operation": 1},
            np.float32([9, 16]),
        ),  # axes of 1 may be left out
    ],
)
def test_kinds_that_we_never_write(kind, inputs, descriptor, expected):
    output = info(*expected.shape, data_type={"f": 1, "i": 3, "b": 4}[expected.dtype.kind])
    file = one_layer(kind, [info(*x.shape) for x in inputs], output, descriptor=descriptor)
    assert_matches(run(encoded(file), {f"x{i}": x for i, x in enumerate(inputs)})[0], expected)


def test_layers_that_no_backend_runs_are_kept(tmp_path):
    network = ann.Network()
    x = network.add_input("x", TensorInfo((2,)))
    merged = network.add(LayerType.Merge, network.add_layer(LayerType.Switch, [x, x]).outputs)
    wanted = TensorInfo((3, 1), DataType.QAsymmS8, 0.5, 2)
    network.add_output(
        "y", network.add(LayerType.StandIn, merged, ann.StandInDescriptor(1, 1), output=wanted)
    )
    again = ann.parse(saved(network, tmp_path))
    assert [x.layer_type for x in again.layers] == [x.layer_type for x in network.layers]
    assert again.outputs["y"].info == wanted


def test_a_sequence_lstm_without_outputs_for_its_states(tmp_path):
    case = next(x for x in CASES.values() if x.layer_type is LayerType.UnidirectionalSequenceLstm)
    network, feeds = network_and_feeds(case)
    file = decoded(saved(network, tmp_path))
    base = next(x["layer"][1]["base"] for x in file["layers"] if "Lstm" in x["layer"][0])
    base["outputs"] = [base["outputs"][2] | {"slot": 0}]
    file["output_ids"] = [0]  # the first output reads slot 0, which is now the sequence
    assert_matches(run(encoded(file), feeds)[0], case.expected[2].stored, case.steps, case.tolerance)


def test_a_slot_may_see_its_tensor_in_another_shape():
    file = one_layer("Addition", [info(2, 2), info(2)], info(2, 2))
    file["layers"][2]["layer"][1]["base"]["inputs"][1] |= {"is_overridden": True, "info": info(2, 1)}
    assert run(encoded(file), {"x0": X[0, 0], "x1": np.float32([10, 20])})[0].tolist() == [[11, 14], [29, 36]]


def test_open_sizes_are_free_dimensions():
    content = encoded(one_layer("Abs", [info(0, 2, known_dimensions=[False, True])], info(dimensionality=0)))
    assert ann.load(content, ["CpuRef"]).outputs[0].shape == (None, 2)
    assert ann.load(content, ["CpuRef"], input_shapes={"x0": (5, 2)}).outputs[0].shape == (5, 2)


def test_ends_without_a_name_or_with_the_same_are_told_apart():
    layers = [layer("Input", 0, (), [info(1)], binding_id=4)]
    layers += [layer("Output", number, [0], name="y", binding_id=number) for number in (1, 2)]
    network = ann.parse(encoded({"layers": layers, "input_ids": [0], "output_ids": [2, 1]}))
    assert (list(network.inputs), list(network.outputs)) == (["input_4"], ["y", "y_1"])


def changed(path, value):
    file = record = one_layer("Activation", [info(2)], info(2), descriptor={"function": 3})
    for key in path[:-1]:
        record = record[key]
    record[path[-1]] = value
    return encoded(file)


MIDDLE = ("layers", 1, "layer", 1)


@pytest.mark.parametrize(
    ("content", "error", "words"),
    [
        (
            changed(("versions",), {"depthwise_layout": 2}),
            ann.UnsupportedError,
            "version 2 of depthwise_layout",
        ),
        (changed((*MIDDLE, "descriptor", "function"), 40), ann.UnsupportedError, "function is number 40"),
        (changed((*MIDDLE, "descriptor"), None), ann.ParseError, "descriptor is missing"),
        (changed((*MIDDLE, "base", "inputs", 0, "source"), (1, 0)), ann.ParseError, "cycle"),
        (changed((*MIDDLE, "base", "inputs", 0, "source"), (9, 0)), ann.ParseError, "of layer 9"),
        (changed((*MIDDLE, "base", "outputs", 0, "info"), info(3)), ann.ParseError, r"not the stored \(3,\)"),
        (changed(("input_ids",), [5]), ann.ParseError, "input_ids names 5"),
        (changed(("input_ids",), [0])[:100], ann.ParseError, "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_told_why(content, error, words):
    with pytest.raises(error, match=words):
        ann.parse(content)


def dense(weights_are_an_input=False):
    network, weights = ann.Network(), np.float32([[1, 2], [3, 4]])
    x = network.add_input("x", TensorInfo((1, 2)))
    w = network.add_input("w", TensorInfo((2, 2))) if weights_are_an_input else network.add_constant(weights)
    network.add_output("y", network.add(LayerType.FullyConnected, [x, w]))
    return network


@pytest.mark.parametrize("newer", [False, True])
def test_the_oldest_version_that_can_express_the_network_is_written(newer, tmp_path):
    assert set(decoded(saved(dense(newer), tmp_path))["versions"].values()) == {int(newer)}


def test_all_that_the_format_lacks_is_named_and_the_old_file_stays(tmp_path):
    before, network = saved(dense(), tmp_path).read_bytes(), ann.Network()
    x = network.add_input("x", TensorInfo((2, 3)))
    for name in ("first", "second"):
        x = network.add(LayerType.CumSum, x, name=name)
    erf = ann.ElementwiseUnaryDescriptor(ann.UnaryOperation.Erf)
    network.add_output("y", network.add(LayerType.ElementwiseUnary, x, erf, name="third"))
    with pytest.raises(ann.UnsupportedError) as raised:
        saved(network, tmp_path)
    assert str(raised.value).endswith(
        "CumSum ('first' and 1 more); ElementwiseUnary with operation Erf ('third')"
    )
    assert (tmp_path / "ours.armnn").read_bytes() == before


def test_free_dimensions_state_and_unknown_formats_are_refused(tmp_path):
    free, stateful = ann.Network(), ann.Network()
    free.add_output("y", free.add_input("x", TensorInfo((None,))))
    stateful.add_output("y", stateful.add_state("h", TensorInfo((1,), DataType.Float32)))
    for network, words in ((free, r"input_shapes for \['x'\]"), (stateful, "no state, such as 'h'")):
        with pytest.raises(ann.UnsupportedError, match=words):
            saved(network, tmp_path)
    with pytest.raises(ann.InvalidArgumentError, match="not 'onnx'"):
        free.save(tmp_path / "x", format="onnx")


def test_pyarmnns_deserializer_keeps_the_files_binding_ids(tmp_path):
    layers = [layer("Input", 0, (), [info(2)], "x", 11), layer("Abs", 1, [0], [info(2)])]
    file = {"layers": [*layers, layer("Output", 2, [1], name="y", binding_id=22)], "input_ids": [0]}
    (tmp_path / "abs.armnn").write_bytes(encoded(file | {"output_ids": [2]}))
    parser, runtime = pyarmnn.IDeserializer(), pyarmnn.IRuntime(pyarmnn.CreationOptions())
    network = parser.CreateNetworkFromBinary(str(tmp_path / "abs.armnn"))
    x, y = parser.GetNetworkInputBindingInfo(0, "x"), parser.GetNetworkOutputBindingInfo(0, "y")
    assert (x[0], y[0]) == (11, 22)
    backends, options = [pyarmnn.BackendId("CpuRef")], pyarmnn.OptimizerOptions()
    number, _ = runtime.LoadNetwork(pyarmnn.Optimize(network, backends, runtime.GetDeviceSpec(), options)[0])
    outputs = pyarmnn.make_output_tensors([y])
    runtime.EnqueueWorkload(number, pyarmnn.make_input_tensors([x], [np.float32([-1, 2])]), outputs)
    assert pyarmnn.workload_tensors_to_ndarray(outputs)[0].tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="damaged"):
        parser.CreateNetworkFromBinary(__file__)
