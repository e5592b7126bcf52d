"""`armnn-py exec`, with `python` itself as the yardstick."""

import subprocess
import sys

import onnx
import pytest
from onnx_files import floats, model_of, node

EXEC = "-m", "armnn_py", "exec"
LOOKS_AROUND = """
import atexit, pickle, sys, __main__, neighbour
class Own: ...
def annotated(x: int): ...
print(sys.argv, sys.path[0], __name__, __file__, __package__, sorted(globals()), annotated.__annotations__)
print(__main__.Own is Own, type(__loader__), __spec__ and __spec__.name, input(), sys.stdout.errors)
atexit.register(lambda: print(len(pickle.dumps(Own()))))
"""


def outcome(folder, *words):
    done = subprocess.run([sys.executable, *words], cwd=folder, input="typed", text=True, capture_output=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("words", "program", "code"),
    [
        ("app/__main__.py -h --json --t -- -m x --version", LOOKS_AROUND, 0),
        ("app --threads many", LOOKS_AROUND, 0),
        ("-m app -c 1", LOOKS_AROUND.replace("neighbour", "app.neighbour"), 0),
        ("app/__main__.py", "raise SystemExit(7)", 7),
        ("app/__main__.py", "def f():\n    open('absent')\ntry: 1 / 0\nfinally: f()", 1),
        ("app/__main__.py", "import sys\nsys.excepthook = lambda *x: print(x[2].tb_lineno)\nimport nil", 1),
        ("app/__main__.py", "x = (", 1),
        ("app/__main__.py", "raise KeyboardInterrupt", -2 if sys.platform != "win32" else 0xC000013A),
    ],
    ids=["script", "folder", "module", "exit", "traceback", "hook", "syntax", "interrupt"],
)
def test_it_is_as_with_python(tmp_path, words, program, code):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(program)
    (tmp_path / "app" / "neighbour.py").touch()
    expected = outcome(tmp_path, *words.split())
    assert expected[0] == code and outcome(tmp_path, *EXEC, *words.split()) == expected


def test_the_program_and_its_workers_get_the_modules_and_the_options(tmp_path):
    onnx.save(model_of([node("Neg", "x")], {"x": floats(2)}), tmp_path / "model.onnx")
    (tmp_path / "program.py").write_text("""
import multiprocessing, numpy as np, onnxruntime, pyarmnn
from tflite_runtime import interpreter
def work():
    print(*(x.__name__.split(".")[0] for x in (onnxruntime, pyarmnn, interpreter)), end=" ")
    session = onnxruntime.InferenceSession("model.onnx")
    print(session.run(None, {"x": np.float32([1, -2])})[0], interpreter.default_load_options, flush=True)
if __name__ == "__main__":
    work()
    multiprocessing.get_context("spawn").Process(target=work).start()
""")
    line = "armnn_py armnn_py armnn_py [-1.  2.] {'backends': ['CpuRef'], 'threads': 2}\n"
    assert outcome(tmp_path, *EXEC, "-c", "CpuRef", "--threads", "2", "program.py") == (0, 2 * line, "")


@pytest.mark.parametrize(("words", "message"), [((), "name a script"), (("absent.py",), "'absent.py'")])
def test_no_program(tmp_path, words, message):
    code, _, error = outcome(tmp_path, *EXEC, *words)
    assert code == 2 and message in error
