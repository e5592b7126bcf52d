"""What a new process imports."""

import json
import os
import subprocess
import sys

from graphs import Graph

PROGRAM = """
import json, sys
import armnn_py as ann
result = ann.load(sys.argv[1], ["CpuAcc"])([-1, 2, -3])
print(json.dumps([result.tolist(), [name for name in ("numba", "onnx", "pyopencl") if name in sys.modules]]))
"""


def test_a_warm_start_imports_no_compiler(tmp_path):
    graph = Graph()
    graph.finish(graph.unary("Abs", graph.input(3))).save(tmp_path / "net")
    command, env = (
        [sys.executable, "-c", PROGRAM, tmp_path / "net"],
        os.environ | {"ARMNN_PY_CACHE": str(tmp_path)},
    )
    cold, warm = (json.loads(subprocess.check_output(command, env=env)) for _ in range(2))
    assert cold == [[1, 2, 3], ["numba"]]
    assert warm == [[1, 2, 3], []]
