"""A short run of the fuzzer, and proof that it notices a fault."""

import collections
import sys

import pytest
from conftest import require_backend
from fuzzing import campaign
from fuzzing.seeds import seeds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")
SEEDS = seeds(node_suite=False)


def test_damaged_files_raise_only_our_errors():
    counts, shares = collections.Counter(), {"CpuAcc": 0.05, require_backend("GpuAcc"): 0.012}
    findings = campaign.fuzz(SEEDS, range(1000), shares, counts)
    assert [(finding.number, finding.backend, finding.report) for finding in findings] == []
    for kind in SEEDS:
        assert min(counts["CpuRef", kind, "ran"], counts["CpuRef", kind, "refused"]) > 30
    assert {backend for backend, _, verdict in counts if verdict == "ran"} == {"CpuRef", "CpuAcc", "GpuAcc"}


def test_an_exception_and_a_dead_worker_are_findings():
    worker, content = campaign.Worker(), SEEDS["tflite"][0]()
    try:
        assert "ValueError" in worker.verdict(content, "CpuRef", -1)  # numpy takes no negative seed
        worker._process.terminate()
        assert "the worker died" in worker.verdict(content, "CpuRef", 0)
        assert worker.verdict(content, "CpuRef", 0) == "ran"
    finally:
        worker.close()
