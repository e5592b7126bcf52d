"""What the TFLite parser does besides single operators: names, free dimensions, state and bad files."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_cases import CASES
from tflite_cases.recurrent import counted_loop, initialize_variable, variable_handle
from tflite_cases.scatter import scatter
from tflite_cases.weighted import operands, sparse_constant
from tflite_files import SAME, Graph, assert_close, invoke, litert_interpreter, pack, run, table

import armnn_py as ann

f32, i8, u8, i32 = np.float32, np.int8, np.uint8, np.int32
STRIDE_1 = {"stride_h": 1, "stride_w": 1}


def result_of(g, backend="CpuRef"):
    return ann.load(g.finish(), [backend])(*g.feeds)


def test_slice_of_size_minus_one_runs_to_the_end(backend):
    g = Graph()
    g.op("SLICE", [g.input(np.arange(4, dtype=f32)), [1], [-1]])
    assert result_of(g, backend).tolist() == [1, 2, 3]


def test_input_minus_one_is_absent_and_not_the_last_tensor(backend):
    g = Graph()
    g.op("FULLY_CONNECTED", [g.input(f32([[1, 2]])), [[3.0, 4.0]], -1], None, "FullyConnected")
    g.constant([100.0])
    assert result_of(g, backend).tolist() == [[11]]


def test_convolution_to_45_channels_pads_with_zeros(backend):
    g = Graph()
    inputs = [g.input(np.full((1, 5, 5, 3), 0.1, f32)), np.ones((45, 3, 3, 3), f32), np.zeros(45, f32)]
    g.op("CONV_2D", inputs, None, "Conv2D", padding=SAME, **STRIDE_1)
    expected = 0.3 * np.outer([2, 3, 3, 3, 2], [2, 3, 3, 3, 2])
    assert np.allclose(result_of(g, backend), expected[None, :, :, None], rtol=1e-6)


def test_depthwise_scales_run_along_the_last_axis(backend):
    g = Graph()
    ones = np.ones((1, 1, 1, 2), i8)
    inputs = [g.input(ones, (1, 0)), g.constant(ones, ([1, 10], 0, 3)), g.constant([0, 0], ([1, 10], 0))]
    g.op("DEPTHWISE_CONV_2D", inputs, None, "DepthwiseConv2D", depth_multiplier=1, **STRIDE_1)
    assert result_of(g, backend).ravel().tolist() == [1, 10]


def test_uint8_by_int8_products_do_not_saturate(backend):
    g = Graph()
    inputs = [g.input(u8([[255, 255]]), (1, 0)), g.constant(i8([[127, 127]]), (1, 0))]
    g.op("FULLY_CONNECTED", [*inputs, g.constant([-64700], (1, 0))], None, "FullyConnected")
    assert result_of(g, backend).tolist() == [[64770 - 64700]]


def two_signatures():
    g = Graph()
    a, b = g.input(f32([5, 7])), g.input(f32([1, 2]))
    total, difference = g.op("ADD", [a, b]), g.op("SUB", [a, b])
    g.signature("serving_default", {"y": b, "x": a}, {"difference": difference, "total": total})
    g.finish(total, difference)
    other = Graph(g.model)
    x = other.input(f32([5, 7]))
    other.signature("negate", {"x": x}, {"minus": other.op("NEG", [x])})
    return other.finish()


def test_signature_in_another_order_than_the_subgraph(backend):
    model = ann.load(two_signatures(), [backend])
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "y", "total", "difference"]
    results = model.run({"y": f32([1, 2]), "x": f32([5, 7])})
    assert {name: y.tolist() for name, y in results.items()} == {"total": [6, 9], "difference": [4, 5]}


def test_a_signature_is_chosen_by_its_key():
    assert ann.load(two_signatures(), ["CpuRef"], signature="negate")([1, 2]).tolist() == [-1, -2]
    with pytest.raises(ann.InvalidArgumentError, match=r"no signature 'other'.*negate"):
        ann.parse(two_signatures(), signature="other")


def test_tensors_with_equal_or_no_names_stay_apart():
    g = Graph()
    x = [g.input(f32([n]), name=name) for n, name in ((8, "a"), (2, "a"), (1, ""))]
    g.finish(g.op("SUB", [g.op("SUB", x[:2]), x[2]]), x[1], g.constant([3.0]))
    assert [y.item() for y in result_of(g)] == [5, 2, 3]


def test_old_files_state_the_operator_code_in_the_narrow_field_only():
    for field in ("builtinCode", "deprecatedBuiltinCode"):
        g = Graph()
        g.op("MUL", [g.input(f32([3])), [4.0]])
        setattr(g.model.operatorCodes[0], field, 0)
        assert result_of(g).tolist() == [12]


def test_buffers_after_the_flatbuffer_may_be_unaligned():
    g = Graph()
    g.op("ADD", [g.input(f32([1, 2])), [0.0, 0.0]])
    g.model.buffers[1] = table("Buffer", offset=1001, size=8)
    content = g.finish().ljust(1001, b"\0") + f32([10, 20]).tobytes()
    assert ann.load(content, ["CpuRef"])(*g.feeds).tolist() == [11, 22]
    with pytest.raises(ann.ParseError, match="truncated"):
        ann.parse(content[:-1])


def test_weights_are_views_of_the_bytes():
    content = small_network().finish()
    constants = [
        layer.outputs[0].value for layer in ann.parse(content).layers if layer.layer_type.name == "Constant"
    ]
    assert constants
    assert all(np.shares_memory(value, np.frombuffer(content, u8)) for value in constants)


def test_parsing_imports_no_other_engine(tmp_path):
    (tmp_path / "net.tflite").write_bytes(small_network().finish())
    program = "import sys, armnn_py; armnn_py.parse(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", program, tmp_path / "net.tflite"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert not loaded & {"ai_edge_litert", "numba", "onnx", "pyopencl"}


def test_a_channel_of_scale_zero_gives_zero():
    g = Graph()
    inputs = [g.input(i8([[1, 2]]), (1, 0)), g.constant(i8([[0, 0], [3, 4]]), ([0, 1], 0)), -1]
    g.op("FULLY_CONNECTED", inputs, None, "FullyConnected")
    assert result_of(g).tolist() == [[0, 11]]


def test_batch_matmul_with_a_scale_for_each_column():
    g = Graph()
    inputs = [g.input(i8([[[1, 2]]]), (1, 0)), g.constant(i8([[1, 1], [2, 3]]), ([1, 10], 0, 1))]
    g.op("BATCH_MATMUL", inputs, None, "BatchMatMul")
    assert result_of(g).tolist() == [[[5, 70]]]


DYNAMIC_RANGE = [case for case in CASES if case.parameters.get("mode") == "dynamic_range"]


@pytest.mark.parametrize("case", DYNAMIC_RANGE[::4], ids=lambda case: case.name)
def test_dynamic_range_equals_dequantized_weights(case, backend):
    g, _ = case.graph()
    model = ann.load(g.finish(), [backend])
    weights = g.subgraph.tensors[g.subgraph.operators[0].inputs[1]]
    buffer, axis = g.model.buffers[weights.buffer], weights.quantization.quantizedDimension
    codes = np.moveaxis(buffer.data.view(i8).reshape(weights.shape), axis, -1)
    buffer.data = np.moveaxis(codes * weights.quantization.scale, -1, axis).ravel().view(u8)
    weights.type, weights.quantization = 0, None
    assert_close(run(model, g.feeds), invoke(litert_interpreter(g.finish()), g.feeds))


def small_network(free=()):
    """Strided convolutions; with free axes also a resize and a reshape to sizes computed from shapes."""
    g = Graph()
    x = y = g.input(g.random((1, 8, 8, 3)), free=free, name="image")
    for _ in range(2):
        y = g.op(
            "CONV_2D", [y, g.random((3, 3, 3, 3)), g.random((3,))], None, "Conv2D", stride_h=2, stride_w=2
        )
    if free:
        shape = g.op("SHAPE", [x], g.tensor(i32, shape=(4,)), "Shape", out_type=2)
        size = g.op("STRIDED_SLICE", [shape, [1], [3], [1]], g.tensor(i32, shape=(2,)), "StridedSlice")
        y = g.op("ADD", [x, g.op("RESIZE_BILINEAR", [y, size], None, "ResizeBilinear")])
        batch = g.op("GATHER", [shape, i32(0)], None, "Gather")
        cells = g.op("REDUCE_PROD", [size, [0]], None, "Reducer")
        target = g.op("PACK", [batch, cells, i32(-1)], g.tensor(i32, shape=(3,)), "Pack", values_count=3)
        g.op("RESHAPE", [y, target])
    return g


def test_free_dimensions_take_any_size(backend):
    g = small_network(free=(0, 1, 2))
    model, peer = ann.load(g.finish(), [backend]), litert_interpreter(g.finish())
    assert (model.inputs[0].shape, model.outputs[0].shape[:2]) == ((None, None, None, 3), (None, None))
    for shape in [(1, 8, 8, 3), (3, 13, 6, 3), (1, 1, 2, 3), (1, 8, 8, 3)]:
        feeds = [g.random(shape)]
        assert_close(run(model, feeds), invoke(peer, feeds))


def test_input_shapes_fix_free_dimensions_and_fold_the_shape_arithmetic():
    content = small_network(free=(0, 1, 2)).finish()
    model = ann.load(content, ["CpuRef"], input_shapes={"image": (2, 5, 7, 3)})
    assert model.outputs[0].shape == (2, 35, 3)
    partly = ann.load(content, ["CpuRef"], input_shapes={"image": (None, 5, 7, 3)})
    assert partly.outputs[0].shape == (None, 35, 3)
    with pytest.raises(ann.InvalidArgumentError, match="do not fit 4 channels"):
        ann.parse(content, input_shapes={"image": (2, 5, 7, 4)})


def test_a_loop_over_a_free_axis_takes_the_stored_or_the_given_size():
    g = Graph()
    x, steps = g.input(g.random((5,))), g.input(g.random((2,)), free=[0], name="steps")
    length = g.op("RESHAPE", [g.op("SHAPE", [steps], g.tensor(i32), "Shape", out_type=2)], None, "Reshape")
    content = g.finish(counted_loop(g, x, length)[1])
    assert np.allclose(ann.load(content, ["CpuRef"])(*g.feeds), np.sin(np.sin(g.feeds[0])))
    once = ann.load(content, ["CpuRef"], input_shapes={"steps": (1,)})
    assert np.allclose(once(g.feeds[0], [0]), np.sin(g.feeds[0]))


def test_reset_state_returns_to_the_initial_value(backend):
    g = Graph()
    initialize_variable(g, f32([10]))
    handle = variable_handle(g)
    total = g.op("ADD", [g.op("READ_VARIABLE", [handle], g.tensor(f32, shape=(1,))), g.input(f32([1]))])
    g.op("ASSIGN_VARIABLE", [handle, total], [])
    model = ann.load(g.finish(total), [backend])
    assert [model([1]).item() for _ in range(2)] == [11, 12]
    model.reset_state()
    assert model([5]).item() == 15


@pytest.mark.parametrize("value", [np.zeros((1, 8, 7, 3), f32), np.zeros((1, 8, 8, 3), u8), np.zeros(3, f32)])
def test_an_input_of_wrong_shape_or_dtype_is_named(value):
    with pytest.raises(ann.InvalidArgumentError, match="'image' must have"):
        ann.load(small_network().finish(), ["CpuRef"])(value)


def test_one_error_lists_all_unknown_operators():
    g = Graph()
    x = g.op("HASHTABLE", [g.op("ABS", [g.input(f32([1]))])])
    g.op("WHERE", [g.op("HASHTABLE", [g.op("Sharpen", [x], custom=b"")])])
    g.op("ABS", [x], custom=b"")
    g.model.operatorCodes[-2].builtinCode = 999
    listed = r"HASHTABLE \(operator 1 and 1 more\), Sharpen \(operator 2\), builtin operator 999 .*, ABS "
    with pytest.raises(ann.UnsupportedError, match=listed):
        ann.parse(g.finish())


@pytest.mark.parametrize(("code", "words"), [("edgetpu-custom-op", "Edge TPU"), ("FlexErf", "SELECT_TF_OPS")])
def test_edge_tpu_and_flex_models_are_named(code, words):
    g = Graph()
    g.op(code, [g.input(f32([1]))], custom=b"")
    with pytest.raises(ann.UnsupportedError, match=words):
        ann.parse(g.finish())


def test_a_file_cut_anywhere_is_a_parse_error():
    content = small_network().finish().rstrip(b"\0")
    for length in range(0, len(content), 7):
        with pytest.raises(ann.ParseError):
            ann.parse(content[:length])


def convolution():
    """Tensors 0 to 3 are the input, weights, bias and output."""
    g = Graph()
    g.op("CONV_2D", *operands(g, "int8", (1, 4, 4, 2), (3, 2, 2, 2)), "Conv2D", **STRIDE_1)
    g.finish()
    return g


BLOCKWISE = {"detailsType": 2, "details": table("BlockwiseQuantization", block_size=2)}
# The table to change, its new fields, the error and words from its message.
DAMAGE = [
    ("model", {"version": 4}, ann.ParseError, "version 4"),
    ("model", {"subgraphs": []}, ann.ParseError, "no subgraph"),
    ("subgraph", {"outputs": [-1]}, ann.ParseError, "tensor -1"),
    ("subgraph", {"inputs": []}, ann.ParseError, "read before anything writes it"),
    ("operator", {"inputs": [0, 4, 2]}, ann.ParseError, "tensor 4"),
    ("operator", {"inputs": [0, -1, 2]}, ann.ParseError, "input 1 is missing"),
    ("operator", {"inputs": [3, 1, 2]}, ann.ParseError, "read before anything writes it"),
    ("operator", {"outputs": [0]}, ann.ParseError, "written twice"),
    ("operator", {"outputs": []}, ann.ParseError, "output 0 is missing"),
    ("operator", {"opcodeIndex": 1}, ann.ParseError, "operator code 1"),
    ("operator", {"builtinOptions": None}, ann.ParseError, r"operator 0 \(CONV_2D\): strides"),
    ("options", {"strideW": 0}, ann.ParseError, "strides"),
    ("options", {"dilationHFactor": -1}, ann.ParseError, "dilations"),
    ("options", {"padding": 7}, ann.ParseError, "padding 7"),
    ("options", {"fusedActivationFunction": 5}, ann.UnsupportedError, "SIGN_BIT"),
    ("input", {"shape": [1, 4, -4, 2]}, ann.ParseError, "negative"),
    ("input", {"shape": [1, 4, 4, 5]}, ann.ParseError, "5 channels"),
    ("input", {"shape": [1] * 40}, ann.UnsupportedError, "rank 40"),
    ("input", {"shape": [2**31 - 1] * 4}, ann.ParseError, "too large"),
    ("input", {"type": 5}, ann.UnsupportedError, "STRING"),
    ("weights", {"shape": [3, 2000, 2000, 2]}, ann.ParseError, "needs 24000000 bytes, found 24"),
    ("weights", {"buffer": 9}, ann.ParseError, "buffer 9"),
    ("weights", {"externalBuffer": 1}, ann.UnsupportedError, "external buffer"),
    ("scales", BLOCKWISE, ann.UnsupportedError, "blockwise"),
    ("scales", {"scale": [1, np.nan, 1]}, ann.ParseError, "finite"),
    ("scales", {"scale": [1, -1, 1]}, ann.ParseError, "positive"),
    ("scales", {"quantizedDimension": 1}, ann.ParseError, "3 scales do not fit axis 1"),
    ("scales", {"zeroPoint": [0, 300, 0]}, ann.ParseError, "outside the range"),
]


@pytest.mark.parametrize(("part", "fields", "error", "words"), DAMAGE)
def test_a_bad_field_is_named(part, fields, error, words):
    g = convolution()
    operator, (x, weights, *_) = g.subgraph.operators[0], g.subgraph.tensors
    parts = {
        "model": g.model, "subgraph": g.subgraph, "operator": operator, "options": operator.builtinOptions,
        "input": x, "weights": weights, "scales": weights.quantization,
    }  # fmt: skip
    vars(parts[part]).update(fields)
    with pytest.raises(error, match=words):
        ann.parse(pack(g.model))


def test_sparse_indices_outside_the_tensor_are_refused():
    g = Graph()
    weights = sparse_constant(g, np.eye(4, dtype=f32), 1)
    g.op("DENSIFY", [weights])
    g.subgraph.tensors[weights].sparsity.dimMetadata[1].arrayIndices.values[2] = 4
    with pytest.raises(ann.ParseError, match="sparsity"):
        ann.parse(g.finish())


def test_options_at_an_offset_beyond_32_bits_are_refused():
    g = Graph()
    g.op("SOFTMAX", [g.input(f32([[1, 2]]))], None, "Softmax", beta=1.0)
    content = bytearray(g.finish())
    operator = schema.Model.GetRootAs(content).Subgraphs(0).Operators(0)._tab
    at = operator.Pos + operator.Offset(12)  # the field builtin_options
    content[at : at + 4] = b"\xfc\xff\xff\xff"
    with pytest.raises(ann.ParseError, match="damaged"):
        ann.parse(bytes(content))


def test_a_subgraph_that_calls_itself_is_refused():
    g = Graph()
    g.op("STABLEHLO_COMPOSITE", [g.input(f32([1]))], None, "StableHLOComposite", name="self")
    with pytest.raises(ann.UnsupportedError, match="too deeply"):
        ann.parse(g.finish())


def test_an_output_may_be_listed_twice(backend):
    g = Graph()
    y = g.op("NEG", [g.input(np.float32([1, -2]))])
    assert [result.tolist() for result in ann.load(g.finish(y, y), [backend])(*g.feeds)] == [[-1, 2]] * 2


def test_input_shapes_resize_a_fixed_input(backend):
    g = Graph()
    g.op("NEG", [g.input(g.random((1, 2)), name="x")])
    for x in (g.random((3, 2)), g.random((4,))):
        np.testing.assert_array_equal(ann.load(g.finish(), [backend], input_shapes={"x": x.shape})(x), -x)


@pytest.mark.parametrize(("begin", "mask", "expected"), [(-2, 0, [3, 4]), (1, 1, [1, 2])])
def test_an_offset_counts_from_the_real_start(backend, begin, mask, expected):
    g = Graph()
    inputs = [g.input(np.float32([1, 2, 3, 4])), [begin], [2], [1]]
    g.op("STRIDED_SLICE", inputs, None, "StridedSlice", offset=True, begin_mask=mask)
    assert ann.load(g.finish(), [backend])(*g.feeds).tolist() == expected


def test_mediapipe_numbers_a_window_row_by_row(backend):
    g, options = Graph(), np.int32([1, 2, 2, 2, 2, 0]).tobytes()
    x = g.input(np.float32([[1, 5, -3], [5, 0, -2]]).reshape(1, 2, 3, 1))
    g.op("MaxPoolingWithArgmax2D", [x], [g.like(x), g.like(x)], custom=options)
    largest, places = ann.load(g.finish(), [backend])(*g.feeds)
    assert (largest.ravel().tolist(), places.astype(int).ravel().tolist()) == ([5, -2], [1, 2])


def test_scatter_by_single_indices_drops_what_lies_outside():
    """The values are worked out here, since LiteRT crashes on index vectors that are implied."""
    g = Graph()
    scatter(g, ([3, -1, 1, 4], (3, 4, 2), [0, 2], [1], [1], 1))
    x, _, updates = g.feeds
    expected = x.copy()
    expected[:, [3, 1]] = updates[:, [0, 2]]
    np.testing.assert_array_equal(ann.load(g.finish(), ["CpuRef"])(*g.feeds), expected)
