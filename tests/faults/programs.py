"""Side tasks, as source text. Each calls `work` for a piece of work, which leaves a line in its log."""

# On the stand-in driver it also makes itself known to the stand-ins for NVML and MPS.
PRELUDE = """
import contextlib, ctypes, itertools, os, pathlib, signal, sys, threading, time
log, gpu, held = open(os.environ["WORK_LOG"], "a", buffering=1), os.environ.get("STAND_IN_GPU"), []

def allocate(size):
    if gpu:
        pathlib.Path(gpu, "users", str(os.getpid())).write_text(str(size))
    else:
        held.append(b"x" * size)

def work(note=0, microseconds=1000):
    if gpu:
        pointer = ctypes.c_void_p
        cuda.cuLaunchKernel(pointer(1), microseconds, 1, 1, 1, 1, 1, 0, None, None, pointer(11))
        cuda.cuCtxSynchronize()
    else:
        time.sleep(microseconds / 1e6)
    log.write(f"{note}\\n")

if gpu:
    mps = pathlib.Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"])
    if os.path.exists(f"/proc/{(mps / 'pid').read_text().strip()}"):
        (mps / "clients" / str(os.getpid())).touch()
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cuInit(0)
    allocate(100 << 20)
"""

PLAIN = "while True: work()"


def counting(in_step="pass", in_save="pass"):
    """Sums the numbers from 0, and fails if a checkpoint gives it back anything but their sum."""
    return f"""
import freeride
total = 0

def save(path):
    with path.open("w") as file:
        file.write(str(total)[0])
        file.flush()
        {in_save}
        file.write(str(total)[1:])

def load(path):
    global total
    total = int(path.read_text())

for number in freeride.steps(itertools.count(), save, load):
    assert total == number * (number - 1) // 2
    {in_step}
    work(number)
    total += number
"""


COUNTING = counting()

# For a program that speaks to the sidecar by itself.
CONNECT = """
import socket
from freeride import wire

def connect():
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(os.environ["FREERIDE_SOCKET"])
    return link
"""

REPORT_PAGES = """
def report_pages():
    lines = [line for line in open("/proc/self/maps") if "freeride-report" in line]
    return [(ctypes.c_uint64 * 512).from_address(int(line.split("-")[0], 16)) for line in lines]
"""
