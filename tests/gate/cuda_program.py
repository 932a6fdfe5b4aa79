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


class Graph:
    """A chain of kernels of these lengths, labelled from `first`. Each Graph among them is a child."""

    def __init__(self, lengths_us=(), first=0):
        self.handle, self.nodes = c_void_p(), []
        cuda.cuGraphCreate(byref(self.handle), 0)
        for label, length in enumerate(lengths_us, first):
            self.add(label, length, after=self.nodes[-1:])

    def add(self, label, length, after=(), kind=0):
        cuda.stand_in_add_node.restype = c_void_p
        details = (4, label, 0, length.handle) if isinstance(length, Graph) else (kind, label, length, None)
        self.nodes.append(c_void_p(cuda.stand_in_add_node(self.handle, *details)))
        for earlier in after:
            cuda.stand_in_add_edge(earlier, self.nodes[-1])

    def instantiate(self, flags=0):
        executable = c_void_p()
        assert cuda.cuGraphInstantiateWithFlags(byref(executable), self.handle, c_uint64(flags)) == 0
        return executable


def replay(executable, times=1, stream=None):
    for _ in range(times):
        assert cuda.cuGraphLaunch(executable, c_void_p(stream)) == 0
        cuda.cuCtxSynchronize()


def new_event(flags=0):
    event = c_void_p()
    cuda.cuEventCreate(byref(event), flags)
    return event


def timed_ms(work):
    start, end, milliseconds = new_event(), new_event(), ctypes.c_float()
    cuda.cuEventRecord(start, None)
    work()
    cuda.cuEventRecord(end, None)
    cuda.cuCtxSynchronize()
    cuda.cuEventElapsedTime(byref(milliseconds), start, end)
    return milliseconds.value


def driver_variable(name):
    return ctypes.c_int.in_dll(cuda, f"stand_in_{name}")


cuda.cuInit(0)
exec(sys.argv[1], {**globals(), "os": os, "time": time})
