"""The case modules' wider `sweep()`, which would take long to compile.

It runs on CpuRef and on the interpreted lowering; set ARMNN_PY_FULL_SWEEP to run it on every backend.
"""

import os

import interpreter
import pytest
from conformance import check, collect
from conftest import BACKENDS, require_backend

from backend.test_conformance import CASES

SWEEP = collect("sweep")
EVERY_CASE = {f"sweep-{name}": case for name, case in SWEEP.items()} | CASES


@pytest.mark.parametrize("backend_id", BACKENDS if os.environ.get("ARMNN_PY_FULL_SWEEP") else ["CpuRef"])
@pytest.mark.parametrize("name", SWEEP)
def test_sweep(backend_id, name):
    check(require_backend(backend_id), SWEEP[name])


@pytest.mark.parametrize("name", EVERY_CASE)
def test_lowering(monkeypatch, name):
    check(interpreter.register(monkeypatch), EVERY_CASE[name])
