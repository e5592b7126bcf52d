"""`armnn_py.tflite.install`, each time in a process of its own."""

import os

import pytest
from processes import printed_by

from armnn_py import tflite
from armnn_py.cli import main

from .test_tflite_interpreter import doubling

DOUBLE = """
import numpy as np
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([[1, 2]]))
interpreter.invoke()
assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [[2, 4]]
"""
IMPORTS = """
import tflite_runtime.interpreter
import ai_edge_litert.interpreter as litert
import tensorflow as tf
from tensorflow import lite
from tensorflow.lite.python.interpreter import Interpreter
for module in (tflite_runtime.interpreter, litert, tf.lite, lite):
    assert module.Interpreter is Interpreter is ours.Interpreter
assert tf.lite.experimental.load_delegate is ours.load_delegate
"""


def test_every_name_gives_our_interpreter_with_the_options():
    printed_by(f"""
import sys, armnn_py.tflite as ours
ours.install(backends=["CpuRef"])
assert "tensorflow" not in sys.modules
{IMPORTS}
import ai_edge_litert.schema_py_generated
interpreter = Interpreter(model_content={doubling()!r})
{DOUBLE}
assert "armnn_backends.neon_like" not in sys.modules and not hasattr(tf, "no_such_name")
""")


@pytest.mark.parametrize("first", ["", "import tensorflow, ai_edge_litert.interpreter"])
def test_an_installed_tensorflow_keeps_all_else(tmp_path, first):
    sources = {
        "__init__.py": "from . import lite\nkeras = 'real'",
        "lite/__init__.py": "from .python.interpreter import Interpreter\nfrom . import experimental",
        "lite/experimental.py": "from .python.interpreter import load_delegate",
        "lite/python/interpreter.py": "Interpreter = load_delegate = None",
    }
    (tmp_path / "tensorflow/lite/python").mkdir(parents=True)
    for name, text in sources.items():
        (tmp_path / "tensorflow" / name).write_text(text)
    code = f"{first}\nimport armnn_py.tflite as ours\nours.install()\n{IMPORTS}\nassert tf.keras == 'real'"
    printed_by(code, PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))


def test_a_compiled_file_needs_trust_and_only_numpy(tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(doubling())
    path = str(tmp_path / "model.tflite")
    assert main(["compile", str(source), "--quiet", "-o", path]) == 0
    with pytest.raises(ValueError, match="compiled file"):
        tflite.Interpreter(path)
    printed_by(f"""
import sys, armnn_py.tflite as ours
sys.modules.update(dict.fromkeys(["tflite", "flatbuffers", "onnx", "numba", "llvmlite", "platformdirs"]))
ours.install(trust_compiled=True)
from tflite_runtime.interpreter import Interpreter
interpreter = Interpreter({path!r})
{DOUBLE}
""")


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="thread"):
        tflite.install(thread=2)
