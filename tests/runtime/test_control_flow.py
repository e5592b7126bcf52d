"""If and Loop: from ONNX and TFLite files, and through the graph API."""

import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from control_cases import CASES, FALSE, FLOAT, KEEP, TRUE, body, branch, f32, if_node, squeezed
from onnx_files import assert_like_peer, floats, load, model_of, node, peer

import armnn_py as ann
from armnn_py import DataType, LayerType, TensorInfo
from armnn_py.graph import graph_of

FLAG, COUNT = TensorInfo((), DataType.Boolean), TensorInfo((), DataType.Signed64)


def assert_runs_as(model, expected, feeds):
    for actual, right in zip(model.run(feeds).values(), expected, strict=True):
        assert actual.shape == right.shape
        np.testing.assert_allclose(actual, right, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_like_onnx_runtime(backend, name):
    model, all_feeds = CASES[name]()
    loaded = assert_like_peer(model, backend, *all_feeds)
    assert {entry.backend for entry in loaded.placement} == {backend}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rate", [[2, 4], [-1, -2], [2, 4]]),
        ("doubling", [12, 11, -256]),
        ("free_length", [6, 3, 0]),
        ("nothing_kept", [[[1, 2], [5, 6]], []]),
    ],
)
def test_values_worked_out(backend, name, expected):
    model, all_feeds = CASES[name]()
    loaded = load(model, backend)
    assert [loaded.run(feeds)["y"].tolist() for feeds in all_feeds] == expected


@pytest.mark.parametrize("name", CASES)
def test_saved_pickled_and_with_fixed_shapes(name, tmp_path):
    model, all_feeds = CASES[name]()
    ann.parse(model.SerializeToString()).save(tmp_path / "saved")
    saved, original, theirs = ann.load(tmp_path / "saved", ["CpuRef"]), load(model, "CpuAcc"), peer(model)
    unpickled = pickle.loads(pickle.dumps(original))
    assert sorted(entry[:3:2] for entry in unpickled.placement) == sorted(e[:3:2] for e in original.placement)
    for feeds in all_feeds:
        shapes = {key: x.shape for key, x in feeds.items()}
        fixed = [
            load(model, input_shapes=shapes),
            ann.load(tmp_path / "saved", ["CpuRef"], input_shapes=shapes),
        ]
        for loaded in (saved, unpickled, *fixed):
            assert_runs_as(loaded, theirs(feeds), feeds)


@pytest.mark.parametrize("name", CASES)
def test_optimizer_options(name, capsys):
    model, all_feeds = CASES[name]()
    network = ann.parse(model.SerializeToString())
    for options in ({"debug": True}, {"disabled_passes": ["all"]}):
        loaded = ann.Model(ann.optimize(network, ["CpuRef"], ann.OptimizerOptions(**options)))
        assert_runs_as(loaded, peer(model)(all_feeds[0]), all_feeds[0])


def test_what_is_known_at_load_is_folded():
    for name in ("free_length", "scan_of_a_free_length", "squeeze_at_the_end", "list_that_a_loop_fills"):
        model, (feeds, *_) = CASES[name]()
        network = ann.parse(model.SerializeToString(), input_shapes={"x": feeds["x"].shape})
        assert not {layer.layer_type for layer in network.layers} & {LayerType.If, LayerType.Loop}


def test_only_the_branch_taken_runs(backend):
    nodes = [if_node("c", branch(node("Gather", "x at", "a")), branch(node("Neg", "x", "b")))]
    feeds = {"x": f32(1, 2), "at": np.array([7]), "c": FALSE}
    loaded = load(model_of(nodes, feeds), backend)
    assert loaded.run(feeds)["y"].tolist() == [-1, -2]
    with pytest.raises(ann.InvalidArgumentError):
        loaded.run(feeds | {"c": TRUE})
    assert loaded.run(feeds | {"c": TRUE, "at": np.array([1])})["y"].tolist() == [2]


def test_a_branch_that_does_not_fit_fails_only_when_taken():
    nodes = [if_node("c", branch(node("Reshape", "x three", "a"), three=[3]), branch(node("Neg", "x", "b")))]
    loaded = load(model_of(nodes, {"x": f32(1, 2), "c": TRUE}))
    assert loaded(f32(1, 2), FALSE).tolist() == [-1, -2]
    with pytest.raises(ann.InvalidArgumentError, match="takes a branch that cannot run: Reshape node 'a'"):
        loaded(f32(1, 2), TRUE)


def test_a_squeeze_that_must_happen():
    nodes = [*squeezed("x", 2, "t"), node("Transpose", "t", "u", perm=[1, 0]), node("MatMul", "w u")]
    model = model_of(nodes, {"x": floats(2, 3, 1)}, {"w": floats(4, 3)}, free=[0, 2])
    loaded = load(model)
    assert loaded.outputs[0].shape == (4, None)
    np.testing.assert_allclose(loaded(floats(5, 3, 1)), floats(4, 3) @ floats(5, 3, 1)[..., 0].T, atol=1e-5)


def test_branches_share_their_weights():
    model, _ = CASES["weights_in_both_branches"]()
    optimized = ann.optimize(ann.parse(model.SerializeToString()), ["CpuRef"])
    values = [x.outputs[0].value for g in optimized._graph.with_inner_graphs() for x in g.layers if x.outputs]
    first, second = (value for value in values if value is not None)
    assert first is second


def test_results_are_the_callers_own():
    nodes = [if_node("c", branch(outputs="x x"), branch(outputs="k k", k=[5.0]), "y z")]
    x = f32(1)
    loaded = load(model_of(nodes, {"x": x, "c": TRUE}, outputs="y z"))
    for c, value in ((TRUE, 1), (FALSE, 5), (FALSE, 5)):
        y, z = loaded(x, c)
        y += 1
        assert (x[0], y[0], z[0]) == (1, value + 1, value)


def test_wrong_shapes_are_named():
    model, (feeds, *_) = CASES["rate"]()
    with pytest.raises(ann.InvalidArgumentError, match=r"input 'x' must have shape \(2,\), not \(3,\)"):
        load(model).run(feeds | {"x": f32(1, 2, 3)})


def test_a_loop_without_steps_gives_no_rows():
    model, _ = CASES["growing_with_rows"]()
    y, z, rows = load(model)(f32(1, 2), 0)
    assert (y.tolist(), z.tolist(), rows.shape) == ([1, 2], [1, 2], (0, 2))


def test_runs_at_once():
    model, _ = CASES["free_length"]()
    loaded = load(model, "CpuAcc")
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: loaded(np.arange(n, dtype=np.float32)), range(40))
    assert list(sums) == [n * (n - 1) / 2 for n in range(40)]


def test_random_numbers_differ_between_steps_and_runs():
    step = [KEEP, node("RandomUniform", "", "row", shape=[2])]
    feeds = {"n": np.array(3)}
    loaded = load(model_of([node("Loop", "n -", body=body(step, "again row"))], feeds))
    assert len(np.unique([loaded(3), loaded(3)])) == 12


def endless():
    step = [node("Neg", "v", "w"), node("Equal", "v v", "again")]
    return model_of([node("Loop", "- c x", body=body(step, "again w", v=FLOAT))], {"x": f32(1), "c": TRUE})


def test_steps_are_limited_for_the_whole_run(monkeypatch):
    monkeypatch.setattr(ann.limits, "loop_steps", 100)
    with pytest.raises(ann.UnsupportedError, match=r"100 \(armnn_py.limits.loop_steps\)"):
        load(endless())(f32(1), TRUE)
    inner = node("Loop", "n - v", "w", body=body([KEEP, node("Neg", "u", "t")], "again t", u=FLOAT))
    outer = node("Loop", "n - x", body=body([inner], "go w", v=FLOAT))
    loaded = load(model_of([outer], {"x": f32(1), "n": np.array(1)}))
    assert loaded(f32(1), 9).tolist() == [-1]
    with pytest.raises(ann.UnsupportedError, match="loop_steps"):
        loaded(f32(1), 10)


INTERRUPTED = """
import sys, threading, armnn_py as ann
ann.limits.loop_steps = 1 << 40
model = ann.load(sys.argv[1], ["CpuAcc"])
model([float("nan")], True)
try:
    threading.Timer(0.1, print, ["running"], {"flush": True}).start()
    model([1.0], True)
except KeyboardInterrupt:
    print(model([2.0], False))
"""


def test_ctrl_c_stops_a_loop(tmp_path):
    (tmp_path / "endless.onnx").write_bytes(endless().SerializeToString())
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", start + INTERRUPTED, tmp_path / "endless.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "[2.]\n"


def network(infos, compute):
    result = ann.Network()
    for slot, y in enumerate(compute(result, *(result.add_input(f"x{k}", x) for k, x in enumerate(infos)))):
        result.add_output(f"y{slot}", y)
    return result


def twice(n, x):
    return [n.add(LayerType.Concat, [x, x], ann.ConcatDescriptor(0))]


def test_through_the_graph_api(backend):
    """The networks have free dimensions of their own, and one descriptor serves two layers."""
    vector = TensorInfo(("n",))
    choice = ann.IfDescriptor(network([vector], twice), network([vector], lambda n, x: [x]))
    step = network([COUNT, vector, FLAG], lambda n, i, x, go: [go, *twice(n, x), i])

    def whole(n, x, first, second, most):
        y = n.add(LayerType.If, [second, n.add(LayerType.If, [first, x], choice)], choice)
        return n.add_layer(LayerType.Loop, [most, first, y, first], ann.LoopDescriptor(step, 1)).outputs

    model = ann.load(network([vector, FLAG, FLAG, COUNT], whole), [backend])
    for first, second, repeats, steps in ((True, False, 8, [0, 1]), (False, True, 2, [])):
        y, numbers = model(f32(1, 2), first, second, 2)
        assert (y.tolist(), numbers.tolist()) == ([1, 2] * repeats, steps)


def test_sizes_on_which_the_branches_agree_stay_known():
    doubled = network([TensorInfo((None, 3))], twice)
    outer = network(
        [FLAG, TensorInfo((2, 3))],
        lambda n, *xs: [n.add(LayerType.If, xs, ann.IfDescriptor(doubled, doubled))],
    )
    assert outer.outputs["y0"].shape == (4, 3)
    doubled.add_output("later", doubled.inputs["x0"])
    assert len(graph_of(outer.layers[2].descriptor.then_network).outputs) == 1


SAME = network([TensorInfo((2,))], lambda n, x: [x])
CAST = network([TensorInfo((2,))], lambda n, x: [n.add(LayerType.Cast, x, output=DataType.Signed32)])


@pytest.mark.parametrize(
    ("kind", "infos", "descriptor", "message"),
    [
        ("If", [COUNT, TensorInfo((2,))], ann.IfDescriptor(SAME, SAME), "the condition must be one Boolean"),
        ("If", [FLAG], ann.IfDescriptor(SAME, SAME), "takes 1 input"),
        ("If", [FLAG, TensorInfo((3,))], ann.IfDescriptor(SAME, SAME), "input 'x0' of then_network"),
        ("If", [FLAG, TensorInfo((2,))], ann.IfDescriptor(SAME, CAST), "in one branch"),
        ("If", [FLAG, TensorInfo((2,))], ann.IfDescriptor(SAME, None), "must be a Network"),
        ("Loop", [COUNT, FLAG, TensorInfo((2,))], ann.LoopDescriptor(SAME, 2), "cannot carry 2"),
        ("Loop", [COUNT, FLAG], ann.LoopDescriptor(network([COUNT], lambda n, i: [i])), "first output"),
    ],
)
def test_wrong_layers_are_refused(kind, infos, descriptor, message):
    with pytest.raises(ann.InvalidArgumentError, match=message):
        network(infos, lambda n, *xs: n.add_layer(LayerType[kind], xs, descriptor).outputs)


@pytest.mark.parametrize("name", CASES)
def test_the_command_looks_inside(cli, name):
    model, (feeds, *_) = CASES[name]()
    Path("m.onnx").write_bytes(model.SerializeToString())
    for key, value in feeds.items():
        np.save(key, value)
    assert cli("compare m.onnx --json", *(f"--input={key}={key}.npy" for key in feeds))["agree"]
    assert {layer["backend"] for layer in cli("inspect m.onnx --json")["layers"]} <= {"CpuAcc", None}


def test_inspect_counts_the_weights_of_branches(cli):
    Path("m.onnx").write_bytes(CASES["weights_in_both_branches"]()[0].SerializeToString())
    report = cli("inspect m.onnx --json")
    assert report["weight_bytes"] == 4 * 128 * 96 and report["macs"] is None
    assert [layer["type"] for layer in report["layers"]].count("FullyConnected") == 2
