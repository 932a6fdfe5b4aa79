"""A trainer that knows only CUDA's driver, here the stand-in. Its data loader stalls before every step."""

import ctypes
import json
import os
import random
import signal
import sys
import time

signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
os.environ |= {"GPU_LOG": os.devnull, "GPU_UUID": os.environ["NVIDIA_VISIBLE_DEVICES"]}
cuda, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p
assert cuda.cuInit(0) == 0
while True:
    time.sleep(random.uniform(0.1, 0.4))
    assert cuda.cuLaunchKernel(pointer(1), 100_000, 1, 1, 1, 1, 1, 0, None, None, pointer(11)) == 0
    assert cuda.cuCtxSynchronize() == 0
    print(json.dumps({"at": time.time()}))
