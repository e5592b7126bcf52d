"""Single operators against ONNX Runtime: every case on CpuRef, and a sample on the other backends."""

import pytest
from conftest import require_backend
from onnx_cases import CASES, SAMPLE, model_and_feeds
from onnx_files import assert_like_peer


def check(c, backend, free):
    model, feeds = model_and_feeds(c, free)
    assert_like_peer(model, backend, feeds, steps=c.steps)


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize("c", CASES, ids=lambda c: c.name)
def test_operator(c, free):
    check(c, "CpuRef", free)


@pytest.mark.parametrize("backend_id", ["CpuAcc", "GpuAcc"])
@pytest.mark.parametrize("c", SAMPLE, ids=lambda c: c.name)
def test_operator_accelerated(c, backend_id):
    check(c, require_backend(backend_id), free=True)
