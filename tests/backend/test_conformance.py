"""One list of cases, run on every backend straight through its workload factory."""

import pytest
from conformance import check, collect

CASES = collect("cases")


@pytest.mark.parametrize("name", CASES)
def test_layer(backend, name):
    check(backend, CASES[name])
