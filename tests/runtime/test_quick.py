"""Repeated runs of tiny models, which skip most of Python, and the streams of a model with state."""

import copy
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import printed_by
from small_models import chain, counter, whole_numbers

import armnn_py as ann
from armnn_py import LayerType

f32 = np.float32
ONE, X = f32([1]), f32([1, 2, 3, 4])


def warmed(network, *inputs, backend="CpuAcc"):
    model = ann.load(network, [backend])
    for _ in range(3):
        model(*inputs)
    assert backend != "CpuAcc" or model._loaded._contexts.entry
    model.reset_state()
    return model


def echo(delayed):
    """y = sum + x is the next sum. If `delayed`, z is the input before, which no kernel carries over."""
    network, info = ann.Network(), ann.TensorInfo((2, 3))
    x, total = network.add_input("x", info), network.add_state("sum", info, 1)
    network.update_state(total, y := network.add(LayerType.Addition, [total, x]))
    network.add_output("y", y)
    if delayed:
        network.update_state(before := network.add_state("before", info), x)
        network.add_output("z", before)
    return network


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = [
    *[np.array] * 8,
    np.ndarray.tolist,
    np.asfortranarray,
    unaligned,
    lambda x: x.astype(">f4"),
    lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    lambda x: np.repeat(x, 2, 1)[:, ::2],
    lambda x: pickle.loads(pickle.dumps(x)),
    np.ma.array,
]


@pytest.mark.parametrize("delayed", [False, True])
def test_streams_keep_their_own_sums_whatever_is_done_to_them(backend, delayed):
    random, start = np.random.default_rng(1), (np.ones((2, 3), f32), np.zeros((2, 3), f32))
    streams = [[ann.load(echo(delayed), [backend]), start]]
    for step in range(600):
        model, (total, before) = stream = streams[random.integers(len(streams))]
        x, action = whole_numbers(step, 2, 3), random.integers(40)
        if action == 0:
            model.reset_state()
            stream[1] = start
        elif action == 1:
            streams = [*streams[-3:], [model.new_stream(), start]]
        elif action == 2:
            streams = [*streams[-3:], [copy.copy(model), stream[1]]]
        elif action == 3:
            with pytest.raises(ann.InvalidArgumentError):
                model(x.T)
        else:
            given = FORMS[random.integers(len(FORMS))](x)
            out = {"y": np.empty((3, 2), f32).T} if action < 8 else None
            results = model.run({"x": given}, out)
            assert out is None or results["y"] is out["y"]
            np.testing.assert_array_equal(list(results.values()), [total + x, before][: 1 + delayed])
            stream[1] = total + x, x
            for result in results.values():
                result[...] = 99


WRONG = [
    None, "text", b"0123456789abcdef", object(), {}, 1.0, f32(1), np.ndarray, X[:3], X[None], X[:0],
    np.zeros(5, f32), np.array(1, f32), X.view(np.int32), X.astype(float), X.astype(object), X.view("V4"),
]  # fmt: skip


def test_wrong_arguments_are_refused_by_a_warm_model():
    model = warmed(chain(1), X)
    read_only = np.frombuffer(bytes(16), f32)
    calls = [((x,), None) for x in WRONG] + [((X,), out) for out in (*WRONG[1:4], *WRONG[5:], read_only)]
    for inputs, out in [*calls, ((), None), ((), X), ((X, X), None)]:
        with pytest.raises(ann.InvalidArgumentError):
            model(*inputs, out=out)
        assert [model(X).tolist() for _ in range(2)] == [[2, 4, 6, 8]] * 2
    assert not read_only.any() and X.tolist() == [1, 2, 3, 4]


def test_results_are_new_or_else_the_callers_own():
    model, memory = warmed(chain(1), X), np.zeros(8, f32)
    first, second = model(X), model(-X)
    assert (first.tolist(), second.tolist()) == ([2, 4, 6, 8], [-2, -4, -6, -8])
    memory[:4] = X
    assert model(memory[:4], out=(overlapping := memory[2:6])) is overlapping
    assert memory.tolist() == [1, 2, 2, 4, 6, 8, 0, 0]
    model(X, out=memory[::2])
    assert memory.tolist() == [2, 2, 4, 4, 6, 8, 8, 0]


def test_a_run_that_fails_leaves_the_state_alone():
    network, info = ann.Network(), ann.TensorInfo((1,))
    index, total = (
        network.add_input("i", ann.TensorInfo((1,), ann.DataType.Signed32)),
        network.add_state("s", info),
    )
    picked = network.add(LayerType.Gather, [network.add_constant(X), index])
    network.update_state(total, y := network.add(LayerType.Addition, [total, picked]))
    network.add_output("y", y)
    model = warmed(network, np.int32([0]))
    for turn in range(3):
        assert [model(np.int32([1])).item() for _ in range(5)] == list(
            range(10 * turn + 2, 10 * turn + 12, 2)
        )
        with pytest.raises(ann.InvalidArgumentError, match="out of range"):
            model(np.int32([4]))


def test_sizes_may_change_between_quick_runs():
    network = ann.Network()
    x, total = network.add_input("x", ann.TensorInfo((None,))), network.add_state("s", ann.TensorInfo((1,)))
    network.update_state(total, network.add(LayerType.Addition, [total, network.add_constant(ONE)]))
    network.add_output("y", network.add(LayerType.Addition, [x, total]))
    model = ann.load(network, ["CpuAcc"])
    for step, size in enumerate(np.repeat([4, 6, 4, 9000, 5, 0, 4], 5)):
        np.testing.assert_array_equal(model(x := whole_numbers(step, size)), x + step, strict=True)


def test_a_warm_model_still_meets_the_profiler_and_the_limits(monkeypatch):
    model = warmed(chain(1), X)
    with ann.Profiler() as profiler:
        model(X)
    assert profiler.events
    monkeypatch.setattr(ann.limits, "tensor_bytes", 8)
    with pytest.raises(ann.ArmnnError, match="tensor_bytes"):
        model(X)


def test_threads_take_turns_on_one_stream_and_leave_the_others_alone():
    shared, interval = warmed(counter(), ONE), sys.getswitchinterval()

    def work(number):
        own, sums = shared.new_stream(), []
        for step in range(1, 1001):
            sums.append(shared([1] if step % 7 == number else ONE).item())
            assert own(ONE * number) == step * number
        return sums

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            sums = [x for each in pool.map(work, range(4)) for x in each]
    finally:
        sys.setswitchinterval(interval)
    assert sorted(sums) == list(range(1, 4001))


def test_streams_share_all_but_their_state_and_outlive_each_other():
    model = warmed(counter(), ONE)
    model(ONE)
    first, second = model.new_stream(), model.new_stream()
    assert first._loaded is model._loaded
    model.close(), first.close()
    assert [second(ONE).item() for _ in range(4)] == [1, 2, 3, 4]
    assert pickle.loads(pickle.dumps(second))(ONE) == 5
    with pytest.raises(ann.InvalidArgumentError, match="closed"):
        first.new_stream()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_goes_on_from_a_whole_step_of_a_busy_stream():
    printed_by("""
        import os, signal, threading, numpy as np
        from runtime.test_quick import echo, warmed
        model, done = warmed(echo(False), x := np.ones((2, 3), np.float32)), threading.Event()
        def work():
            while not done.is_set():
                model(x), model(x), model(x.tolist())
        (thread := threading.Thread(target=work)).start()
        statuses = []
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                sums = np.array([model(x) for _ in range(5)])
                os._exit(int((sums.T != sums[0, 0, 0] + np.arange(5)).any()))
            statuses.append(os.wait()[1])
        done.set(), thread.join()
        assert not any(statuses), statuses
    """)
