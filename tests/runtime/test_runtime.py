"""Backend assignment, the memory plan, the Runtime, and the layers that only connect or observe."""

import itertools
import json

import numpy as np
import pytest
from conftest import require_backend

import armnn_py as ann
from armnn_py import InvalidArgumentError, LayerType, TensorInfo, UnaryOperation, UnsupportedError
from armnn_py.compiler.memory_plan import Lifetime, plan_memory
from armnn_py.compiler.planner import activation_bytes

X = np.array([1, -2, 3, -4], np.float32)
NEGATE = ann.ElementwiseUnaryDescriptor(UnaryOperation.Neg)


def chain(*layers, size=4):
    """Each entry is a name, a layer type and a descriptor."""
    network = ann.Network()
    tensor = network.add_input("x", TensorInfo((size,)))
    for name, layer_type, descriptor in layers:
        tensor = network.add(layer_type, tensor, descriptor, name=name)
    network.add_output("y", tensor)
    return network


def negation(name):
    return name, LayerType.ElementwiseUnary, NEGATE


@pytest.fixture
def only_sums(monkeypatch):
    """A backend that has CumSum alone, and only forwards."""

    def build(request):
        return lambda: request.outputs[0].write(request.inputs[0].read().cumsum())

    class OnlySums(ann.Backend):
        id = "OnlySums"
        kernels = {LayerType.CumSum: ann.Kernel(build, lambda d, info: ["only forwards"] * d.reverse)}  # noqa: RUF012

    monkeypatch.setitem(ann.backend.registry._registered, OnlySums.id, lambda: OnlySums)
    return OnlySums.id


def test_each_layer_goes_to_the_first_backend_that_takes_it(backend, only_sums):
    forwards, backwards = ann.CumSumDescriptor(), ann.CumSumDescriptor(reverse=True)
    network = chain(negation("a"), ("b", LayerType.CumSum, forwards), ("c", LayerType.CumSum, backwards))
    model = ann.load(network, [only_sums, backend])
    assert [tuple(entry) for entry in model.placement] == [
        ("a", LayerType.ElementwiseUnary, backend, {only_sums: ("OnlySums has no ElementwiseUnary kernel",)}),
        ("b", LayerType.CumSum, only_sums, {}),
        ("c", LayerType.CumSum, backend, {only_sums: ("only forwards",)}),
    ]
    assert model(X).tolist() == [0, 1, 0, 2]


def test_layers_that_no_backend_takes_are_all_listed(only_sums):
    with pytest.raises(UnsupportedError, match=r"(?s)'a': OnlySums.*'b': OnlySums"):
        ann.load(chain(negation("a"), ("b", LayerType.Softmax, None)), [only_sums])


@pytest.mark.parametrize(
    ("backends", "error"),
    [
        ([], InvalidArgumentError),
        ("CpuRef", InvalidArgumentError),
        (["Npu", "CpuRef"], ann.BackendUnavailableError),
    ],
)
def test_a_wrong_list_of_backends_is_refused(backends, error):
    with pytest.raises(error, match="backend"):
        ann.optimize(chain(negation("a")), backends)


def test_optimize_leaves_the_network_as_it_was():
    network = chain(negation("a"), ("b", LayerType.Reshape, ann.ReshapeDescriptor((4,))))
    before = [(layer, layer.inputs, layer.backend) for layer in network.layers]
    ann.optimize(network, ["CpuRef"])
    assert [(layer, layer.inputs, layer.backend) for layer in network.layers] == before


def test_a_run_of_the_runtime(backend):
    runtime = ann.Runtime()
    networks = chain(negation("a")), chain()
    ids = [runtime.load_network(ann.optimize(network, [backend])) for network in networks]
    assert ids == [0, 1]
    assert [(s.name, s.shape) for s in (*runtime.get_inputs(0), *runtime.get_outputs(0))] == [
        ("x", (4,)),
        ("y", (4,)),
    ]
    assert runtime.enqueue_workload(0, {"x": X})["y"].tolist() == [-1, 2, -3, 4]
    runtime.unload_network(0)
    assert runtime.enqueue_workload(1, {"x": X})["y"].tolist() == X.tolist()
    for call in (runtime.unload_network, runtime.get_inputs, lambda i: runtime.enqueue_workload(i, {"x": X})):
        with pytest.raises(InvalidArgumentError, match="no network is loaded with id 0"):
            call(0)


def test_a_profile_names_the_original_layers(backend):
    model = ann.load(chain(negation("a"), ("b", LayerType.Softmax, None), negation("c")), [backend])
    with ann.Profiler() as profiler:
        model(X)
    assert {name for event in profiler.events for name in event.layers} >= {"a", "b", "c"}


def test_a_model_still_runs_after_a_bad_index(backend):
    network = ann.Network()
    indices = network.add_input("i", TensorInfo((2,), ann.DataType.Signed32))
    network.add_output("y", network.add(LayerType.Gather, [network.add_constant(X), indices]))
    model = ann.load(network, [backend])
    for _ in range(2):
        with pytest.raises(InvalidArgumentError, match="out of range"):
            model(np.array([0, 4], np.int32))
        assert model(np.array([2, -1], np.int32)).tolist() == [3, -4]


@pytest.mark.parametrize("seed", range(5))
def test_blocks_that_live_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    blocks = {
        key: Lifetime(size, first, first + span)
        for key, (size, first, span) in enumerate(rng.integers(0, (2000, 40, 8), (80, 3)).tolist())
    }
    offsets, total = plan_memory(blocks)
    assert all(
        offsets[key] % 128 == 0 and offsets[key] + block.size <= total for key, block in blocks.items()
    )
    for (i, a), (j, b) in itertools.combinations(blocks.items(), 2):
        together = max(a.first, b.first) <= min(a.last, b.last)
        assert not together or max(offsets[i], offsets[j]) >= min(offsets[i] + a.size, offsets[j] + b.size)


def test_a_chain_of_any_length_needs_two_buffers():
    optimized = ann.optimize(chain(*[("", LayerType.Softmax, None)] * 30, size=1024), ["CpuRef"])
    assert activation_bytes(optimized._graph, optimized._backends) == 2 * 4096


def test_debug_prints_a_line_of_json_and_passes_the_tensor_on(backend, capsys):
    d = ann.DebugDescriptor(layer_guid=7, layer_name='a "name"', output_slot=1)
    model = ann.load(chain(negation("a"), ("b", LayerType.Debug, d), negation("c")), [backend])
    assert model(X).tolist() == X.tolist()
    expected = {"layerGuid": 7, "layerName": 'a "name"', "outputSlot": 1, "shape": [4], "min": -3, "max": 4}
    assert json.loads(capsys.readouterr().out) == expected | {"data": [-1, 2, -3, 4]}


def test_copy_layers_work_inside_a_network(backend):
    network = chain(("a", LayerType.MemImport, None), negation("b"), ("c", LayerType.MemCopy, None))
    assert ann.load(network, [backend])(X).tolist() == [-1, 2, -3, 4]


@pytest.mark.parametrize("backend_id", ["CpuAcc", "GpuAcc"])
def test_a_precompiled_layer_runs_its_network(backend_id):
    d = ann.PreCompiledDescriptor(chain(negation("a"), ("b", LayerType.CumSum, None)))
    model = ann.load(chain(("both", LayerType.PreCompiled, d)), [require_backend(backend_id)])
    assert model(X).tolist() == [-1, 1, -2, 2]


@pytest.mark.parametrize(
    ("layer_type", "descriptor", "reason"),
    [
        (LayerType.Merge, None, "control flow"),
        (LayerType.Switch, None, "control flow"),
        (LayerType.StandIn, ann.StandInDescriptor(2, 1), "no StandIn kernel"),
    ],
)
def test_layers_without_a_kernel_are_refused_with_a_reason(backend, layer_type, descriptor, reason):
    network = ann.Network()
    x = network.add_input("x", TensorInfo((1,)))
    network.add_output("y", network.add_layer(layer_type, [x, x], descriptor).outputs[0])
    with pytest.raises(UnsupportedError, match=reason):
        ann.load(network, [backend])


def test_a_huge_output_is_used_again_only_once_the_caller_has_let_go():
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo((1,)))
    network.add_output("y", network.add(LayerType.BroadcastTo, x, ann.BroadcastToDescriptor((1 << 23,))))
    model = ann.load(network, ["CpuRef"])
    part = model([1.0])[-2:]
    address = (second := model([2.0])).ctypes.data
    assert (part.tolist(), second[-1]) == ([1, 1], 2)
    del second
    third = model([3.0])
    assert (part.tolist(), third[-1], third.ctypes.data) == ([1, 1], 3, address)
