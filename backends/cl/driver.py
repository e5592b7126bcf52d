"""The driver's calls that every run makes, without pyopencl.

That makes an event for every command and inspects every argument, which can take longer than the call itself.
"""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

import pyopencl as cl

from armnn_py import ArmnnError


def _loader() -> str:
    """A library through which the OpenCL loader that pyopencl has opened is reached, and no second one."""
    if sys.platform != "win32":
        return cl._cl.__file__  # a look-up goes on into the libraries that it needs
    in_the_wheel = Path(cl.__file__).parent.with_suffix(".libs").glob("opencl*.dll")
    return str(next(in_the_wheel, "OpenCL.dll"))


_library = ctypes.PyDLL(_loader())  # none of these calls waits, so they keep the GIL
enqueue_kernel, set_argument = _library.clEnqueueNDRangeKernel, _library.clSetKernelArg
enqueue_write, enqueue_read = _library.clEnqueueWriteBuffer, _library.clEnqueueReadBuffer
_POINTER, _SIZE, _UINT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32
# The queue, the buffer, whether to wait, the offset, the size, the host's address, and no events.
enqueue_write.argtypes = enqueue_read.argtypes = (
    _POINTER, _POINTER, _UINT, _SIZE, _SIZE, _POINTER, _UINT, _POINTER, _POINTER,
)  # fmt: skip


def check(status: int) -> None:
    if status:
        raise ArmnnError(f"GpuAcc: the OpenCL driver failed: {cl.status_code.to_string(status, 'error %d')}")
