"""Takes GPU memory a GiB at a time, up to the GiB given, says how far it came, and holds it until SIGTERM."""

import ctypes
import json
import signal
import sys

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
taken = error = 0
while taken < int(sys.argv[1]) and not error:
    error = cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1 << 30))
    taken += not error
print(json.dumps({"taken_gib": taken, "error": error}), flush=True)
while True:
    signal.pause()
