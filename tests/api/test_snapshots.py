"""A model is what its files held at `load`, whatever happens to them and to the caches afterwards."""

import copy
import json
import os
import pickle
import shutil
import time

import decoders
import numpy as np
import onnx
import pytest
from hub_server import Hub
from onnx_files import floats, model_of, node

import armnn_py as ann
import armnn_py.onnxruntime as ort
from armnn_py.cli import main
from armnn_py.core import cache

SMALL, LARGE = 16, 600  # the weights' side: they are held in memory, or in a file


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty one, but for the kernels."""
    path, folder = cache._path, tmp_path / "cache"
    own = ("plans", "sources", "digests")
    monkeypatch.setattr(
        cache,
        "_path",
        lambda part, key: folder / part / path(part, key).name if part in own else path(part, key),
    )
    return folder


def write_twins(folder, side, value=1.0, external=True):
    """y = a @ w + bias and z = b @ w, with one name for both batch sizes. The bias is 0, unless it is fed."""
    nodes = [node("MatMul", "a w", "t"), node("Add", "t bias"), node("MatMul", "b w", "z")]
    constants = {"w": np.full((side, side), value, np.float32), "bias": [0.0]}
    model = model_of(nodes, {"a": floats(2, side), "b": floats(2, side), "bias": floats(1)}, constants, "y z")
    for entry in model.graph.input[:2]:
        entry.type.tensor_type.shape.dim[0].dim_param = "batch"
    folder.mkdir(exist_ok=True)
    (folder / "weights").write_bytes(b"")
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="weights")
    return folder / "model.onnx"


def assert_weights_are(value, run, side):
    rows = np.eye(3, side, dtype=np.float32)
    for feed in (
        {"a": rows, "b": rows},
        {"a": rows[:2], "b": rows},
        {"a": rows, "b": rows, "bias": floats(1) * 0},
    ):
        y, z = run(feed)
        assert (len(y), len(z)) == (len(feed["a"]), 3) and {*y.flat, *z.flat} == {value}


def runner(model):
    return lambda feed: model.run(feed).values()


@pytest.mark.parametrize("side", [SMALL, LARGE])
@pytest.mark.parametrize(
    "harm", ["overwrite the weights", "overwrite one file", "delete all", "damage the cache"]
)
def test_unusual_feeds_get_the_weights_that_were_loaded(backend, own_cache, tmp_path, side, harm):
    path = write_twins(tmp_path / "model", side, external=harm != "overwrite one file")
    models = [ann.load(path, [backend], cache=cached) for cached in (True, True, False)]
    if harm == "delete all":
        shutil.rmtree(path.parent), shutil.rmtree(own_cache, ignore_errors=True)
    elif harm == "damage the cache":
        for file in own_cache.glob("*/*"):
            file.write_bytes(bytes(file.stat().st_size // 2))
    else:
        write_twins(path.parent, side, 9.0, external=harm != "overwrite one file")
    for model in (*models, copy.copy(models[0]), pickle.loads(pickle.dumps(models[1]))):
        assert_weights_are(1, runner(model), side)


@pytest.mark.parametrize("sizes", [{}, {"other": 4}], ids=["as it is", "edited"])
@pytest.mark.parametrize("side", [SMALL, LARGE])
def test_a_session_keeps_its_weights_too(tmp_path, sizes, side):
    path, options = write_twins(tmp_path, side), ort.SessionOptions()
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    session = ort.InferenceSession(path, options)
    write_twins(tmp_path, side, 9.0)
    assert_weights_are(1, lambda feed: session.run(None, feed), side)


def test_files_too_large_to_copy_are_never_taken_once_they_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("armnn_py.storing.snapshots._MOST_COPIED", 0)
    first, second = (ann.load(write_twins(tmp_path, SMALL), ["CpuRef"]) for _ in range(2))
    assert_weights_are(1, runner(first), SMALL)
    write_twins(tmp_path, SMALL, 9.0)
    with pytest.raises(ann.InvalidArgumentError, match="files again, which have changed"):
        assert_weights_are(1, runner(second), SMALL)


def test_arguments_and_the_working_folder_may_change_after_load(tmp_path, monkeypatch):
    content = bytearray(write_twins(tmp_path, SMALL, external=False).read_bytes())
    monkeypatch.chdir(tmp_path)
    backends, shapes = ["CpuRef"], {"a": [None, SMALL]}
    models = [ann.load(source, backends, input_shapes=shapes) for source in (content, "model.onnx")]
    content[:], backends[0], shapes["a"][0] = b"", "none", 7
    monkeypatch.chdir(tmp_path.parent)
    for model in models:
        assert_weights_are(1, runner(model), SMALL)


@pytest.mark.parametrize("external", [False, True])
def test_a_change_that_moves_no_time_is_seen(own_cache, tmp_path, monkeypatch, external):
    """As when a read-only image with fixed times is swapped."""
    path, fstat = write_twins(tmp_path / "model", LARGE, 5.0, external), os.fstat
    times = dict.fromkeys(["st_atime_ns", "st_mtime_ns", "st_ctime_ns"], 10**9)
    monkeypatch.setattr(os, "fstat", lambda file: os.stat_result(fstat(file), times))
    for value in (5.0, 5.0, 6.0, 6.0, 5.0):
        write_twins(path.parent, LARGE, value, external)
        assert_weights_are(value, runner(ann.load(path)), LARGE)


def test_an_edit_through_a_mapping_is_seen(own_cache, tmp_path):
    """Only the first write to a mapped page moves the file's times."""
    path = write_twins(tmp_path / "model", LARGE)
    mapped = np.memmap(path.with_name("weights"), np.float32, "r+")
    mapped[:] = 5
    time.sleep(3.1)  # as a file at rest, whose times one might trust
    for value in (5, 6):
        mapped[:] = value
        assert_weights_are(value, runner(ann.load(path)), LARGE)


def test_weights_that_are_replaced_between_two_tensors_are_refused(tmp_path, monkeypatch):
    from armnn_py.parsers.onnx import files

    model = model_of(
        [node("Add", "x v", "t"), node("Add", "t w")], {"x": floats(400)}, dict.fromkeys("vw", floats(400))
    )
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    read = files._external_bytes

    def read_and_replace(*arguments):
        content = read(*arguments)
        (tmp_path / "new").write_bytes(bytes(3200))
        os.replace(tmp_path / "new", tmp_path / "weights")
        return content

    monkeypatch.setattr(files, "_external_bytes", read_and_replace)
    with pytest.raises(ann.ParseError, match="changed while it was read"):
        ann.load(path, ["CpuRef"])


def test_a_compiled_file_plans_further_sizes_after_it_is_gone_and_in_a_pickle(tmp_path):
    weights = floats(64, 48)
    onnx.save(
        model_of([node("MatMul", "x w")], {"x": floats(2, 64)}, {"w": weights}, free=[0]), tmp_path / "model"
    )
    assert main(f"compile {tmp_path}/model -s x=1..2,64 -o {tmp_path}/compiled".split()) == 0
    model = ann.load_compiled(tmp_path / "compiled")
    (tmp_path / "compiled").write_bytes(b"")
    for each in (pickle.loads(pickle.dumps(model)), model):
        np.testing.assert_allclose(each(x := floats(700, 64)), x @ weights, atol=1e-4)


def decoder_files(stop):
    config = json.dumps({"eos_token_id": stop, "max_position_embeddings": 50}).encode()
    return {"onnx/model.onnx": decoders.genai().SerializeToString(), "config.json": config}


def test_the_config_is_read_at_each_load_and_never_later(own_cache, tmp_path):
    (tmp_path / "model/onnx").mkdir(parents=True)
    models = []
    for stop in (7, 8):
        for name, content in decoder_files(stop).items():
            (tmp_path / "model" / name).write_bytes(content)
        models.append(ann.load(tmp_path / "model/onnx/model.onnx"))
    shutil.rmtree(tmp_path / "model")
    generators = [ann.Generator(x) for x in (*models, pickle.loads(pickle.dumps(models[0])))]
    assert [(x.stop, x.context_length) for x in generators] == [((7,), 50), ((8,), 50), ((7,), 50)]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with Hub() as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
        yield server
        server.shutdown()


def test_a_push_between_two_downloads_changes_nothing(hub, tmp_path):
    commits = [
        {file.name: file.read_bytes() for file in write_twins(tmp_path / "model", 32, value).parent.iterdir()}
        for value in (1.0, 9.0)
    ]
    hub.push(commits[0])
    hub.after_download = lambda name: name == "model.onnx" and hub.push(commits[1])
    for value in (1, 9):
        assert_weights_are(value, runner(ann.load("hf://owner/repo/model.onnx", ["CpuRef"])), 32)


@pytest.mark.parametrize("status", [503, 429, 403])
def test_only_not_found_means_that_a_config_is_absent(hub, status):
    hub.push(decoder_files(7))
    hub.failing["config.json"] = status
    with pytest.raises(ann.ParseError, match=r"config\.json' cannot be fetched"):
        ann.Generator(ann.load("hf://owner/repo/onnx/model.onnx", ["CpuRef"]))
    hub.failing.clear()
    model = ann.load("hf://owner/repo/onnx/model.onnx", ["CpuRef"])
    hub.push(decoder_files(8))
    assert ann.Generator(model).stop == (7,)


def test_a_session_that_is_loaded_for_each_feed_takes_unusual_feeds_too(tmp_path):
    file = onnx.load(write_twins(tmp_path, SMALL, external=False))
    file.graph.input.append(onnx.helper.make_tensor_value_info("axis", onnx.TensorProto.INT64, [1]))
    file.graph.node.extend([node("Unsqueeze", "z axis", "wide"), node("Squeeze", "wide axis", "same")])
    file.graph.output[1].name = "same"
    session = ort.InferenceSession(file.SerializeToString())
    assert_weights_are(1, lambda feed: session.run(None, feed | {"axis": np.array([1])}), SMALL)


def test_a_mirrors_bare_404_means_not_found_too(hub):
    hub.push(decoder_files(7))
    hub.failing["onnx/genai_config.json"] = 404
    assert ann.Generator(ann.load("hf://owner/repo/onnx/model.onnx", ["CpuRef"])).stop == (7,)
