"""Memory stays level, and a model depends neither on its file nor on the caller's arrays once it has them."""

import sys

import numpy as np
import onnx
import pytest
import tflite_files
from onnx_files import model_of, node
from processes import printed_by
from small_models import products, whole_numbers

import armnn_py as ann

WEIGHTS, X = whole_numbers(0, 96, 96), whole_numbers(1, 48, 96)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resident_memory_grows_by_under_5_percent(backend):
    """bench/robustness.py makes the full 100,000 runs on every backend."""
    code = f"""
        import armnn_py as ann, gc
        from small_models import *
        resident = lambda: int(open("/proc/self/statm").read().split()[1])
        model, x = ann.load(chain(1), [{backend!r}]), whole_numbers(0, 4)
        network, rows = products(2, 128)[0], whole_numbers(0, 2, 128)

        def cycle():
            with ann.load(network, [{backend!r}]) as another:
                another(rows)

        for step, count in ((lambda: model(x), {5_000 if backend == "GpuAcc" else 100_000}), (cycle, 500)):
            for _ in range(count // 50):
                step()
            gc.freeze()  # or each close() would walk the imported modules
            before = resident()
            for _ in range(count):
                step()
            print(resident() / before)
    """
    growth = list(map(float, printed_by(code, timeout=600).split()))
    assert len(growth) == 2 and max(growth) < 1.05


def write_tflite(path):
    g = tflite_files.Graph()
    g.op("FULLY_CONNECTED", [g.input(X, free=[0]), WEIGHTS.T.copy(), -1], None, "FullyConnected")
    path.write_bytes(g.finish())


def write_onnx(path, **options):
    onnx.save(model_of([node("MatMul", "x w")], {"x": X}, {"w": WEIGHTS}, free=[0]), path, **options)


def write_saved(path):
    write_onnx(path)
    ann.parse(path).save(path)


@pytest.mark.parametrize(
    "write",
    [write_tflite, write_onnx, write_saved, lambda path: write_onnx(path, save_as_external_data=True)],
    ids=["tflite", "onnx", "saved", "external"],
)
def test_changing_the_file_after_load_harms_nothing(backend, tmp_path, write):
    """With a free dimension, the weights are first needed after the change."""
    write(tmp_path / "model")
    model = ann.load(tmp_path / "model", [backend])
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.write(b"\xff" * path.stat().st_size)
            file.truncate(100)
    np.testing.assert_array_equal(model(X), X @ WEIGHTS)


def test_changing_the_bytes_after_load_harms_nothing(tmp_path):
    write_tflite(tmp_path / "model")
    content = bytearray((tmp_path / "model").read_bytes())
    model = ann.load(content, ["CpuRef"])
    content[:] = bytes(len(content))
    np.testing.assert_array_equal(model(X), X @ WEIGHTS)


ODD_ARRAYS = {
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda x: x.repeat(2, 1)[:, ::2],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("rows", [48, 96], ids=["copied", "in place"])
@pytest.mark.parametrize("form", ODD_ARRAYS)
def test_odd_arrays_give_the_plain_result_and_nothing_changes_later(backend, form, rows):
    network, matrix = products(rows)
    network.add_output("the input", network.inputs["x"])
    network.add_output("again", network.outputs["y"])
    network.add_output("a constant", network.add_constant(matrix))
    model, plain = ann.load(network, [backend]), whole_numbers(2, rows, 96)
    odd, expected = ODD_ARRAYS[form](plain), [plain @ matrix, plain, plain @ matrix, matrix]
    first = model(odd)
    for later in model(odd) + model(-plain):
        later[...] = np.nan
    for actual, wanted in zip((odd, *first, *model(plain)), [plain, *expected, *expected], strict=True):
        np.testing.assert_array_equal(actual, wanted)
