#!/usr/bin/env bash
# Runs pytest on Windows Python under Wine, on an x86-64 Debian 12 with `wine`, `wine64`, `micromamba` and `uv`.
#
#   tests/emulate_windows.sh                                  the conformance tests of CpuRef and CpuAcc
#   tests/emulate_windows.sh tests/cli/test_cli.py -k label
#
# The PC that it imitates has no GPU driver, and so no OpenCL.dll.
set -euo pipefail
cd "$(dirname "$0")/.."
root=${XDG_CACHE_HOME:-$HOME/.cache}/armnn-py-windows
install=(uv pip install -q --python-platform x86_64-pc-windows-msvc --python-version 3.11
    --target "$root/python/Lib/site-packages")

if [ ! -e "$root/complete" ]; then
    rm -rf "$root/python"
    micromamba create -q -y -p "$root/python" --platform win-64 -c conda-forge python=3.11
    touch "$root/complete"
fi
rm -rf "$root/dist"
flock . uv build -q --out-dir "$root/dist"  # a build writes into the checkout, as does one for Arm
"${install[@]}" --reinstall-package armnn-py "$root"/dist/*.whl pytest

export WINEPREFIX=$root/wine WINEDEBUG=-all WINEPATH=Z:$root/python/Library/bin
# Microsoft's own C library, as on Windows; no offer to install Mono and Gecko; no OpenCL; and no desktop,
# which would inherit a child's pipes and keep them open.
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml=;opencl=;explorer.exe='
[ $# -gt 0 ] || set -- tests/backend/test_conformance.py tests/neon_like/test_cpu_kernels.py tests/neon_like/test_cpu_identical.py \
    tests/neon_like/test_cpu_start.py tests/test_platforms.py tests/neon_like/test_ufuncs.py -k "not GpuAcc and not linux"
# -P: the installed package is tested, not the checkout. Python cannot start on some of Wine's standard handles.
wine "$root/python/python.exe" -P -m pytest -q "$@" </dev/null 2>&1 | cat
