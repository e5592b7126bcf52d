"""Files that are not models, damaged models, and external data."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from onnx_files import floats, load, model_of, node

import armnn_py as ann

X, WEIGHTS = {"x": floats(2, 40)}, floats(40, 50)


def _model():
    return model_of([node("MatMul", "x w")], X, {"w": WEIGHTS})


def _zipped():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("model.onnx", b"")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        (_zipped(), "zip archive"),
        (gzip.compress(b"model"), "gzip archive"),
        (tarfile.TarInfo("model.onnx").tobuf(), "tar archive"),
        (b"Some words.", "not a TFLite or ONNX model"),
        (_model().SerializeToString()[:5000], "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(content, words):
    with pytest.raises(ann.ParseError, match=words):
        ann.load(content)


def _with_external(folder, location, **entries):
    model = _model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def _assert_multiplies(model):
    np.testing.assert_allclose(model(X["x"]), X["x"] @ WEIGHTS, atol=1e-4)


def test_external_data_is_read_once(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights").write_bytes(b"odd" + WEIGHTS.tobytes())
    path = _with_external(tmp_path, "data/weights", offset=3, length=WEIGHTS.nbytes)
    model = ann.load(path, ["CpuRef"])
    (tmp_path / "data/weights").write_bytes(b"")
    _assert_multiplies(model)
    with pytest.raises(ann.ParseError, match="by its path"):
        ann.load(path.read_bytes())
    with pytest.raises(ann.ParseError, match="does not hold 8000 bytes"):
        ann.load(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_stays_inside_the_folder(tmp_path, way):
    outside = tmp_path / "outside"
    outside.write_bytes(WEIGHTS.tobytes())
    location = {"parent": "../outside", "absolute": outside, "link": "link", "linked folder": "up/outside"}[
        way
    ]
    path = _with_external(tmp_path / "model", location)
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ann.ParseError, match="outside the model's folder"):
        ann.load(path)


def test_a_hugging_face_cache_loads(tmp_path):
    blob = _with_external(tmp_path / "models--owner--repo/blobs", "model.onnx_data")
    (blob.parent / "0123").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "models--owner--repo/snapshots/abc/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/model.onnx")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/0123")
    _assert_multiplies(ann.load(snapshot / "model.onnx", ["CpuRef"]))


@pytest.mark.parametrize(
    ("place", "allowed"), [("blobs/ab", True), ("other/ab", False), ("../blobs/ab", False)]
)
def test_a_hugging_face_cache_whose_repositories_share_blobs(tmp_path, place, allowed):
    cache = tmp_path / "hub"
    snapshot = _with_external(cache / "models--owner--repo/snapshots/abc", "model.onnx_data").parent
    for folder in (cache / place, cache / "models--owner--repo/blobs"):
        folder.mkdir(parents=True)
    (cache / place / "ab12").write_bytes(WEIGHTS.tobytes())
    (cache / "models--owner--repo/blobs/0123").symlink_to(f"../../{place}/ab12")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/0123")
    if allowed:
        _assert_multiplies(ann.load(snapshot / "model.onnx", ["CpuRef"]))
    else:
        with pytest.raises(ann.ParseError, match="outside the model's folder"):
            ann.load(snapshot / "model.onnx", ["CpuRef"])


@pytest.mark.parametrize(
    ("address", "kind", "wanted"),
    [
        ("owner/repo", "model", None),
        ("owner/repo@v2", "model", "v2"),
        ("models/owner/repo", "model", None),
        ("datasets/owner/repo", "dataset", None),
        ("spaces/owner/repo@refs%2Fpr%2F1", "space", "refs/pr/1"),
        ("owner/repo@refs/pr/1", "model", "refs/pr/1"),
    ],
)
def test_the_hub_is_asked_for_external_data(tmp_path, monkeypatch, address, kind, wanted):
    _with_external(tmp_path / "onnx", "weights")
    (tmp_path / "onnx/weights").write_bytes(WEIGHTS.tobytes())
    asked = []

    def download(repo, file, repo_type, revision):
        asked.append((repo, file, repo_type, revision))
        return tmp_path / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    _assert_multiplies(ann.load(f"hf://{address}/onnx/model.onnx", ["CpuRef"]))
    assert asked == [("owner/repo", file, kind, wanted) for file in ("onnx/model.onnx", "onnx/weights")]


@pytest.mark.parametrize("address", ["hf://", "hf://owner", "hf://buckets/owner/name/file"])
def test_a_hub_address_must_name_a_repositorys_file(address):
    with pytest.raises(ann.InvalidArgumentError, match="hf://owner/repo/file"):
        ann.load(address)


@pytest.mark.parametrize("dims", [(40, 51), (2**40, 2**20), (-40, -50)])
def test_a_tensor_must_have_the_bytes_of_its_shape(dims):
    model = _model()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ann.ParseError, match="tensor 'w'"):
        load(model)


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        (node("Relu", "nowhere"), "nothing gives the tensor 'nowhere'"),
        (node("Add", "x"), "cannot have 1 input"),
        (node("Add", "x w"), "do not broadcast"),
        (node("Transpose", "x", perm=[0, 0, 1, 2]), "not a permutation"),
        (node("Softmax", "x", axis=4), "out of range"),
        (node("Softmax", "x", axis=1.5), "must be of type INT"),
        (node("Relu", "x", slope=1), "no attribute 'slope'"),
        (node("Conv", "x w", strides=[0, 1]), "strides"),
        (node("Conv", "x w", pads=[-1, 0, 0, 0]), "padding"),
        (node("Conv", "x w", group=0), "groups"),
        (node("MaxPool", "x"), "kernel_shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_node_is_named(faulty, words):
    with pytest.raises(ann.ParseError, match=f"{faulty.op_type} node 'y'.*{words}"):
        load(model_of([faulty], {"x": floats(1, 2, 5, 5)}, {"w": floats(3, 2, 3, 3)}))


@pytest.mark.parametrize("opset", [5, 1000])
def test_opsets_outside_the_range_are_refused(opset):
    with pytest.raises(ann.UnsupportedError, match=f"opset {opset}"):
        load(model_of([node("Add", "x x")], X, opset=opset))
