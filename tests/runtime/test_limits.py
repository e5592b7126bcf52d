"""Each limit refuses, names itself and can be moved. A small file that declares much allocates little."""

import sys
import tracemalloc

import numpy as np
import pytest
import tflite_files
from graphs import Graph, layers_after
from onnx import helper
from onnx_files import floats, model_of, node
from processes import printed_by
from small_models import chain

import armnn_py as ann
from armnn_py import LayerType
from armnn_py.graph import graph_of
from armnn_py.saving import to_bytes

X = floats(4)


def onnx_file(nodes, constants=(), **options):
    return model_of(nodes, {"x": X}, constants, **options).SerializeToString()


def fan():
    """Three tensors of 1,024 bytes that are alive together."""
    g = Graph()
    x = g.input(256)
    return g.finish(g.unary("Neg", x), g.unary("Abs", x))


def nested_functions(depth, calls=1):
    """Each function calls the next one `calls` times."""
    opsets, functions = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)], []
    for level in range(depth):
        callee = f"local.F{level + 1}" if level + 1 < depth else "Neg"
        body = [node(callee, f"t{k}", f"t{k + 1}") for k in range(calls)]
        functions.append(helper.make_function("local", f"F{level}", ["t0"], [f"t{calls}"], body, opsets))
    return onnx_file([node("local.F0", "x")], functions=functions)


def nested_subgraphs(depth):
    graphs = [tflite_files.Graph()]
    graphs += [tflite_files.Graph(graphs[0].model) for _ in range(depth)]
    for g in graphs[:-1]:
        g.op("STABLEHLO_COMPOSITE", [g.input(X)], None, "StableHLOComposite", name="call",
             decomposition_subgraph_index=g.index + 1)  # fmt: skip
    graphs[-1].op("NEG", [graphs[-1].input(X)])
    return [g.finish() for g in graphs][-1]


def nested_networks(depth):
    network = chain(1)
    for _ in range(depth):
        g = Graph()
        network = g.finish(g.layer("PreCompiled", g.input(4), network))
    return to_bytes(graph_of(network))


def shape_from_a_sum(count):
    """Reshape's target is the sum of `count` zeros, minus one."""
    nodes = [
        node("Expand", "zero count", "zeros"),
        node("ReduceSum", "zeros", "sum"),
        node("Sub", "sum one", "target"),
        node("Reshape", "x target"),
    ]
    return onnx_file(nodes, {"zero": 0, "count": [count], "one": 1})


@pytest.mark.parametrize(
    ("name", "source", "too_low", "enough"),
    [
        ("tensor_bytes", fan(), 1023, 1024),
        ("arena_bytes", fan(), 3071, 3072),
        ("rank", onnx_file([node("Reshape", "x shape")], {"shape": [1] * 8 + [4]}), 8, 9),
        ("layers", chain(10), 11, 12),
        ("nesting", nested_functions(5), 4, 5),
        ("nesting", nested_subgraphs(5), 4, 5),
        ("inlined_operators", nested_functions(5, calls=2), 60, 100),
        ("inlined_operators", nested_subgraphs(5), 4, 10),
        ("folded_bytes", shape_from_a_sum(10_000), 70_000, 90_000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_refuses_until_it_is_raised(monkeypatch, name, source, too_low, enough):
    monkeypatch.setattr(ann.limits, name, too_low)
    with pytest.raises(ann.UnsupportedError, match=rf"the limit is {too_low} \(armnn_py.limits.{name}\)"):
        ann.load(source, ["CpuRef"])
    monkeypatch.setattr(ann.limits, name, enough)
    assert ann.load(source, ["CpuRef"]).outputs


def test_the_highest_rank_works(monkeypatch, backend):
    monkeypatch.setattr(ann.limits, "rank", 16)
    g, shape, order = Graph(), (2, 1) * 8, tuple(range(16))[::-1]
    x, values = g.input(*shape), floats(*shape)
    g.finish(g.binary("Add", g.layer("Transpose", x, order), x))
    np.testing.assert_array_equal(ann.load(g, [backend])(values), values.T + values)


def test_networks_inside_saved_layers_count_as_nesting():
    assert ann.parse(nested_networks(32)).outputs
    with pytest.raises(ann.UnsupportedError, match=r"limits\.nesting"):
        ann.parse(nested_networks(33))


@pytest.mark.parametrize("build", [nested_functions, nested_subgraphs])
def test_the_deepest_nesting_works(monkeypatch, build):
    monkeypatch.setattr(ann.limits, "nesting", 64)
    np.testing.assert_array_equal(ann.load(build(64), ["CpuRef"])(X), -X)


@pytest.mark.parametrize(("name", "value"), [("rank", 17), ("layers", -1), ("layers", 1e6), ("ranks", 4)])
def test_a_wrong_limit_is_refused(name, value):
    with pytest.raises(ann.InvalidArgumentError, match=name):
        setattr(ann.limits, name, value)


def huge_tflite(**fields):
    g = tflite_files.Graph()
    g.op("ADD", [g.input(X), g.tensor(np.float32, shape=[2**20, 2**20, 4], **fields)], None, "Add")
    return g.finish()


@pytest.mark.parametrize(
    "content",
    [
        huge_tflite(),
        huge_tflite(is_variable=True),
        onnx_file([node("ConstantOfShape", "shape")], {"shape": [2**20, 2**20]}),
        onnx_file([node("ConstantOfShape", "shape")], {"shape": [0, 2**40, 2**40]}),
        onnx_file([node("Tile", "x times")], {"times": [2**62]}),
        onnx_file([node("Range", "zero end one")], {"zero": 0, "end": 2**40, "one": 1}),
        shape_from_a_sum(2**28),
    ],
    ids=["constant", "variable", "fill", "empty", "tile", "range", "folded"],
)
def test_a_small_file_that_declares_a_huge_tensor_allocates_nothing(backend, content):
    ann.load(nested_functions(1), ["CpuRef"]), ann.load(nested_subgraphs(1), ["CpuRef"])  # the imports
    tracemalloc.start()
    try:
        with pytest.raises(ann.ArmnnError, match=r"armnn_py\.limits|before anything writes it"):
            ann.load(content, [backend])
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_an_input_that_makes_a_tensor_too_large_is_refused_and_the_model_goes_on(backend):
    g = Graph()
    model = ann.load(g.finish(g.binary("Add", g.input("n", 1), g.input(1, "n"))), [backend])
    with pytest.raises(ann.UnsupportedError, match="tensor_bytes"):
        model(floats(100_000, 1), floats(1, 100_000))
    np.testing.assert_array_equal(model(X[:, None], X[None]), X[:, None] + X)


def test_what_the_optimizer_may_not_fold_is_computed_in_the_run(monkeypatch):
    g = Graph()
    y = g.add_constant(np.float32([3]))
    for _ in range(8):
        y = g.layer("Tile", y, (4,))
    g.finish(y)
    assert layers_after(g) == []
    monkeypatch.setattr(ann.limits, "folded_bytes", 4**7)
    assert [layer.layer_type for layer in layers_after(g)] == [LayerType.Tile] * 3
    np.testing.assert_array_equal(ann.load(g, ["CpuRef"])(), np.full(4**8, 3))


def test_stored_weights_raise_the_folding_allowance(monkeypatch):
    monkeypatch.setattr(ann.limits, "folded_bytes", 0)
    g = Graph()
    assert layers_after(g.finish(g.add(LayerType.Dequantize, g.add_constant(np.ones(1000, np.int8))))) == []


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_running_out_of_memory_is_our_error():
    code = """
        import resource, numpy as np, armnn_py as ann
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        for elements in (1 << 30, 1 << 29):  # the arena does not fit; the arena does, but not the result
            network = ann.Network()
            x = network.add_input("x", ann.TensorInfo((1,)))
            network.add_output("y", network.add(ann.LayerType.Tile, x, ann.TileDescriptor((elements,))))
            try:
                ann.load(network, ["CpuRef"])([1.0])
            except ann.InvalidArgumentError as error:
                print("memory" in str(error))
    """
    assert printed_by(code, OPENBLAS_NUM_THREADS=1).split() == ["True", "True"]


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])  # bench/robustness.py has GpuAcc too
def test_a_chain_of_10_000_layers_needs_no_recursion(backend):
    x = np.float32([0, 1, 2, -3])
    np.testing.assert_array_equal(ann.load(to_bytes(graph_of(chain(10_000))), [backend])(x), 10_001 * x)


@pytest.mark.parametrize("limit", ["tensor_bytes", "arena_bytes"])
@pytest.mark.parametrize("rows", ["rows", 40])
def test_a_lowered_limit_holds_for_plans_that_exist(backend, monkeypatch, limit, rows):
    """The largest tensor is neither an input nor an output."""
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo((rows, 1)))
    for shape in ((1, 256), (256, 1)):
        x = network.add(LayerType.FullyConnected, [x, network.add_constant(np.ones(shape, np.float32))])
    network.add_output("y", x)
    model, ones = ann.load(network, [backend]), np.ones((40, 1), np.float32)
    model(ones), model(ones)
    with monkeypatch.context() as changed:
        changed.setattr(ann.limits, limit, 20_000 if limit == "tensor_bytes" else 400)
        for x in (ones, ones, ones[: 40 if rows == 40 else 39]):
            with pytest.raises(ann.UnsupportedError, match=limit):
                model(x)
        if limit == "tensor_bytes" and rows == "rows":
            assert (model(ones[:15]) == 256).all()
    assert (model(ones) == 256).all()
