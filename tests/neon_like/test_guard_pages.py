"""CpuAcc's kernels touch nothing outside their buffers. They come from the cache that other tests fill."""

import signal
import sys

import pytest
from processes import finish, printed_by, start

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the guards need mprotect")


def test_conformance_cases_stay_inside_their_buffers():
    printed = printed_by("import guard_pages; guard_pages.main()", timeout=900)
    assert printed.endswith("cases passed at both ends\n")


@pytest.mark.parametrize(("end", "shift"), [("start", -4), ("end", 4)])
def test_a_kernel_that_strays_by_one_element_is_caught(end, shift):
    process = start(f"""
        import resource, guard_pages, small_models, armnn_py as ann
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with guard_pages.guarding({end!r}):
            model = ann.load(small_models.chain(1), ["CpuAcc"])
        print(model([1, 2, 3, 4]))
        model._loaded._contexts.idle[0].frame.inputs[0]._address.value += {shift}
        model([1, 2, 3, 4])
    """)
    assert finish(process)[0] == "[2. 4. 6. 8.]\n"
    assert -process.returncode in (signal.SIGSEGV, signal.SIGBUS)
