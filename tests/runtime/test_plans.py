"""How often a model plans, and what it keeps in memory meanwhile."""

import gc
import pickle
import threading
import weakref
from unittest import mock

import numpy as np
import pytest
from cases.language import block_product
from conformance import F32, random, s8, stored, u8
from free_graphs import FreeGraph, attend, inverted_residual

import armnn_py as ann
from armnn_py import DataLayout, LayerType, TensorInfo
from armnn_py.backend import memory
from armnn_py.backend.weights import Weight
from armnn_py.compiler import planner
from armnn_py.graph import graph_of

RNG = np.random.default_rng(0)


@pytest.fixture
def planning():
    with mock.patch.object(planner, "make_plan", wraps=planner.make_plan) as counted:
        yield counted


@pytest.fixture
def arenas(monkeypatch):
    """Gives the bytes of the host arenas that are alive."""
    made, allocate = [], memory.HostMemory.allocate

    def noted(self, size):
        made.append(weakref.ref((arena := allocate(self, size)).block))
        return arena

    monkeypatch.setattr(memory.HostMemory, "allocate", noted)
    return lambda: sum(block().nbytes for block in made if block() is not None)


def product(weights, x_element=F32):
    network = ann.Network()
    x = network.add_input("x", TensorInfo(("rows", weights.info.shape[0]), x_element))
    network.add_output(
        "y", network.add(LayerType.FullyConnected, [x, network.add_constant(weights.stored, weights.info)])
    )
    return network


def weights_of(model):
    (compiled,) = (layer for layer in model._loaded.graph.layers if layer.layer_type is LayerType.PreCompiled)
    values = [y.value for layer in graph_of(compiled.descriptor.network).layers for y in layer.outputs]
    return [value for value in values if isinstance(value, Weight)]


@pytest.mark.parametrize(("step", "shape"), [(attend, (3, "a", 16)), (inverted_residual, (1, "a", "b", 8))])
@pytest.mark.parametrize("seed", [0, 1])  # float32 and int8
@pytest.mark.parametrize("backend_id", ["CpuAcc", "GpuAcc"])
def test_one_plan_serves_sizes_on_both_sides_of_every_tile(gpu, planning, backend_id, seed, step, shape):
    graph = FreeGraph(seed, layers=0, shape=shape)
    graph.network.add_output("z", step(graph, graph.x))
    model = ann.load(graph.network, [backend_id])
    for a, b in [(40, 37), *RNG.integers(12, 70, (30, 2))]:
        x = random(RNG, [{"a": a, "b": b}.get(size, size) for size in shape], graph.x.info.element)
        model.run(graph.inputs | {"x": x.stored})
    assert planning.call_count == 1


def test_a_constant_cut_to_a_free_size_leaves_nothing_behind(planning):
    network, table = ann.Network(), RNG.integers(-4, 4, (256, 64)).astype(np.float32)
    x = network.add_input("x", TensorInfo((2, "length")))
    cut = network.add(
        LayerType.Slice, network.add_constant(table), ann.SliceDescriptor((0, 0), (x.shape[1], 64))
    )
    network.add_output("y", network.add(LayerType.BatchMatMul, [x, cut]))
    model = ann.load(network, ["CpuAcc"])
    for length in (64, *range(16, 257)):
        x = RNG.integers(-4, 4, (2, length)).astype(np.float32)
        np.testing.assert_array_equal(model(x), x @ table[:length])
    assert planning.call_count == 1
    assert not model._loaded._contexts._weights._entries.alive
    with pytest.raises(ann.InvalidArgumentError, match="leaves the shape"):
        model(np.zeros((2, 257), np.float32))


def test_plans_are_kept_within_the_limit_and_take_their_packings_along(monkeypatch, planning):
    monkeypatch.setattr(ann.limits, "idle_bytes", 0)
    model = ann.load(product(random(RNG, (32, 48), F32)), ["CpuAcc"])
    for rows in (1, 20, 1, 20):
        model(np.zeros((rows, 32), np.float32))
    gc.collect()
    assert planning.call_count == 4
    assert len(model._loaded._contexts._weights._entries.alive) == 1


@pytest.mark.parametrize(
    ("x_element", "w_element"), [(F32, F32), (s8(0.1, 3), s8(0.01)), (u8(0.1, 120), u8(0.01, 9))]
)
@pytest.mark.parametrize("order", [(1, 9), (9, 1)])
def test_large_weights_exist_once_and_still_pickle(x_element, w_element, order):
    weights = random(RNG, (701, 403), w_element)
    network = product(weights, x_element)
    model, reference = (ann.load(network, [backend_id]) for backend_id in ("CpuAcc", "CpuRef"))
    for rows in order:
        x = random(RNG, (rows, 701), x_element).stored
        np.testing.assert_allclose(model(x), reference(x), atol=1e-3)
    (weight,) = weights_of(model)
    assert not isinstance(weight._source, np.ndarray)
    assert len(model._loaded._contexts._weights._entries.alive) == 1
    np.testing.assert_array_equal(np.asarray(weight), weights.stored)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


@pytest.mark.parametrize("groups", [(1, 2), (4, 2)])
@pytest.mark.parametrize("element", [F32, u8(0.05, 131)])
def test_convolutions_share_a_weight_whatever_their_groups(backend, groups, element):
    """Each filter sums its group's 8 channels, at every second pixel."""
    network, weights, inputs = ann.Network(), random(RNG, (4096, 1, 1, 8), element), []
    w = network.add_constant(weights.stored, weights.info)
    for count in groups:
        inputs.append(random(RNG, (1, 4, 4, 8 * count), element))
        d = ann.Convolution2dDescriptor(stride_x=2, stride_y=2, groups=count, data_layout=DataLayout.NHWC)
        x = network.add_input(f"x{count}", inputs[-1].info)
        out = element if element is F32 else u8(2, 128)
        network.add_output(f"y{count}", network.add(LayerType.Convolution2d, [x, w], d, output=out))
    model = ann.load(network, [backend])
    for count, x, y in zip(groups, inputs, model(*(x.stored for x in inputs)), strict=True):
        parts = x.real[:, ::2, ::2].reshape(1, 2, 2, count, 8), weights.real.reshape(count, -1, 8)
        sums = np.einsum("nyxgc,gfc->nyxgf", *parts).reshape(y.shape)
        expected = sums if element is F32 else np.clip(sums / 2 + 128, 0, 255)
        np.testing.assert_allclose(y, expected, atol=1e-4 if element is F32 else 0.51)


def test_one_arena_serves_all_sizes_and_an_oversized_one_is_given_back(monkeypatch, arenas):
    monkeypatch.setattr(ann.limits, "idle_bytes", 1 << 20)
    model = ann.load(product(random(RNG, (64, 64), F32)), ["CpuAcc"])
    for rows in range(4000, 4100):
        model(np.zeros((rows, 64), np.float32))
    assert 4100 * 512 <= arenas() <= 1.6 * 4100 * 512
    model(np.zeros((3, 64), np.float32))
    assert arenas() < 1 << 16


def test_idle_contexts_are_given_back(monkeypatch, arenas):
    monkeypatch.setattr(ann.limits, "idle_bytes", 1 << 20)
    together = threading.Barrier(4)

    class Waiting(ann.Backend):
        id = "Waiting"
        kernels = {LayerType.Floor: ann.Kernel(lambda request: lambda: together.wait(60))}  # noqa: RUF012

    monkeypatch.setitem(ann.backend.registry._registered, Waiting.id, lambda: Waiting)
    network = ann.Network()
    network.add_output("y", network.add(LayerType.Floor, network.add_input("x", TensorInfo((1 << 18,)))))
    model = ann.load(network, [Waiting.id])
    threads = [threading.Thread(target=model, args=[np.zeros(1 << 18, np.float32)]) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert arenas() == 2 << 20


def test_a_backend_that_knows_only_fixed_shapes_runs_between_compiled_layers(monkeypatch, planning):
    built = []

    def build(request):
        (x,), (y,) = request.inputs, request.outputs
        built.append(request.info.inputs[0].shape)
        assert request.descriptor.target_shape == (2 * built[-1][0],)
        return lambda: np.copyto(y.array, x.array.ravel())

    class Flattening(ann.Backend):
        id = "Flattening"
        kernels = {LayerType.Reshape: ann.Kernel(build)}  # noqa: RUF012

    monkeypatch.setitem(ann.backend.registry._registered, Flattening.id, lambda: Flattening)
    network = ann.Network()
    x = network.add_input("x", TensorInfo(("n", 2)))
    flat = network.add(
        LayerType.Reshape, network.add(LayerType.Addition, [x, x]), ann.ReshapeDescriptor((2 * x.shape[0],))
    )
    network.add_output("y", network.add(LayerType.Multiplication, [flat, flat]))
    model = ann.load(network, [Flattening.id, "CpuAcc"])
    for n in (9, 4, 9, 7, 4):
        x = RNG.integers(0, 9, (n, 2)).astype(np.float32)
        np.testing.assert_array_equal(model(x), (2 * x.ravel()) ** 2)
    assert (planning.call_count, built) == (1, [(9, 2), (4, 2), (7, 2)])


def packed_bytes(model):
    (executable,) = (x.executable for x in model._loaded._contexts.idle[0].frame.layout.plan.operations)
    return sum(getattr(segment, "nbytes", 0) for segment in executable.tables.segments)


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float32"])
def test_floats_that_fit_16_bits_are_packed_in_them(kind):
    values = RNG.standard_normal((300, 256), np.float32)
    narrow = {
        "float16": values.astype(np.float16),
        "bfloat16": (values.view(np.uint32) >> 16 << 16).view(np.float32),
    }
    weights = stored(narrow.get(kind, values))
    model = ann.load(product(weights), ["CpuAcc"])
    for rows in (1, 7):
        x = RNG.standard_normal((rows, 300), np.float32)
        np.testing.assert_allclose(model(x), x @ weights.real, atol=1e-4)
    assert packed_bytes(model) // values.size == (4 if kind == "float32" else 2)
    np.testing.assert_array_equal(np.asarray(*weights_of(model)), weights.stored)


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_dequantized_weights_stay_bytes(by_rows, signed):
    element = s8(RNG.uniform(0.01, 0.02, 64), 0, int(not by_rows)) if signed else u8(0.01, 100)
    weights, bias = random(RNG, (64, 1030) if by_rows else (1030, 64), element), RNG.standard_normal(64)
    network = ann.Network()
    real = network.add(LayerType.Dequantize, network.add_constant(weights.stored, weights.info))
    inputs = [network.add_input("x", TensorInfo(("rows", 1030))), real, network.add_constant(bias)]
    d = ann.FullyConnectedDescriptor(transpose_weight_matrix=by_rows)
    network.add_output("y", network.add(LayerType.FullyConnected, inputs, d))
    model = ann.load(network, ["CpuAcc"])
    for rows in (1, 3, 50):
        x = RNG.standard_normal((rows, 1030), np.float32)
        np.testing.assert_allclose(
            model(x), x @ (weights.real.T if by_rows else weights.real) + bias, atol=3e-4
        )
    assert packed_bytes(model) // weights.stored.size == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


@pytest.mark.parametrize(("bits", "zeros"), [(2, True), (4, False), (8, True)])
def test_block_quantized_weights_come_back_from_their_panels(bits, zeros):
    case, network = block_product(RNG, (2, 1024), 301, zeros, bits=bits), ann.Network()
    x, *constants = case.inputs
    inputs = [network.add_input("x", x.info), *(network.add_constant(c.stored, c.info) for c in constants)]
    network.add_output("y", network.add(case.layer_type, inputs, case.descriptor))
    for weight, constant in zip(weights_of(ann.load(network, ["CpuAcc"])), constants, strict=True):
        assert not isinstance(weight._source, np.ndarray)
        np.testing.assert_array_equal(np.asarray(weight), constant.stored)
