"""A second `load` finds its plans and weights in the cache. Whatever has changed, its results are right."""

import logging
import os
import pickle
import shutil
import time
from unittest import mock

import decoders
import numpy as np
import onnx
import pytest
from control_cases import CASES
from onnx_files import floats, model_of, node, peer
from processes import finish, printed_by, start

import armnn_py as ann
from armnn_py import parsers
from armnn_py.compiler import planner
from armnn_py.core import cache
from armnn_py.storing import digests

X = floats(20, 128)


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """An empty folder of plans. Kernels stay where the other tests have them."""
    path = cache._path
    monkeypatch.setattr(
        cache,
        "_path",
        lambda section, key: (
            tmp_path / section / path(section, key).name if section == "plans" else path(section, key)
        ),
    )
    return tmp_path / "plans"


@pytest.fixture
def work(plans):
    """Gives how often a file was parsed, and a plan made, since it was last asked."""
    with (
        mock.patch.object(parsers, "read", wraps=parsers.read) as parsing,
        mock.patch.object(planner, "make_plan", wraps=planner.make_plan) as planning,
    ):

        def counts():
            found = parsing.call_count, planning.call_count
            parsing.reset_mock(), planning.reset_mock()
            return found

        yield counts


def write_product(path, seed=0, external=False, columns=96):
    """Gives the weights. A file that was there keeps its size and its time."""
    weights = np.random.default_rng(seed).normal(size=(128, columns)).astype(np.float32)
    model = model_of([node("MatMul", "x w")], {"x": X}, {"w": weights}, free=[0])
    before = {file: file.stat() for file in path.parent.glob("model*")}
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="model.data")
    for file, status in before.items():
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    return weights


def assert_multiplies(model, weights, x=X, tolerance=1e-4):
    np.testing.assert_allclose(model(x), x.astype(float) @ weights, atol=tolerance)


def test_a_second_load_neither_parses_nor_plans(work, tmp_path):
    weights = write_product(path := tmp_path / "model.onnx")
    assert_multiplies(first := ann.load(path), weights)
    assert work() == (1, 1)
    for source in (path, shutil.copy(path, tmp_path / "renamed")):
        assert_multiplies(model := ann.load(source), weights, X[:9])
        assert work() == (0, 0)
        assert (model.inputs, model.outputs, model.placement) == (
            first.inputs,
            first.outputs,
            first.placement,
        )
        assert model.dimension_names == first.dimension_names
    ann.load(path, cache=False)
    assert work() == (1, 0)


def test_other_sizes_are_planned_without_the_file_or_the_cache_and_are_kept(
    work, plans, tmp_path, monkeypatch
):
    monkeypatch.setattr(ann.limits, "idle_bytes", 400_000)  # less than the weights, which plans share
    weights = write_product(path := tmp_path / "model.onnx", columns=1024)
    ann.load(path)(X)
    model, content = ann.load(path), path.read_bytes()
    path.unlink(), shutil.rmtree(plans), work()
    assert_multiplies(model, weights, X[:1])
    assert_multiplies(pickle.loads(pickle.dumps(model)), weights)
    assert work() == (0, 1)
    for x in (X, X[:1]):
        assert_multiplies(ann.load(content), weights, x)
    assert work() == (0, 0)
    assert sum(file.stat().st_size for file in plans.iterdir()) < 1.2 * weights.nbytes
    with pytest.raises(ann.InvalidArgumentError, match="must have shape"):
        ann.load(content)(X[:, :5])


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("remembered", [False, True])
def test_a_changed_file_is_read_again(work, tmp_path, monkeypatch, external, remembered):
    """Also if it is large enough for its digest to be remembered."""
    if remembered:
        monkeypatch.setattr(digests, "_AT_ONCE", 16)
    for seed in range(3):
        weights = write_product(path := tmp_path / "model.onnx", seed, external)
        for expected in ((1, 1), (0, 0)):
            assert_multiplies(ann.load(path), weights)
            assert work() == expected
        time.sleep(0.02)  # a tick of the file system's clock
    if external:
        path.with_suffix(".data").unlink()
        with pytest.raises(ann.ParseError, match="not a file beside the model"):
            ann.load(path)


def test_a_file_that_changes_while_it_is_read_is_not_cached(plans, tmp_path, monkeypatch):
    write_product(path := tmp_path / "model.onnx")
    read = parsers.read
    monkeypatch.setattr(
        parsers, "read", lambda *given: (time.sleep(0.02), write_product(path, 1), read(*given))[2]
    )
    ann.load(path)(X)
    assert not plans.exists()


def test_models_that_differ_only_in_their_external_data_keep_an_entry_each(work, tmp_path):
    paths = [tmp_path / name / "model.onnx" for name in "ab"]
    weights = [path.parent.mkdir() or write_product(path, seed, True) for seed, path in enumerate(paths)]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    for expected in ((2, 2), (0, 0)):
        for path, each in zip(paths, weights, strict=True):
            assert_multiplies(ann.load(path), each)
        assert work() == expected


def test_a_new_plan_is_appended_also_by_models_that_take_turns(plans, tmp_path):
    weights = write_product(path := tmp_path / "model.onnx", columns=4096)
    ann.load(path)(X)
    models, (entry,) = [ann.load(path), ann.load(path)], plans.iterdir()
    before = entry.stat()
    for turn, rows in enumerate((1, 200, 1000, 0)):
        assert_multiplies(models[turn % 2], weights, floats(rows, 128))
    assert entry.stat().st_ino == before.st_ino and 0 < entry.stat().st_size - before.st_size < weights.nbytes


def test_a_pickle_brings_its_plans_unless_they_are_for_other_threads(work, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setenv("ARMNN_PY_THREADS", "2")
    weights = write_product(path := tmp_path / "model.onnx")
    ann.load(path)(X)
    content = pickle.dumps(pickle.loads(pickle.dumps(ann.load(path))))
    for threads, expected in (("2", (0, 0)), ("1", (0, 1))):
        monkeypatch.setenv("ARMNN_PY_THREADS", threads), work()
        assert_multiplies(twin := pickle.loads(content), weights)
        assert work() == expected
        assert_multiplies(twin, weights, X[:1])


def test_each_option_has_an_entry_of_its_own(work, tmp_path, monkeypatch):
    weights = write_product(path := tmp_path / "model.onnx")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    variants = [
        {},
        {"threads": 2},
        {"fast_math": True},
        {"precision": "float16"},
        {"input_shapes": {"x": X.shape}},
    ]
    for expected in ((1, 1), (0, 0)):
        for options in variants:
            model = ann.load(path, **{"threads": 1} | options)
            assert_multiplies(
                model, weights, tolerance=0.3 if options.keys() & {"fast_math", "precision"} else 1e-4
            )
            assert work() == expected
            assert (model.inputs[0].shape[0] is None) == ("input_shapes" not in options)
    assert {entry.backend for entry in ann.load(path, ["CpuRef"]).placement} == {"CpuRef"}
    monkeypatch.setattr(ann.limits, "layers", 2)
    with pytest.raises(ann.UnsupportedError, match="too many layers"):
        ann.load(path, threads=1)


@pytest.mark.parametrize("harm", ["flip", "cut", "delete", *["share"] * (os.name != "nt")])
def test_a_damaged_entry_is_passed_over_with_a_reason_and_mended(work, plans, tmp_path, caplog, harm):
    weights = write_product(path := tmp_path / "model.onnx")
    caplog.set_level(logging.INFO, "armnn_py.compile")
    assert_multiplies(alive := ann.load(path), weights)
    for share in (0.5, 0.9999):  # in the weights, and in the index
        (victim,) = plans.iterdir()
        content = bytearray(victim.read_bytes())
        content[int(len(content) * share)] ^= harm == "flip"
        victim.write_bytes(content[: -1 if harm == "cut" else None])
        victim.chmod(0o666 if harm == "share" else 0o600)
        if harm == "delete":
            victim.unlink()
        work(), caplog.clear()
        for expected in ((1, 1), (0, 0)):
            assert_multiplies(ann.load(path), weights)
            assert work() == expected
        assert "passed over" in caplog.text or harm == "delete"
    assert_multiplies(alive, weights)


def test_a_model_beyond_the_limit_is_not_cached(work, plans, tmp_path, monkeypatch, caplog):
    weights = write_product(path := tmp_path / "model.onnx")
    caplog.set_level(logging.INFO, "armnn_py.compile")
    monkeypatch.setattr(ann.limits, "cache_bytes", weights.nbytes)
    monkeypatch.setattr(cache, "make_room", lambda *_: None)  # or the other tests' kernels would go
    assert_multiplies(ann.load(path), weights)
    assert not plans.exists() and "cache_bytes" in caplog.text


@pytest.mark.parametrize("name", CASES)
def test_branches_and_loops(work, tmp_path, name):
    """Each load adds the plans of one more feed."""
    file, all_feeds = CASES[name]()
    onnx.save(file, path := tmp_path / "model.onnx")
    for feeds in 2 * all_feeds:
        work()
        for actual, right in zip(ann.load(path).run(feeds).values(), peer(file)(feeds), strict=True):
            np.testing.assert_allclose(actual, right, rtol=2e-5, atol=2e-5, strict=True)
    assert work() == (0, 0)


def test_random_operators_follow_each_loads_own_seed(work, tmp_path):
    onnx.save(model_of([node("RandomNormalLike", "x")], {"x": X}), path := tmp_path / "model.onnx")
    first, second, same, fresh, again = (ann.load(path, seed=seed)(X) for seed in (1, 2, 1, None, None))
    assert work() == (1, 1)
    assert (
        np.array_equal(first, same) and not np.array_equal(first, second) and not np.array_equal(fresh, again)
    )


def test_a_generators_steps_are_cached(work, tmp_path):
    onnx.save(file := decoders.genai(), path := tmp_path / "model.onnx")
    expected = decoders.Conversation(file, peer(file)).greedy([3, 14, 15], 5)
    for turn in range(2):
        work()
        assert list(ann.Generator(ann.load(path)).generate([3, 14, 15], 5)) == expected
        assert (work() == (0, 0)) == bool(turn)
    expected = decoders.Conversation(file, peer(file)).greedy([3], 3)
    assert list(ann.Generator(ann.load(path)).generate([3], 3)) == expected


def test_profiles_name_the_same_layers(plans, tmp_path):
    write_product(path := tmp_path / "model.onnx")
    events = []
    for _ in range(2):
        with ann.Profiler() as profiler:
            ann.load(path)(X)
        events.append([event[:3] for event in profiler.events])
    assert events[0] == events[1] != []


def test_processes_at_once_and_then_one_that_imports_no_parser(tmp_path):
    np.save(tmp_path / "weights.npy", write_product(tmp_path / "model.onnx", time.time_ns()))
    code = f"""
        import os, sys, numpy as np, armnn_py as ann
        os.chdir({str(tmp_path)!r})
        for rows in map(int, os.environ["ROWS"].split()):
            x = np.ones((rows, 128), np.float32)
            np.testing.assert_allclose(ann.load("model.onnx")(x), x @ np.load("weights.npy"), atol=1e-4)
        print([x for x in ("onnx", "numba", "armnn_py.layers", "armnn_py.parsers") if x in sys.modules])
    """
    processes = [start(code, ROWS=rows) for rows in ("1 20 300 1", "300 1 20 300")]
    assert [(finish(process)[1], process.returncode) for process in processes] == [("", 0)] * 2
    printed_by(code, ROWS="20")
    assert printed_by(code, ROWS="20") == "[]\n"


def test_a_digest_that_the_first_release_cached_is_not_misread(tmp_path):
    """It stood under the file's name and times, in a form of its own."""
    weights, path = floats(128, 8192), tmp_path / "model.onnx"
    onnx.save(model_of([node("MatMul", "x w")], {"x": X}, {"w": weights}), path)
    status = path.stat()
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    cache.write_cached("digests", f"{str(path)!r} {stamp}", b"0" * 128)
    np.testing.assert_allclose(ann.load(path)(X), X @ weights, atol=1e-3)
