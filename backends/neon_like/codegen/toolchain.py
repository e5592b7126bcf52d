"""What compiled code depends on, beside its spec and its target."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import platform
import sys
from pathlib import Path

from armnn_py import BackendUnavailableError

from ..targets import process_architecture


@functools.cache
def toolchain() -> str:
    """Changes whenever the same spec might compile to other code."""
    here, versions = Path(__file__).parent, []
    for name in ("numba", "llvmlite"):
        if not ((package := importlib.util.find_spec(name)) and package.origin):
            raise BackendUnavailableError(
                f"CpuAcc compiles with {name}, which is not installed: pip install {name}, "
                "or see `load_compiled`"
            )
        versions.append(Path(package.origin).with_name("_version.py"))
    sources = [*here.rglob("*.py"), *map(here.with_name, ("abi.py", "specs.py", "targets.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (*sorted(sources), *versions))).hexdigest()
    return f"{digest} {sys.platform, platform.machine(), process_architecture(), sys.maxsize}"
