"""Each pass: what it leaves, that it leaves alone what it must, and that results stay."""

import gc
import json
import math
import weakref

import pytest
from conformance import s8, u8
from graphs import Graph, assert_same_results, layers_after, optimized

import armnn_py as ann
from armnn_py import DataLayout, DataType, LayerType
from armnn_py.graph import graph_of, is_static
from armnn_py.optimizer import optimize_in_place
from armnn_py.optimizer.passes import PASSES

NHWC = {"data_layout": DataLayout.NHWC}
EXAMPLES = {}


def example(name, leaves):
    """Registers a function that builds a graph's results. `name` is the pass that must change it, if any."""

    def register(build):
        EXAMPLES[build.__name__] = name, leaves.split(), build

    return register


def nhwc_conv(g, x, **fields):
    return g.layer("Convolution2d", [x, g.weights(4, 3, 3, x.shape[3])], **NHWC, **fields)


def pad_image(g, x, value=0.0):
    return g.layer("Pad", x, ((0, 0), (1, 0), (2, 1), (0, 0)), value)


@example("fold_constants", "ElementwiseBinary")
def constant_chain(g):
    weights = g.add(LayerType.Dequantize, g.add_constant([[1, 2], [3, 4]], s8(0.5, 1)))
    return g.binary("Add", g.input(2, 2), g.layer("Permute", weights, (1, 0)))


@example("merge_duplicates", "ElementwiseBinary Transpose Concat")
def equal_siblings(g):
    x = g.input(2, 3, 4)
    twins = g.layer("Permute", x, (1, 2, 0)), g.layer("Transpose", x, (2, 0, 1))
    return g.layer("Concat", [g.binary("Add", twin, 2) for twin in twins], 0)


@example(None, "ElementwiseBinary ElementwiseBinary Cast Cast")
def unequal_siblings(g):
    x = g.input(5)
    casts = (g.add(LayerType.Cast, x, output=to) for to in (DataType.Float16, DataType.Signed32))
    return g.binary("Div", x, 0.0), g.binary("Div", x, -0.0), *casts


@example("drop_broadcast", "ElementwiseBinary")
def needless_broadcast(g):
    return g.binary("Sub", g.layer("BroadcastTo", g.input(3), (2, 3)), g.input(2, 1))


@example(None, "BroadcastTo ElementwiseBinary")
def needed_broadcast(g):
    return g.binary("Sub", g.layer("BroadcastTo", g.input(3), (2, 3)), g.input(3))


@example("fuse_clamp", "Activation Reshape")
def maximum_then_minimum(g):
    return g.add(LayerType.Minimum, [g.binary("Maximum", g.input(40), -0.5), g.add_constant([[0.25]])])


@example(None, "ElementwiseBinary ElementwiseBinary ElementwiseBinary ElementwiseBinary")
def crossed_bounds_and_bound_first(g):
    x = g.input(40)
    crossed = g.binary("Maximum", g.binary("Minimum", x, -1), 1)
    return crossed, g.binary("Minimum", g.binary("Maximum", 0, x), 1)


def layer_norm(g, axes=(-1,), square=lambda g, x: g.binary("Power", x, 2)):
    x = g.input(None, 8, 8)
    centred = g.binary("Sub", x, g.layer("Mean", x, axes, True))
    spread = g.binary("Add", g.layer("Mean", square(g, centred), axes, True), 1e-2)
    standard = g.binary("Div", centred, g.unary("Sqrt", spread))
    return g.binary("Add", g.weights(8), g.binary("Mul", standard, g.weights(8)))


@example("fuse_layer_norm", "LayerNormalization")
def layer_norm_of_pytorch(g):
    return layer_norm(g)


@example("fuse_layer_norm", "LayerNormalization")
def layer_norm_over_two_axes(g):
    return layer_norm(g, (2, 1), lambda g, x: g.binary("Mul", x, x))


@example(None, "Mean * * Mean * ElementwiseUnary * * *".replace("*", "ElementwiseBinary"))
def norm_over_a_middle_axis(g):
    return layer_norm(g, (1,))


@example("fuse_layer_norm", "LayerNormalization")
def layer_norm_of_keras(g):
    x = g.input(2, 8)
    mean = g.layer("Mean", x, (1,), True)
    variance = g.layer("Mean", g.binary("SqDiff", x, mean), (1,), True)
    factor = g.binary("Mul", g.unary("Rsqrt", g.binary("Add", variance, 1e-3)), g.weights(8))
    shift = g.binary("Sub", g.weights(8), g.binary("Mul", mean, factor))
    return g.binary("Add", g.binary("Mul", x, factor), shift)


def gelu(g, root):
    x = g.input(40)
    curve = g.binary("Add", g.unary("Erf", g.binary("Div", x, root)), 1)
    return g.binary("Mul", g.binary("Mul", x, curve), 0.5)


@example("fuse_gelu", "Activation")
def gelu_with_erf(g):
    return gelu(g, 1.4142)


@example(None, "* ElementwiseUnary * * *".replace("*", "ElementwiseBinary"))
def almost_gelu(g):
    return gelu(g, 1.41)


@example("fuse_gelu", "Activation")
def gelu_with_tanh(g):
    x = g.input(40)
    inner = g.binary("Add", x, g.binary("Mul", g.binary("Power", x, 3), 0.044715))
    curve = g.activation("TanH", g.binary("Mul", inner, math.sqrt(2 / math.pi)))
    return g.binary("Mul", g.binary("Mul", 0.5, x), g.binary("Add", 1, curve))


def hard_swish(g, most):
    x = g.input(40)
    return g.binary("Div", g.binary("Mul", x, g.activation("BoundedReLu", g.binary("Add", x, 3), most, 0)), 6)


@example("fuse_hard_swish", "Activation")
def hard_swish_spelt_out(g):
    return hard_swish(g, 6)


@example(None, "* Activation * *".replace("*", "ElementwiseBinary"))
def almost_hard_swish(g):
    return hard_swish(g, 3)


@example("fully_connected", "FullyConnected")
def product_with_bias_and_relu(g):
    product = g.layer("BatchMatMul", [g.input(2, None, 5), g.weights(7, 5)], transpose_y=True)
    return g.activation("ReLu", g.binary("Add", g.weights(7), product))


@example("recognize_shuffles", "ChannelShuffle")
def channel_shuffle(g):
    grouped = g.layer("Reshape", g.input(2, 6, 3, 2), (2, 2, 3, 3, 2))
    return g.layer("Reshape", g.layer("Transpose", grouped, (0, 2, 1, 3, 4)), (2, 6, 3, 2))


@example("recognize_shuffles", "DepthToSpace")
def depth_to_space(g):
    return g.layer("BatchToSpaceNd", g.layer("Permute", g.input(1, 2, 3, 4), (3, 1, 2, 0)), (2, 2), **NHWC)


@example(
    "channels_last",
    "Transpose Convolution2d Pooling2d Resize Concat Convolution2d Reduce Activation ElementwiseBinary "
    "Softmax Transpose",
)
def channels_first_network(g):
    x = g.activation("ReLu", g.batch_norm(g.conv(g.input(None, 3, 6, 4))))
    small = g.layer("Pooling2d", x, pool_width=2, pool_height=2, stride_x=2, stride_y=2)
    joined = g.layer("Concat", [x, g.layer("Resize", small, target_height=6, target_width=4)], 1)
    y = g.conv(g.layer("Pad", joined, ((0, 0), (0, 0), (1, 2), (0, 1))))
    gate = g.activation("Sigmoid", g.layer("Mean", y, (2, 3), True))
    return g.layer("Softmax", g.binary("Mul", y, gate), axis=1)


@example(
    "channels_last",
    "Reshape Transpose Convolution2d Reshape Activation Reshape Convolution2d Reshape Transpose",
)
def one_dimensional_convolutions(g):
    x = g.input(2, 3, 9)
    for function in ("TanH", None):
        x = g.layer("Reshape", g.conv(g.layer("Reshape", x, (2, -1, 1, 9))), (2, 4, 9))
        x = g.activation(function, x) if function else x
    return x


@example("channels_last", "Activation")
def inverse_transposes_around_an_activation(g):
    x = g.activation("Sigmoid", g.layer("Transpose", g.input(2, 3, 4), (1, 2, 0)))
    return g.layer("Permute", x, (1, 2, 0))


@example("simplify_moves", "Reshape")
def moves_of_no_data(g):
    x = g.layer("Transpose", g.layer("Reshape", g.input(6, 4), (1, 6, 1, 4)), (2, 1, 3, 0))
    return g.layer("Reshape", x, (2, 12))


@example("fold_pad", "Convolution2d Pooling2d Pooling2d")
def neutral_pads(g):
    x, window = g.input(1, 4, 5, 2), {"pool_width": 3, "pool_height": 3, "stride_x": 1, "stride_y": 1, **NHWC}
    y = g.input(1, 4, 5, 2)
    return (
        nhwc_conv(g, pad_image(g, x), pad_left=1),
        g.layer("Pooling2d", pad_image(g, x, -math.inf), **window),
        g.layer("Pooling2d", pad_image(g, y), pool_type=ann.PoolingAlgorithm.Average, **window),
    )


@example(None, "Pad Convolution2d Pad Pooling2d")
def pads_that_count(g):
    x, window = g.input(1, 4, 5, 2), {"pool_width": 3, "pool_height": 3, "stride_x": 1, "stride_y": 1, **NHWC}
    return nhwc_conv(g, pad_image(g, x, 1.0)), g.layer("Pooling2d", pad_image(g, x), **window)


@example("fold_into_weights", "Convolution2d DepthwiseConvolution2d")
def batch_norm_and_arithmetic(g):
    x = g.binary("Div", g.batch_norm(nhwc_conv(g, g.input(1, 5, 5, 2)), **NHWC), g.weights(4, low=0.5))
    x = g.layer(
        "DepthwiseConvolution2d", [g.binary("Sub", x, 2), g.weights(1, 2, 2, 8), g.weights(8)], **NHWC
    )
    return g.binary("Mul", g.weights(1, 1, 8), g.batch_norm(x, **NHWC))


@example(None, "Convolution2d ElementwiseBinary " * 4)
def arithmetic_that_does_not_fold(g):
    x = g.input(1, 6, 6, 2)
    return (
        g.binary("Mul", nhwc_conv(g, x), g.weights(4, 1)),
        g.binary("Sub", 1, nhwc_conv(g, x)),
        g.binary("Div", nhwc_conv(g, x), 0),
        g.binary("Add", nhwc_conv(g, x, clamp=(0.0, 1.0)), 1),
    )


@example("fold_attention_scale", "FullyConnected Reshape Transpose BatchMatMul Softmax")
def attention_scores(g):
    queries = g.layer("FullyConnected", [g.input(5, 8), g.weights(8, 8), g.weights(8)])
    heads = g.layer("Transpose", g.layer("Reshape", queries, (5, 2, 4)), (1, 0, 2))
    return g.layer("Softmax", g.binary("Div", g.layer("BatchMatMul", [heads, g.input(2, 4, 5)]), 3))


@example("fold_attention_scale", "BatchMatMul Softmax")
def attention_without_weights(g):
    return g.layer("Softmax", g.binary("Mul", g.layer("BatchMatMul", [g.input(5, 4), g.input(4, 5)]), 0.3))


def half_turned(g, x, first=0):
    half = x.shape[-1] // 2
    low, high = (g.layer("Slice", x, (0, 0, start), (-1, -1, half)) for start in (first, half - first))
    return g.layer("Concat", [g.unary("Neg", high), low], -1)


@example("fuse_rotary", "Reshape StridedSlice ElementwiseBinary Reshape")
def rotary_half_turn(g):
    return half_turned(g, g.input(2, 3, 8))


@example(None, "Slice Slice ElementwiseUnary Concat")
def halves_that_stay_in_place(g):
    return half_turned(g, g.input(2, 3, 8), first=4)


@example("keep_groups_apart", "Transpose Reshape InstanceNormalization Reshape ElementwiseBinary")
def group_normalization(g):
    image = g.input(2, 5, 3, 12)
    groups = g.layer("Reshape", g.layer("Transpose", image, (0, 3, 1, 2)), (2, 4, 45))
    scaled = g.binary("Mul", g.layer("InstanceNormalization", groups), g.weights(4, 1))
    return g.layer("Reshape", g.binary("Add", scaled, [[0]] * 4), (2, 12, 5, 3))


@example("plain_factors", "Reshape BatchMatMul Reshape ElementwiseBinary")
def scaled_and_repeated_keys(g):
    keys = g.layer("Reshape", g.layer("BroadcastTo", g.input(2, 2, 1, 5, 4), (2, 2, 3, 5, 4)), (12, 5, 4))
    keys = g.layer("Reshape", g.layer("Transpose", keys, (0, 2, 1)), (2, 6, 4, 5))
    return g.layer("BatchMatMul", [g.binary("Mul", g.input(2, 6, 3, 4), 0.5), g.binary("Div", keys, 3)])


@example(None, "BroadcastTo Reshape BatchMatMul")
def keys_repeated_as_a_whole(g):
    keys = g.layer("Reshape", g.layer("BroadcastTo", g.input(1, 1, 2, 4, 5), (1, 3, 2, 4, 5)), (1, 6, 4, 5))
    return g.layer("BatchMatMul", [g.input(1, 6, 3, 4), keys])


@example("fuse_attention", "Attention")
def attention_with_a_past(g):
    keys, values = (g.layer("Concat", [g.input(1, 2, 5, 4), g.input(1, 2, 3, 4)], 2) for _ in range(2))
    scores = g.layer("BatchMatMul", [g.input(1, 2, 3, 4), g.layer("Transpose", keys, (0, 1, 3, 2))])
    masked = g.binary("Add", g.binary("Div", scores, 2), g.input(3, 8))
    return g.layer("BatchMatMul", [g.layer("Softmax", masked), values])


@example("fuse_attention", "Attention Reshape")
def attention_with_heads_in_the_batch(g):
    joined = (g.layer("Concat", [g.input(2, 3, 5, 4), g.input(2, 3, 2, 4)], 2) for _ in range(2))
    queries, keys, values = (g.layer("Reshape", x, (6, -1, 4)) for x in (g.input(2, 3, 2, 4), *joined))
    scores = g.layer("BatchMatMul", [queries, g.layer("Transpose", keys, (0, 2, 1))])
    masked = g.binary("Add", g.layer("Reshape", scores, (2, 3, 2, 7)), g.input(2, 1, 2, 7))
    return g.layer("BatchMatMul", [g.layer("Softmax", g.layer("Reshape", masked, (6, 2, 7))), values])


@example("merge_projections", "FullyConnected Splitter Reshape Reshape BatchMatMul FullyConnected")
def queries_and_keys(g):
    x = g.input(None, 5)
    queries, keys, other = (
        lambda n=n: g.layer("FullyConnected", [x, g.weights(5, n), g.weights(n)]) for n in (4, 6, 2)
    )
    heads = [g.layer("Reshape", y, (-1, y.shape[1] // 2, 2)) for y in (queries(), keys())]
    return g.layer("BatchMatMul", heads, transpose_y=True), other()


@example("merge_projections", "BlockFullyConnected Splitter Reshape Reshape BatchMatMul")
def queries_and_keys_in_blocks(g):
    x, heads = g.input(None, 16), []
    for n in 4, 6:
        codes = g.add_constant(g.rng.integers(0, 256, (n, 2, 4), "uint8"), u8(1.0, 0))
        y = g.layer("BlockFullyConnected", [x, codes, g.weights(n, 2), g.weights(n, 2)], block_size=8)
        heads.append(g.layer("Reshape", y, (-1, n // 2, 2)))
    return g.layer("BatchMatMul", heads, transpose_y=True)


@example("fuse_activation", "Convolution2d")
def bounded_relu(g):
    return g.activation("BoundedReLu", nhwc_conv(g, g.input(1, 5, 5, 2)), 1.0, -0.5)


@example(None, "Convolution2d Activation BatchNormalization")
def result_with_two_readers(g):
    x = nhwc_conv(g, g.input(1, 5, 5, 2))
    return g.activation("ReLu", x), g.batch_norm(x, **NHWC)


def built(name):
    graph = Graph()
    results = EXAMPLES[name][2](graph)
    return graph.finish(*results) if isinstance(results, tuple) else graph.finish(results)


def types_after(graph, **options):
    return [layer.layer_type.name for layer in layers_after(graph, **options)]


def test_every_pass_has_an_example():
    assert {name for name, _, _ in EXAMPLES.values()} == {*PASSES, None} - {"keep_weights_narrow"}  # CpuAcc's


@pytest.mark.parametrize("name", EXAMPLES)
def test_pass(name):
    graph, (pass_name, leaves, _) = built(name), EXAMPLES[name]
    assert types_after(graph) == leaves
    assert_same_results(graph)
    if pass_name:
        assert types_after(graph, disabled_passes=[pass_name]) != leaves
    for other in PASSES:
        assert_same_results(graph, disabled_passes=[other])


@pytest.mark.parametrize("name", EXAMPLES)
def test_placement_names_the_original_layers(name):
    graph = built(name)
    computing = [layer for layer in graph.layers if layer.inputs and layer.outputs]
    expected = sorted(
        (layer.name, layer.layer_type.name) for layer in computing if not is_static(layer.outputs[0])
    )
    for options in ({}, {"reduce_fp32_to_fp16": True}):
        assert sorted((p.name, p.layer_type.name) for p in optimized(graph, **options).placement) == expected


def test_profile_names_the_original_layers(backend):
    graph = built("product_with_bias_and_relu")
    model = ann.load(graph, [backend])
    with ann.Profiler() as profiler:
        model.run(graph.feed())
    assert {name for event in profiler.events for name in event.layers} == {p.name for p in model.placement}


def test_layers_that_cancel_are_still_placed():
    g = Graph()
    g.finish(g.layer("Reshape", g.layer("Reshape", g.input(2, 3), (6,)), (2, 3)))
    assert layers_after(g) == []
    assert [p.layer_type for p in optimized(g).placement] == [LayerType.Reshape] * 2
    assert_same_results(g)


def test_quantized_layers_change_layout_exactly():
    g = Graph()
    weights = g.add_constant(g.rng.integers(-127, 127, (3, 2, 3, 3)), s8([0.01, 0.02, 0.03], 0, 0))
    x = g.add(LayerType.Convolution2d, [g.input(1, 2, 6, 5, element=s8(0.1, 3)), weights], output=s8(1, -4))
    alpha = g.add_constant([[[10]], [[20]], [[30]]], s8([0.01, 0.02, 0.03], 0, 0))
    rescaled = g.add(LayerType.Transpose, x, ann.TransposeDescriptor((0, 2, 3, 1)), output=s8(2))
    per_axis = g.add(LayerType.Quantize, x, output=s8([1, 2, 3], 0, 1))
    assert_same_results(g.finish(g.add(LayerType.Prelu, [x, alpha]), g.activation("Abs", rescaled), per_axis))


def test_a_backend_with_few_layers_gets_the_network_as_built():
    class Narrow(type(ann.get_backend("CpuRef"))):
        id = "Narrow"

        def __init__(self, options):
            super().__init__(options)
            self.kernels = {LayerType.Convolution2d: self.kernels[LayerType.Convolution2d]}

    g = Graph()
    g.finish(g.conv(g.input(1, 2, 4, 4)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("armnn_py.optimizer.get_backend", lambda _, options: Narrow(options))
        assert [p.backend for p in ann.load(g, ["Narrow"]).placement] == ["Narrow"]


def test_the_network_is_left_as_it_was():
    graph = built("channels_first_network")
    before = [
        (layer, layer.inputs, layer.origins, [id(t.value) for t in layer.outputs]) for layer in graph.layers
    ]
    ann.load(graph, ["CpuRef"], precision="float16")
    assert before == [(x, x.inputs, x.origins, [id(t.value) for t in x.outputs]) for x in graph.layers]


def test_replaced_weights_are_freed_at_once():
    graph = built("channels_first_network")
    weights = [weakref.ref(t.value) for layer in graph.layers for t in layer.outputs if t.value is not None]
    gc.disable()
    try:
        optimize_in_place(graph_of(graph), ["CpuRef"], ann.OptimizerOptions())
        assert [reference() for reference in weights] == [None] * len(weights)
    finally:
        gc.enable()


@pytest.mark.parametrize("link", ["Reshape", "Transpose", "Activation", "Add"])
def test_a_long_chain_needs_no_recursion(link):
    g = Graph()
    x = g.conv(g.input(1, 2, 2, 2), 2)
    for index in range(1500):
        if link in ("Reshape", "Transpose"):
            x = g.layer(link, x, (0, 2, 3, 1) if link == "Transpose" else (-1, 2 + index % 2 * 2))
        else:
            x = g.binary("Add", x, 0.125) if link == "Add" else g.activation("Abs", x)
    assert len(optimized(g.finish(x)).placement) == 1501
    assert_same_results(g, tolerance=1e-4)


def test_debug_shows_every_layer(backend, capsys, tmp_path):
    g = Graph()
    product = g.add(LayerType.FullyConnected, [g.input(1, 2), g.add_constant([[1.0], [-2.0]])], name='a"\n')
    g.finish(g.activation("ReLu", product))
    assert ann.Model(optimized(g, backend, debug=True))([[1, 2]]) == 0
    printed = capsys.readouterr().out
    shown = [(line["layerName"], line["data"]) for line in map(json.loads, printed.splitlines())]
    assert shown == [("x0", [[1, 2]]), ('a"\n', [[-3]]), ("Activation_3", [[0]])]
    ann.Model(optimized(g, backend, debug_to_file=tmp_path / "lines"))([[1, 2]])
    assert ((tmp_path / "lines").read_text(), capsys.readouterr().out) == (printed, "")


@pytest.mark.parametrize(
    "options", [{"disabled_passes": ["fold"]}, {"disabled_passes": "all"}, {"debug_to_file": True}]
)
def test_bad_options(options):
    with pytest.raises(ann.InvalidArgumentError, match=r"pass|path"):
        ann.OptimizerOptions(**options)


def test_loading_leaves_the_collector_as_it_was():
    before = gc.get_threshold()
    ann.load(built("bounded_relu"), ["CpuRef"])
    with pytest.raises(ann.InvalidArgumentError, match="no outputs"):
        ann.load(Graph())
    assert gc.get_threshold() == before


def test_bad_precision():
    with pytest.raises(ann.InvalidArgumentError, match="precision"):
        ann.load(built("bounded_relu"), precision="half")
