#!/usr/bin/env bash
# Runs pytest under an emulated AArch64 CPU, on an x86-64 Debian 12 with `qemu-user` and `uv`.
#
#   tests/emulate_arm.sh cortex-a72                      all CpuAcc tests that need no peer
#   tests/emulate_arm.sh cortex-a76 tests/neon_like/test_cpu_kernels.py -k winograd
#   tests/emulate_arm.sh cortex-a72 --board program.py   no pytest: a Python with numpy and this package alone
#
# Compiling is ten times slower under emulation. With HOST_PYTHON set to this project's own Python, that one
# compiles the kernels for the emulated process.
set -euo pipefail
cpu=${1:?name a CPU of qemu-aarch64, such as cortex-a72 or cortex-a76}
shift
cd "$(dirname "$0")/.."
root=${XDG_CACHE_HOME:-$HOME/.cache}/armnn-py-aarch64

if [ ! -e "$root/complete" ]; then
    mkdir -p "$root"/{lists,debs}/partial
    : >"$root/status"
    apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oAPT::Sandbox::User="$(id -un)"
        -oDir::State::Lists="$root/lists" -oDir::State::status="$root/status" -oDir::Cache="$root"
        -oDir::Cache::Archives="$root/debs" -oDebug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends -y python3.11 libstdc++6
    for package in "$root"/debs/*.deb; do dpkg -x "$package" "$root/system"; done
    uv pip install -q --python-platform aarch64-manylinux_2_28 --python-version 3.11 --compile-bytecode \
        --target "$root/site" numpy numba platformdirs tflite flatbuffers pytest
    touch "$root/complete"
fi
emulated=(qemu-aarch64 -cpu "$cpu" -L "$root/system" "$root/system/usr/bin/python3.11" -P)

if [ "${1-}" = --board ]; then
    uv pip install -q --python-platform aarch64-manylinux_2_28 --python-version 3.11 --compile-bytecode \
        --target "$root/board" numpy
    flock . uv pip install -q --no-deps --reinstall --compile-bytecode --target "$root/board" .
    PYTHONPATH=$root/board exec "${emulated[@]}" -S "${@:2}"
fi
flock . uv pip install -q --no-deps --reinstall --compile-bytecode --target "$root/site" .

[ $# -gt 0 ] || set -- tests/backend/test_conformance.py tests/neon_like/test_cpu_kernels.py tests/neon_like/test_cpu_identical.py \
    tests/neon_like/test_cpu_arm.py -k "CpuAcc or test_cpu"
# -P: the installed package is tested, not the checkout.
PYTHONPATH=$root/site:tests exec "${emulated[@]}" -m pytest -q ${HOST_PYTHON:+-p host_compiler} "$@"
