"""The random operators: their distributions, and when their values repeat."""

import math
import pickle

import numpy as np
import pytest
from onnx_files import graph_of, load, model_of, node

import armnn_py as ann

COUNT = 20_000
X = np.zeros(COUNT, np.float32)
FAR = 2.3 / math.sqrt(COUNT)  # Kolmogorov's distance exceeds this once in 20,000 samples


def _model(*nodes, outputs="y"):
    return model_of(nodes, {"x": X}, outputs=outputs, free=(0,))


def _distance(values, cdf):
    return np.abs(np.array([cdf(v) for v in np.sort(values)]) - np.arange(COUNT) / COUNT).max()


def test_distributions_and_backends(backend):
    nodes = [
        node("RandomUniformLike", "x", "u", low=-1.0, high=3.0),
        node("RandomNormalLike", "x", "n", mean=2.0, scale=0.5),
    ]
    model = _model(*nodes, outputs="u n")
    (uniform, normal), reference = load(model, backend, seed=1)(X), load(model, seed=1)(X)
    assert uniform.min() >= -1 and uniform.max() < 3
    assert _distance(uniform, lambda v: (v + 1) / 4) < FAR
    assert _distance(normal, lambda v: (1 + math.erf((v - 2) / 0.5 / math.sqrt(2))) / 2) < FAR
    np.testing.assert_array_equal(uniform, reference[0])
    np.testing.assert_allclose(normal, reference[1], atol=1e-4)


def test_values_are_independent_across_elements_nodes_and_runs():
    nodes = [node("RandomUniform", "", name, shape=[COUNT]) for name in "ab"]
    model = load(_model(*nodes, outputs="a b"), seed=2)
    (a, b), (again, _) = model(X), model(X)
    correlations = np.corrcoef([a, b, again, np.roll(a, 1), np.roll(again, 1)]) - np.eye(5)
    assert np.abs(correlations).max() < 4 / math.sqrt(COUNT)


def test_when_values_repeat(tmp_path):
    proto = _model(node("RandomNormal", "", shape=[4]))
    model = load(proto, seed=7)
    runs = [model(X).tolist() for _ in range(2)]
    assert runs[0] != runs[1]
    assert pickle.loads(pickle.dumps(model))(X).tolist() == model(X).tolist()
    model.reset_state()
    assert model(X).tolist() == runs[0] != load(proto, seed=8)(X).tolist()
    ann.parse(proto.SerializeToString()).save(saved := tmp_path / "saved")
    assert ann.load(saved, ["CpuRef"], seed=7)(X).tolist() == runs[0]
    assert ann.load(saved, ["CpuRef"])(X).tolist() != ann.load(saved, ["CpuRef"])(X).tolist()
    own = _model(node("RandomNormal", "", shape=[4], seed=3.0))
    assert load(own)(X).tolist() == load(own)(X).tolist()
    with pytest.raises(ann.InvalidArgumentError, match="seed"):
        load(proto, seed="7")


def test_halves_stay_below_the_upper_bound():
    values = load(_model(node("RandomUniformLike", "x", dtype=10)), seed=0)(X)
    assert values.dtype == np.float16 and values.max() < 1


def test_bernoulli_and_multinomial(backend):
    chances = np.float32([0, 0.2, 0.8, 1])
    with np.errstate(divide="ignore"):
        feeds = {
            "p": np.tile(chances, (COUNT, 1)),
            "logits": np.log([chances, chances[::-1]]) + np.float32(99),
        }
    nodes = [node("Bernoulli", "p", "hits"), node("Multinomial", "logits", "classes", sample_size=COUNT)]
    hits, classes = load(model_of(nodes, feeds, outputs="hits classes"), backend, seed=3).run(feeds).values()
    shares = [np.bincount(row, minlength=4) / COUNT for row in classes]
    assert classes.dtype == np.int32 and shares[0][0] == shares[1][3] == 0
    np.testing.assert_allclose(shares, [chances / 2, chances[::-1] / 2], atol=FAR)
    np.testing.assert_allclose(hits.mean(0), chances, atol=FAR)
    assert hits.mean(0)[[0, 3]].tolist() == [0, 1]


def test_each_step_of_a_loop_draws_anew():
    carried = {"i": np.int64(0), "going": np.bool_(True)}
    steps = [node("Identity", "going", "again"), node("RandomUniform", "", "drawn", shape=[2])]
    loop = node("Loop", "count -", body=graph_of(steps, carried, outputs="again drawn"))
    model = load(model_of([loop], {"count": np.int64(3)}), seed=0)
    assert len(np.unique([model(3), model(3)])) == 12
