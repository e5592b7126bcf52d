"""Runs the guest under qemu with the plugin."""

import os
import subprocess
import sys
from pathlib import Path

from . import guest
from .cores import board
from .tools import output_of


def record(folder, models, core, sysroot, sites):
    """Fills an empty folder. `sysroot` holds an AArch64 Python, and `sites` numpy and the engines for it."""
    numbers = dict(zip(("L1_KIB", "L1_WAYS", "LAST_KIB", "LAST_WAYS"), core.caches, strict=True))
    numbers |= {"WARM": guest.WARM, "START": guest.START, "STOP": guest.STOP}
    defines, plugin = [f"-D{name}={n}" for name, n in numbers.items()], folder / "plugin.so"
    output_of("cc", "-O2", "-shared", "-fPIC", *defines, Path(__file__).with_name("plugin.c"), "-o", plugin)
    command = [f"qemu-{core.architecture}", "-cpu", core.qemu, "-plugin", plugin]
    if core.architecture == "aarch64":
        python, path = next(sysroot.glob("usr/bin/python3.*[0-9]")), ":".join(map(str, sites))
        command += ["-L", board(folder / "root", sysroot, core), "-E", f"PYTHONPATH={path}", python, "-S"]
    else:
        command.append(sys.executable)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    command += ["-P", guest.__file__, *models]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the emulated run failed: {done.stderr[-2000:]}")
