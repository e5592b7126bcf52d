"""Kernels that share a launch: on NVIDIA's cards, or under oclgrind. PoCL 3.1 builds chains wrongly."""

from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import pyopencl as cl
import pytest
from armnn_backends.cl import compiler, recurrence
from armnn_backends.cl.chains import Chain
from armnn_backends.cl.launch import ClInstance
from conformance import check, collect, relative_error
from decoders import Conversation, Sizes
from graphs import Graph, assert_same_results
from onnx_files import load, peer

import armnn_py as ann

CASES = collect("cases")


@pytest.fixture
def chains(device, request, monkeypatch):
    """Those that have been made."""
    if "Oclgrind" in device.identity:
        request.getfixturevalue("pretend")(chains=True, units=16, parameter_bytes=4096)
    elif not device.traits.chains:
        pytest.skip("the device has no chains")
    made, chain = [], compiler.Chain
    monkeypatch.setattr(compiler, "Chain", lambda links: made.append(chain(links)) or made[-1])
    return made


def residual_blocks(rows, columns):
    """A network of products and norms, and its definition."""
    g = Graph()
    x, weights = g.input(rows, columns), g.rng.standard_normal((3, columns, columns), np.float32) / 8
    gain, shift = g.rng.uniform(0.5, 1, (2, columns)).astype(np.float32)
    for w in weights:
        total = g.binary("Add", g.layer("FullyConnected", [x, g.add_constant(w)]), x)
        x = g.layer("LayerNormalization", [total, g.add_constant(gain), g.add_constant(shift)], eps=0.01)
    g.finish(x)

    def defined(x):
        for w in weights.astype(float):
            x = x @ w + x
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.01) * gain + shift
        return x

    return g, defined


@pytest.mark.parametrize(("precision", "most"), [("float32", 1e-6), ("float16", 2e-3)])
@pytest.mark.parametrize("fixed", [21, None])
def test_links_wait_for_each_other_at_any_size(chains, precision, most, fixed):
    g, defined = residual_blocks(fixed, 44)
    model = ann.load(g, ["GpuAcc"], precision=precision)
    for rows in [fixed] * 3 if fixed else (21, 40, 7):
        x = g.rng.standard_normal((rows, 44), np.float32)
        assert relative_error(model(x), defined(x)) < most
    assert chains


def test_work_groups_may_start_in_any_order(chains, monkeypatch):
    """They start from the last. If their numbers were their places, the simulator would wait for ever."""
    backwards = "#define get_group_id(axis) (get_num_groups(axis) - 1 - get_group_id(axis))\n"
    text = Chain.text
    monkeypatch.setattr(Chain, "text", lambda chain: backwards + text(chain))
    g, defined = residual_blocks(64, 32)
    x = g.rng.standard_normal((64, 32), np.float32)
    assert relative_error(ann.load(g, ["GpuAcc"])(x), defined(x)) < 1e-6
    assert chains


def test_links_that_share_nothing_start_together(chains):
    g = Graph()
    x = g.input(70, 64)
    branches = [
        g.layer("Softmax", [x]),
        g.add(ann.LayerType.LogSoftmax, x),
        g.layer("LayerNormalization", [x]),
    ]
    g.finish(g.layer("Softmax", [g.layer("Concat", branches, 0)]))
    assert_same_results(g, "GpuAcc")
    assert [link.waits for link in chains[0]._links][:4] == [True, False, False, True]


def test_a_profile_has_each_link(chains):
    g, defined = residual_blocks(9, 32)
    model, x = ann.load(g, ["GpuAcc"]), g.rng.standard_normal((9, 32), np.float32)
    with ann.Profiler() as profiler:
        profiled = model(x)
    assert len(profiler.events) == 6 > len(chains) > 0
    assert relative_error(profiled, defined(x)) < 1e-6
    np.testing.assert_array_equal(model(x), profiled)


def test_a_profile_may_be_interrupted_between_links(chains, monkeypatch):
    g, defined = residual_blocks(9, 32)
    model, x = ann.load(g, ["GpuAcc"]), g.rng.standard_normal((9, 32), np.float32)
    enqueue, memories = cl.enqueue_nd_range_kernel, []

    def only_the_first_link(queue, kernel, items, group):
        enqueue(queue, kernel, items, group).wait()
        raise KeyboardInterrupt

    timed = ClInstance.timed
    monkeypatch.setattr(ClInstance, "timed", lambda self: memories.append(self._memory) or timed(self))
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", only_the_first_link)
    with pytest.raises(KeyboardInterrupt), ann.Profiler():
        model(x)
    count = np.ones(memories[0].counter.size, np.uint8)
    cl.enqueue_copy(memories[0].queue, count, memories[0].counter)
    assert not count.any()  # otherwise the next run could wait for ever
    assert relative_error(model(x), defined(x)) < 1e-6


def test_a_decoders_layers_share_a_chain(chains):
    file = decoders.genai(Sizes(layers=5))
    ours, theirs = ann.Generator(load(file, "GpuAcc")), Conversation(file, peer(file))
    for token in 3, 7:
        assert relative_error(ours.feed([token]), theirs.feed([token])) < 1e-5
    assert len({chain.text() for chain in chains}) < len(chains)


def test_a_link_reports_an_index_out_of_range(chains):
    g, table = Graph(), np.random.default_rng(0).standard_normal((8, 5), np.float32)
    ids = g.add_input("ids", ann.TensorInfo((2,), ann.DataType.Signed32))
    g.finish(g.layer("Softmax", [g.layer("Gather", [g.add_constant(table), ids])]))
    model = ann.load(g, ["GpuAcc"])
    with pytest.raises(ann.InvalidArgumentError, match="out of range"):
        model([0, 8])
    powers = np.exp(table[[7, 0]])
    np.testing.assert_allclose(model([7, 0]), powers / powers.sum(1, keepdims=True), rtol=1e-6)
    assert chains


@pytest.mark.parametrize("most_bytes", [0, 1 << 20])
def test_a_loop_or_its_body_is_in_a_chain(chains, monkeypatch, most_bytes):
    monkeypatch.setattr(recurrence, "_MOST_BYTES_A_UNIT", most_bytes)
    check(
        "GpuAcc",
        next(case for case in CASES.values() if case.layer_type is ann.LayerType.UnidirectionalSequenceLstm),
    )
    assert chains


def test_threads_run_chains_side_by_side(chains):
    """Together they have far more work-groups than the device has room for."""
    g, _ = residual_blocks(256, 128)
    model, inputs = ann.load(g, ["GpuAcc"]), g.rng.standard_normal((5, 256, 128), np.float32)
    alone = np.array([model(x) for x in inputs])
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda i: np.array_equal(model(inputs[i % 5]), alone[i % 5]), range(2000)))
    assert chains


def test_oclgrind_finds_no_bad_access(oclgrind):
    """It knows of no order between work-groups, so it cannot look for races here."""
    assert oclgrind(__file__, "not oclgrind and not threads") == ""
