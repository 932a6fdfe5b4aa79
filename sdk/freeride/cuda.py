"""The SDK's only contact with CUDA. It never imports torch or initialises a GPU by itself."""

import ctypes
import sys
from typing import Any

_PORTABLE_AND_MAPPED = 3


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_initialized() else None


def current_gpu() -> int | None:
    """The index of the GPU that this process works on, if it has begun to."""
    torch = _torch()
    return None if torch is None else int(torch.cuda.current_device())


def gpu_uuid(index: int) -> str:
    return f"GPU-{_torch().cuda.get_device_properties(index).uuid}"


def synchronize() -> None:
    """For side tasks only: a trainer's device is never synchronized."""
    if torch := _torch():
        torch.cuda.synchronize()


class Stream:
    """Queues markers on torch's current stream, so that they are written when the GPU gets there."""

    def __init__(self, gpu: int, address: int, size: int) -> None:
        torch = _torch()
        self._gpu = gpu
        self._handle = torch._C._cuda_getCurrentRawStream
        self._is_capturing = torch._C._cuda_isCurrentStreamCapturing
        driver = ctypes.CDLL("libcuda.so.1")
        self._write = driver.cuStreamWriteValue32_v2
        self._write.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint]

        host, device = ctypes.c_void_p(address), ctypes.c_uint64()
        with torch.cuda.device(gpu):
            torch.cuda.current_stream().query()  # makes the context current on this thread
            _check(driver.cuMemHostRegister_v2(host, ctypes.c_size_t(size), _PORTABLE_AND_MAPPED))
            _check(driver.cuMemHostGetDevicePointer_v2(ctypes.byref(device), host, 0))
        self._address = device.value

    def is_capturing(self) -> bool:
        # The default stream cannot be captured, and asking the driver takes a third of a marker's time.
        return bool(self._handle(self._gpu) and self._is_capturing())

    def write(self, value: int) -> None:
        _check(self._write(self._handle(self._gpu), self._address, value, 0))


def _check(result: int) -> None:
    if result:
        raise RuntimeError(f"the CUDA driver returned error {result}")
