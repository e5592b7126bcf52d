"""One list of cases, run on every backend straight through its workload factory."""

import importlib
import pkgutil

import cases
import pytest
from conformance import check

CASES = {
    f"{module.name}-{case.name}": case
    for module in pkgutil.iter_modules(cases.__path__)
    for case in importlib.import_module(f"cases.{module.name}").cases()
}


@pytest.mark.parametrize("name", CASES)
def test_layer(backend, name):
    check(backend, CASES[name])
