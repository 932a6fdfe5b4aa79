"""A program that knows nothing of FreeRide. It runs the Python statements that it is given."""

import ctypes
import os
import sys
import threading
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")


def launch(microseconds, stream=None, function=cuda.cuLaunchKernel, kernel=1):
    return function(c_void_p(kernel), microseconds, 1, 1, 1, 1, 1, 0, c_void_p(stream), None, c_void_p(11))


def looked_up(flags, version=12000):
    """As the CUDA runtime does it: it even asks cuGetProcAddress for cuGetProcAddress."""
    found, function = c_void_p(), ctypes.CFUNCTYPE(ctypes.c_int)
    cuda.cuGetProcAddress_v2(b"cuGetProcAddress", byref(found), 12000, c_uint64(0), None)
    function(found.value)(b"cuLaunchKernel", byref(found), version, c_uint64(flags), None)
    return function(found.value)


def in_thread(target):
    thread = threading.Thread(target=target)
    thread.start()
    thread.join()


def copy(count):
    return cuda.cuMemcpyHtoDAsync_v2(None, None, c_size_t(count), None)


def use_gpu(device):
    context = c_void_p()
    cuda.cuDevicePrimaryCtxRetain(byref(context), device)
    cuda.cuCtxSetCurrent(context)


def driver_variable(name):
    return ctypes.c_int.in_dll(cuda, f"stand_in_{name}")


cuda.cuInit(0)
exec(sys.argv[1], {**globals(), "os": os, "time": time})
