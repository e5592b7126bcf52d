"""Systems other than a desktop Linux. Most are simulated; `emulate_windows.sh` runs this file under Wine."""

import json
import math
import os
import platform
import re
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from armnn_backends.neon_like import targets
from graphs import Graph
from packaging.requirements import Requirement
from processes import printed_by

import armnn_py as ann
from armnn_py.backend import registry
from armnn_py.cli import main
from armnn_py.core import cache, cpus

RUN = """
import small_models, armnn_py as ann
model = ann.load(small_models.chain(1), {backends})
assert model([1, 2, 3, 4]).tolist() == [2, 4, 6, 8]
print(model.placement[0].backend, model.placement[0].declined)
"""
# Each may call the C library, and these arguments make it do so.
C_LIBRARY = """
import numpy as np, armnn_py as ann
from graphs import Graph
graph, x = Graph(), np.float32([1e9, -3e7, 2.5])
tensor = graph.input(3)
graph.finish(graph.unary("Sin", tensor), graph.unary("Cos", tensor), graph.binary("Mod", tensor, 7))
"""


def placed(*backends, before="", **environment):
    return printed_by(before + RUN.format(backends=list(backends)), **environment)


def test_without_an_opencl_driver_the_gpu_is_passed_over(tmp_path):
    code = "from armnn_py.cli import main; assert main(['devices']) == 0"
    printed = placed("GpuAcc", "CpuAcc", before=code, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES="")
    assert "GpuAcc: not available: GpuAcc found no OpenCL device" in printed
    assert re.match("CpuAcc .*GpuAcc found no OpenCL device", printed.splitlines()[-1])


def test_the_demo_needs_no_opencl_driver(tmp_path):
    code = "from armnn_py.cli import main; assert main(['demo', '--size', '32', '--runs', '1']) == 0"
    printed = printed_by(code, 600, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES="")
    assert "GpuAcc is not available" in printed and "All agree" in printed


@pytest.mark.parametrize("error", [ImportError, FileNotFoundError, AttributeError])
def test_a_backend_whose_import_fails_is_passed_over(monkeypatch, capsys, error):
    def load():
        raise error("no OpenCL.dll")

    monkeypatch.setattr(registry, "_registered", {"GpuAcc": load})
    graph = Graph()
    (entry,) = ann.load(graph.finish(graph.unary("Abs", graph.input(1))), ["GpuAcc", "CpuRef"]).placement
    assert entry.declined == {"GpuAcc": ("GpuAcc cannot be imported: no OpenCL.dll",)}
    assert "GpuAcc" not in ann.available_backends()
    assert main(["devices", "--json"]) == 0 and json.loads(capsys.readouterr().out)["opencl"] == []


@pytest.mark.parametrize("machine", ["ARM64", "aarch64", "x86_64", "AMD64", "riscv64"])
def test_the_target_is_the_processes_whatever_the_system_is(monkeypatch, machine):
    expected = targets.chosen_target()
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(targets, "_host_features", targets._host_features.__wrapped__)
    assert targets.chosen_target() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for macOS")
def test_llvm_on_linux_loads_the_processes_code_whatever_the_system_is():
    code = """
import platform
platform.machine = lambda: "ARM64"
from armnn_backends.neon_like.runtime import loading
loading.load_function = loading.load_with_llvm
np.testing.assert_allclose(ann.load(graph, ["CpuAcc"])(x)[0], np.sin(x.astype(float)), 1e-6)
"""
    printed_by(C_LIBRARY + code)


def test_a_32_bit_process_falls_back(monkeypatch):
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    monkeypatch.setattr(targets, "_host_features", targets._host_features.__wrapped__)
    monkeypatch.delenv("ARMNN_PY_ISA", raising=False)
    graph = Graph()
    model = ann.load(graph.finish(graph.unary("Abs", graph.input(1))))
    assert model([-2]) == 2 and "needs a 64-bit Python" in model.placement[0].declined["CpuAcc"][0]
    assert [target.name for target in targets.runnable_targets()] == ["portable"]


def test_kernels_for_apple_silicon_reach_a_c_library_at_any_distance():
    code = """
import llvmlite.binding as llvm
from armnn_backends.neon_like import targets
from armnn_backends.neon_like.codegen import code_cache, machine
from armnn_backends.neon_like.codegen.simd.compiler import assembly
ann.load(graph, ["CpuAcc"])(x)
machine.runnable_targets, llvm.get_process_triple = targets.TARGETS.values, lambda: "arm64-apple-darwin23.0.0"
for *_, spec in code_cache._kernels:
    if type(spec).__name__ == "MapSpec":
        print(assembly(spec, targets.TARGETS["neon-dot"]))
"""
    text = printed_by(C_LIBRARY + code)
    assert {"sinf", "cosf", "fmodf"} <= set(re.findall(r"_(\w+)@GOTPAGE\b", text))
    assert re.findall(r"\tbl?\t_\w+", text) == []


@pytest.mark.skipif(sys.platform != "linux", reason="macOS's calling convention is Linux's")
def test_mach_o_kernels_load_and_run_on_linux(tmp_path):
    """The C library's functions are reached through jumps that lie terabytes from the kernels."""
    code = """
import ctypes, mmap, struct, sys, llvmlite.binding as llvm
from armnn_backends.neon_like import targets
from armnn_backends.neon_like.codegen.simd import compiler
from armnn_backends.neon_like.runtime import loading
from armnn_backends.neon_like.specs import WalkSpec
compiler.unit_of(WalkSpec(), targets.TARGETS["portable"], "first")  # Numba sets itself up for Linux
arm, c = targets.process_architecture() == targets.ARM, ctypes.CDLL(None)
names, far = ("sinf", "cosf", "fmodf"), 1 << 33
c.mmap.restype = ctypes.c_void_p
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
assert c.mmap(ctypes.c_void_p(far), ctypes.c_size_t(4096), 7, flags, -1, ctypes.c_int64(0)) == far
for number, name in enumerate(names):
    jump = loading._STUBS[loading._AARCH64 if arm else loading._X86_64]
    jump += struct.pack("Q", ctypes.cast(c[name], ctypes.c_void_p).value)
    ctypes.memmove(far + 16 * number, jump, 16)
    llvm.add_symbol("_" + name, far + 16 * number)
llvm.get_process_triple = lambda: f"{'arm64' if arm else 'x86_64'}-apple-darwin23.0.0"
loading.load_function = loading.load_with_llvm
sys.frozen = True  # so this process compiles
wide = x.astype(float)
expected = np.sin(wide), np.cos(wide), np.fmod(wide, 7)
np.testing.assert_allclose(ann.load(graph, ["CpuAcc"])(x), expected, 1e-6)
"""
    printed_by(C_LIBRARY + code, 600, ARMNN_PY_CACHE=tmp_path)
    starts = {entry.read_bytes()[32:36] for entry in tmp_path.glob("cpu/*")}
    assert starts == {bytes.fromhex("cffaedfe"), b'[[";'}  # object code, and skeletons


@pytest.mark.skipif(sys.platform != "linux", reason="a container's user")
def test_a_linux_user_without_a_home(backend, tmp_path):
    code = """
import os, pwd
for name in ("HOME", "XDG_CACHE_HOME", "ARMNN_PY_CACHE"):
    os.environ.pop(name, None)
pwd.getpwuid = {}.__getitem__
"""
    assert placed(backend, before=code, TMPDIR=tmp_path, POCL_CACHE_DIR=tmp_path).startswith(backend)
    assert any((tmp_path / f"armnn-py-{os.geteuid()}").glob("*/*"))


@pytest.mark.skipif(sys.platform != "linux", reason="a container's user")
def test_a_linux_home_that_cannot_be_written_costs_the_gpu_time_only(gpu, tmp_path):
    home = {"HOME": os.devnull, "XDG_CACHE_HOME": "", "ARMNN_PY_CACHE": "", "POCL_CACHE_DIR": tmp_path}
    assert placed(gpu, **home).startswith(gpu)


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX permissions")
def test_a_temporary_cache_that_other_linux_users_can_reach_is_not_used(tmp_path, monkeypatch):
    monkeypatch.delenv("ARMNN_PY_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: f"~/.cache/{name}")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = cache.cache_folder()
    assert folder.parent == tmp_path
    folder.chmod(0o777)
    cache.write_cached("code", "key", b"content")
    assert (list(folder.iterdir()), cache.read_cached("code", "key")) == ([], None)


@pytest.mark.skipif(sys.platform != "linux", reason="PR_SET_MDWE is Linux's")
def test_where_linux_denies_executable_memory_the_reference_runs():
    code = "import ctypes; assert ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0"
    assert placed("CpuAcc", "CpuRef", before=code).startswith(
        "CpuRef {'CpuAcc': ('CpuAcc needs executable memory, which is denied"
    )


_V1 = "4:memory:/other\n2:cpu,cpuacct:/docker/1f\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "20000 10000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a/b\n", {"a/b/cpu.max": "50000 100000", "c/cpu.max": "1000 100000"}, 0.5),
        (_V1, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (_V1, {"cpu/docker/1f/cpu.cfs_quota_us": "1000", "cpu/docker/1f/cpu.cfs_period_us": "1000"}, 1),
        (_V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_default_thread_count_follows_the_cgroups_quota(tmp_path, monkeypatch, membership, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpus.cpu_quota(tmp_path) == quota
    monkeypatch.delenv("ARMNN_PY_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    assert ann.BackendOptions().thread_count == math.ceil(min(quota, 64))


def test_the_environment_sets_the_default_thread_count(monkeypatch):
    monkeypatch.setenv("ARMNN_PY_THREADS", "3")
    assert (ann.BackendOptions().thread_count, ann.BackendOptions(threads=5).thread_count) == (3, 5)
    graph = Graph()
    graph.finish(graph.unary("Abs", graph.input(1)))
    for wrong in ("0", "two", "1.5", "257"):
        monkeypatch.setenv("ARMNN_PY_THREADS", wrong)
        with pytest.raises(ann.InvalidArgumentError, match="ARMNN_PY_THREADS must be between 1 and 256"):
            ann.load(graph)([1])


def test_threads_that_are_asked_for_go_beyond_the_default():
    code = """
        import os, threading, small_models, armnn_py as ann
        os.sched_getaffinity = lambda _: range(4)
        for threads in (None, 2):
            model = ann.load(small_models.products(256, 256)[0], ["CpuAcc"], threads=threads)
            model(small_models.whole_numbers(0, 256, 256))
            print(1 + sum(thread.name == "armnn-py worker" for thread in threading.enumerate()))
    """
    assert printed_by(code, ARMNN_PY_THREADS=1).split() == ["1", "2"]


def test_the_requirements():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    needs = {need.name: need for need in map(Requirement, project["dependencies"])}
    assert "2024.2.6" not in needs["pyopencl"].specifier and "0.99" not in needs["numba"].specifier
    systems = ("win32", "ARM64"), ("win32", "AMD64"), ("darwin", "arm64"), ("linux", "aarch64")
    installed = [
        needs["pyopencl"].marker.evaluate({"sys_platform": s, "platform_machine": m}) for s, m in systems
    ]
    assert installed == [False, True, True, True]


def test_without_pyopencl_the_gpu_is_passed_over():
    printed = placed("GpuAcc", "CpuAcc", before="import sys; sys.modules['pyopencl'] = None")
    assert printed.startswith("CpuAcc {'GpuAcc': ('GpuAcc cannot be imported")
