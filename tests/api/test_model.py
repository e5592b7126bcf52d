"""What `Model` does with the caller's arrays, and with itself."""

import copy
import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import armnn_py as ann
from armnn_py import LayerType

SMALL, LARGE = 6, 50_000  # on both sides of the size from which arrays are used in place


def sum_and_product(size=None):
    network = ann.Network()
    a, b = (network.add_input(name, ann.TensorInfo((size or "n",))) for name in "ab")
    network.add_output("sum", network.add(LayerType.Addition, [a, b], name="add"))
    network.add_output("product", network.add(LayerType.Multiplication, [a, b], name="multiply"))
    return network


def doubler(size):
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo((size,)))
    network.add_output("y", network.add(LayerType.Addition, [x, x]))
    return network


def accumulator(size=SMALL):
    network = ann.Network()
    total = network.add_state("total", ann.TensorInfo((size,)))
    x = network.add_input("x", ann.TensorInfo((size,)))
    network.update_state(total, new_total := network.add(LayerType.Addition, [total, x]))
    network.add_output("y", new_total)
    return network


def ramp(size):
    return np.arange(size, dtype=np.float32)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_out_receives_the_results(backend, size):
    model, a, b = ann.load(sum_and_product(size), [backend]), ramp(size), np.full(size, 3, np.float32)
    total, strided = np.empty(size, np.float32), np.zeros((size, 2), np.float32)[:, 0]
    results = model.run({"a": a, "b": b}, out={"sum": total})
    assert results["sum"] is total
    np.testing.assert_array_equal([total, results["product"]], [a + 3, a * 3])
    assert model(a, a, out=(None, strided))[1] is strided
    np.testing.assert_array_equal([total, strided], [a + 3, a * a])  # the earlier result stands


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_out_may_be_an_input(backend, size):
    a, b = ramp(size), ramp(size) + 1
    ann.load(sum_and_product(size), [backend])(a, b, out=(a, b))
    np.testing.assert_array_equal([a, b], [2 * ramp(size) + 1, ramp(size) * (ramp(size) + 1)])


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_out_is_apart_from_state(size):
    model, y = ann.load(accumulator(size), ["CpuRef"]), np.empty(size, np.float32)
    assert model(ramp(size), out=y) is y
    y[:] = -1
    np.testing.assert_array_equal(model(ramp(size)), 2 * ramp(size))


def test_large_arrays_are_not_copied():
    model, x, y = ann.load(doubler(LARGE), ["CpuAcc"]), ramp(LARGE), np.empty(LARGE, np.float32)
    tracemalloc.start()
    model(x, out=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"total": ramp(SMALL)}, "outputs are"),
        ({"sum": ramp(SMALL + 1)}, "shape"),
        ({"sum": np.zeros(SMALL)}, "dtype float32"),
        ({"sum": [0.0] * SMALL}, "writable"),
        ({"sum": np.broadcast_to(np.float32(0), SMALL)}, "writable"),
        (dict.fromkeys(["sum", "product"], ramp(SMALL)), "overlap"),
        (ramp(SMALL), "one array for each"),
    ],
)
def test_wrong_out_is_refused(out, message):
    with pytest.raises(ann.InvalidArgumentError, match=message):
        ann.load(sum_and_product(), ["CpuRef"]).run({"a": ramp(SMALL), "b": ramp(SMALL)}, out=out)


class Foreign:
    """Another library's tensor, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize(
    "disguise",
    [
        Foreign,
        unaligned,
        memoryview,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_any_form_of_input_gives_the_plain_result(backend, size, disguise):
    np.testing.assert_array_equal(ann.load(doubler(size), [backend])(disguise(ramp(size))), 2 * ramp(size))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": ramp(1)}, "shape"),
        ({"x": np.zeros(SMALL)}, "dtype"),
        ({"x": "text"}, "dtype"),
        ({"x": [[1], [1, 2]]}, "not an array"),
        ({"y": ramp(SMALL)}, "inputs are"),
        ({"x": ramp(SMALL), "y": ramp(SMALL)}, "inputs are"),
        ([ramp(SMALL)], "dict"),
    ],
)
def test_wrong_input_is_refused(inputs, message):
    model = ann.load(doubler(SMALL), ["CpuRef"])
    with pytest.raises(ann.InvalidArgumentError, match=message):
        model.run(inputs)
    np.testing.assert_array_equal(model(ramp(SMALL)), 2 * ramp(SMALL))


def test_threads_with_changing_shapes_get_their_own_results(backend):
    model = ann.load(sum_and_product(), [backend])
    inputs = [ramp(1 + i % 3) + i for i in range(300)]
    with ThreadPoolExecutor(4) as pool:
        for x, (total, _) in zip(inputs, pool.map(model, inputs, inputs), strict=True):
            np.testing.assert_array_equal(total, 2 * x)


def test_a_pickle_keeps_names_placement_and_free_dimensions(backend):
    model = ann.load(sum_and_product(), [backend], threads=1)
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.inputs, twin.outputs, twin.placement) == (model.inputs, model.outputs, model.placement)
    np.testing.assert_array_equal(twin(ramp(5), ramp(5))[1], ramp(5) ** 2)


def test_a_copy_takes_the_state_and_goes_its_own_way(backend):
    model, x = ann.load(accumulator(), [backend]), ramp(SMALL)
    model(x)
    twin = copy.deepcopy(model)
    np.testing.assert_array_equal([twin(x), twin(x), model(x)], [2 * x, 3 * x, 2 * x])
    twin.reset_state()
    np.testing.assert_array_equal(twin(x), x)


def test_close_frees_the_weights_and_stops_runs(backend):
    network = ann.Network()
    x, weights = network.add_input("x", ann.TensorInfo((SMALL,))), network.add_constant(ramp(SMALL))
    network.add_output("y", network.add(LayerType.Addition, [x, weights]))
    held = weakref.ref(weights.value)
    gc.disable()
    try:
        with ann.load(network, [backend]) as model:
            del network, x, weights
            y = model(ramp(SMALL))
        assert held() is None
    finally:
        gc.enable()
    np.testing.assert_array_equal(y, 2 * ramp(SMALL))
    model.close()
    for use in (
        lambda: model(y),
        lambda: model.run({"x": y}),
        model.reset_state,
        lambda: pickle.dumps(model),
    ):
        with pytest.raises(ann.InvalidArgumentError, match="closed"):
            use()
