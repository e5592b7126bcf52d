"""One list of cases, run on every backend straight through its workload factory.

A module's `cases()` run everywhere. Its wider `sweep()` would take long to compile, and so runs on CpuRef
and on the interpreted lowering; set ARMNN_PY_FULL_SWEEP to run it everywhere too.
"""

import collections
import importlib
import os
import pkgutil

import cases
import interpreter
import pytest
from conformance import check
from conftest import BACKENDS, require_backend


def collect(function):
    found, seen = {}, collections.Counter()
    for module in pkgutil.iter_modules(cases.__path__):
        for case in getattr(importlib.import_module(f"cases.{module.name}"), function, list)():
            name = f"{module.name}-{case.name}"
            seen[name] += 1
            found[name if seen[name] == 1 else f"{name}-{seen[name]}"] = case
    return found


CASES, SWEEP = collect("cases"), collect("sweep")
EVERY_CASE = {f"sweep-{name}": case for name, case in SWEEP.items()} | CASES


@pytest.mark.parametrize("name", CASES)
def test_layer(backend, name):
    check(backend, CASES[name])


@pytest.mark.parametrize("backend_id", BACKENDS if os.environ.get("ARMNN_PY_FULL_SWEEP") else ["CpuRef"])
@pytest.mark.parametrize("name", SWEEP)
def test_sweep(backend_id, name):
    check(require_backend(backend_id), SWEEP[name])


@pytest.mark.parametrize("name", EVERY_CASE)
def test_lowering(monkeypatch, name):
    check(interpreter.register(monkeypatch), EVERY_CASE[name])
