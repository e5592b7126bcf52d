"""Fixtures for all tests. With ARMNN_PY_NO_SKIPS set, as in CI, a missing program, driver or model fails."""

import dataclasses
import functools
import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import armnn_py as ann

BACKENDS = ("CpuRef", "CpuAcc", "GpuAcc")
# PoCL would compile each kernel a second time, for its work-group size. Tests wait on builds, not on runs.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


def missing(reason):
    (pytest.fail if os.environ.get("ARMNN_PY_NO_SKIPS") else pytest.skip)(reason)


def require_program(name):
    return shutil.which(name) or missing(f"the program {name} is not installed")


@functools.cache
def _fetched(repo, name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repo, name)
    except Exception as error:  # the hub's errors and those of its HTTP client have no common base
        return error


def hub_file(repo, name):
    """The path of a file from the Hugging Face Hub."""
    path = _fetched(repo, name)
    return path if isinstance(path, str) else missing(f"{repo}/{name} cannot be fetched: {path}")


def require_backend(backend_id):
    try:
        ann.get_backend(backend_id)
    except ann.BackendUnavailableError as error:
        missing(str(error))
    return backend_id


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all the cases


def pytest_runtest_setup(item):
    """A case that has the GPU as a parameter needs it, and so do fixtures that are made before the case's."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if "gpu" in item.fixturenames or any(type(x) is str and x == "GpuAcc" for x in parameters):
        require_backend("GpuAcc")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The id of each backend in turn."""
    return require_backend(request.param)


@pytest.fixture
def gpu():
    return require_backend("GpuAcc")


@pytest.fixture
def device(gpu):
    return ann.get_backend(gpu)._device


@pytest.fixture
def pretend(device, monkeypatch):
    """Changes the device's traits. It starts as a GPU with groups of 64 and 16 KiB of local memory."""

    from armnn_backends.cl.source import Rates

    def change(**traits):
        monkeypatch.setattr(device, "traits", dataclasses.replace(device.traits, **traits))

    change(gpu=True, fast_local=True, units=2, max_group=min(64, device.traits.max_group), local_bytes=16384)
    change(mma=False, staging=False, warpgroups=False, dot="", separate_multiply=True, huge_buffers=False)
    change(
        chains=False,
        items_a_unit=512,
        rates=Rates(multiplies=64, cached_words=16, local_words=16, latency=90),
    )
    return change


@pytest.fixture
def tensor_cores(device, monkeypatch):
    """The device's own or, under oclgrind, an emulation. A CPU driver takes minutes to build that."""
    from armnn_backends.cl import hopper, source

    if device.traits.staging:
        return
    if "Oclgrind" not in device.identity:
        pytest.skip("the device has no tensor cores")
    read, text = source._file, source.Source.text
    emulation = Path(__file__).with_name("emulated_nvidia.cl").read_text()

    def with_exchange(self):
        result = text(self).replace("#define PARAMETERS ", "#define PARAMETERS local int *exchange, ")
        result = result.replace("#define ARGUMENTS ", "#define ARGUMENTS exchange, ")
        return result.replace("(KERNEL_PARAMETERS) {", "(KERNEL_PARAMETERS) { local int exchange[GROUP * 6];")

    once = f"#ifndef mma\n{emulation}\n#endif"
    emulated = "mma", "staging", "warpgroups"
    monkeypatch.setattr(source, "_file", lambda name: once if name in emulated else read(name))
    monkeypatch.setattr(hopper, "product_function", lambda _: "")
    monkeypatch.setattr(source.Source, "text", with_exchange)
    like_a_card = {
        "gpu": True,
        "units": 64,
        "local_bytes": 49152,
        "mma": True,
        "staging": True,
        "rates": None,
    }
    monkeypatch.setattr(
        device, "traits", dataclasses.replace(device.traits, dot="DOT_PORTABLE", **like_a_card)
    )


@pytest.fixture
def oclgrind(tmp_path):
    """Runs some tests of a file on that simulator, and gives its complaints."""
    require_program("oclgrind")

    def run(file, chosen, *flags):
        log = tmp_path / "log"
        # At its default level of optimization, oclgrind makes 128-bit integers that it cannot run.
        options = [*flags, "--local-mem-size", "131072", "--build-options", "-O2", "--log", log]
        command = ["oclgrind", *options, sys.executable, "-m", "pytest", file, "-k", chosen]
        env = os.environ | {"ARMNN_PY_NO_SKIPS": "1", "ARMNN_PY_CACHE": str(tmp_path)}
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=900)
        assert done.returncode == 0, done.stdout
        return log.read_text()

    return run


@pytest.fixture(scope="session")
def models():
    """The folder of real models."""
    folder = Path(os.environ.get("ARMNN_PY_MODELS") or Path(__file__).parents[2] / "shared" / "models")
    if not folder.is_dir():
        missing(f"the real models are not in {folder}; set ARMNN_PY_MODELS")
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder. Gives its JSON or its text, or its errors if it failed."""
    from armnn_py.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0):
        assert main([*line.split(), *map(str, more)]) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else err if code > 1 else out

    return run
