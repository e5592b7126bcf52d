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

    def emitted(requests, count):
        for request in requests:
            pickle.dump(request, host.stdin)
            host.stdin.flush()
            yield request[-1], pickle.load(host.stdout)

    package = "armnn_backends.neon_like.codegen"
    sys.modules[f"{package}.simd.compiler"] = types.SimpleNamespace(unit_of=lambda *request: request)
    sys.modules[f"{package}.workshop"] = types.SimpleNamespace(emitted=emitted)
    config.add_cleanup(host.communicate)


if __name__ == "__main__":
    from armnn_backends.neon_like.codegen.emitting import object_code
    from armnn_backends.neon_like.codegen.simd.compiler import unit_of

    while sys.stdin.buffer.peek(1):
        unit = unit_of(*pickle.load(sys.stdin.buffer))
        unit = unit._replace(machine=("aarch64-unknown-linux-gnu", *unit.machine[1:]))  # `portable` too
        pickle.dump(object_code(unit), sys.stdout.buffer)
        sys.stdout.flush()
