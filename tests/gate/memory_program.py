"""A program that uses the GPU's memory. It runs the Python statements that it is given."""

import ctypes
import os
import socket
import sys
import zlib
from ctypes import byref, c_uint64

MIB = 1 << 20
OUT_OF_MEMORY = 2
cuda = ctypes.CDLL("libcuda.so.1")


def result(name, *arguments):
    return getattr(cuda, name)(*(c_uint64(each) if isinstance(each, int) else each for each in arguments))


def call(name, *arguments):
    assert (code := result(name, *arguments)) == 0, f"{name} gave {code}"


def made(name, *arguments):
    value = c_uint64()
    call(name, byref(value), *arguments)
    return value.value


def allocate(size):
    return made("cuMemAlloc_v2", size), size


def try_to_allocate(size):
    return result("cuMemAlloc_v2", byref(c_uint64()), size)


def free(block):
    call("cuMemFree_v2", block[0])


def create(size):
    return made("cuMemCreate", size, (ctypes.c_int * 8)(1, 1, 1, 0), 0)


def allow(block, flags=3):
    call("cuMemSetAccess", *block, (ctypes.c_int * 3)(1, 0, flags), 1)


def mapped(handles, size):
    """As torch's expandable segments are."""
    start = made("cuMemAddressReserve", len(handles) * size, 0, 0, 0)
    for index, handle in enumerate(handles):
        call("cuMemMap", start + index * size, size, 0, handle, 0)
    allow((start, len(handles) * size))
    return start, len(handles) * size


def stir(block, salt, microseconds=1):
    call("cuLaunchCooperativeKernel", 1, microseconds, 1, 1, 1, 1, 1, 0, 0, (c_uint64 * 3)(*block, salt))


def digest(*blocks):
    checksum = 0
    for address, size in blocks:
        call("cuMemcpyDtoH_v2", host := ctypes.create_string_buffer(size), address, size)
        checksum = zlib.crc32(host, checksum)
    return checksum


def free_and_total():
    free, total = c_uint64(), c_uint64()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value // MIB, total.value // MIB


def by_nvml():
    nvml, first, second = ctypes.CDLL("libnvidia-ml.so.1"), (c_uint64 * 3)(), (c_uint64 * 5)()
    assert nvml.nvmlDeviceGetMemoryInfo(None, first) == nvml.nvmlDeviceGetMemoryInfo_v2(None, second) == 0
    assert list(first) == [second[1], second[3], second[4]] and first[0] == first[1] + first[2]
    return first[1] // MIB, first[0] // MIB


def greet(hello):
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(os.environ["FREERIDE_SOCKET"])
    link.send(hello)
    return link


def serve(folder):
    """Evaluates each line that a test writes to it, and writes back the value."""
    with open(f"{folder}/in") as lines, open(f"{folder}/out", "a", buffering=1) as values:
        for line in lines:
            print(repr(eval(line, globals())), file=values)


def start():
    call("cuInit", 0)
    call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
    call("cuModuleLoadData", None, 0)  # the stand-in's context takes its memory only when it is first used


if __name__ == "__main__":
    exec(sys.argv[1], globals())
