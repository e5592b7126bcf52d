"""A pytest plugin for emulated runs: the Python in HOST_PYTHON compiles the kernels, at native speed."""

import os
import pickle
import subprocess
import sys
import types


def pytest_configure(config):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    host = subprocess.Popen(
        [os.environ["HOST_PYTHON"], __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    )

    def object_code(*request):
        pickle.dump(request, host.stdin)
        host.stdin.flush()
        return pickle.load(host.stdout)

    sys.modules["armnn_backends.neon_like.codegen.simd.compiler"] = types.SimpleNamespace(
        object_code=object_code
    )
    config.add_cleanup(host.communicate)


if __name__ == "__main__":
    import llvmlite.binding as llvm
    from armnn_backends.neon_like.codegen.simd.compiler import object_code
    from armnn_backends.neon_like.specs import WalkSpec
    from armnn_backends.neon_like.targets import TARGETS

    object_code(WalkSpec(), TARGETS["portable"], "first")  # Numba sets itself up for the real machine
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: "aarch64-unknown-linux-gnu"  # what `portable` is compiled for
    while sys.stdin.buffer.peek(1):
        pickle.dump(object_code(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
