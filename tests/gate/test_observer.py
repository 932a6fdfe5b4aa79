"""The real observer against a stand-in driver, with the test in the sidecar's place."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from freeride.gate import OBSERVER_NAME
from tests.gate import gpu
from tests.gate.listener import Listener
from tests.waiting import until

GPU_0, GPU_1 = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"
SLOW_TO_LOAD, FAULTY, REFUSED_STREAM = 2, 3, 4095
OBEY = "for line in sys.stdin: exec(eval(line)); print(flush=True)"


class Rig:
    """A program that runs the statements that it is sent."""

    def __init__(self, folder, libraries):
        self.folder, self.listener, self.process = folder, Listener(folder / "s"), None
        self.environment = {**os.environ, **gpu.environment(libraries, folder / "log", gated=False)}
        self.environment |= {
            "LD_PRELOAD": str(libraries / OBSERVER_NAME),
            "FREERIDE_SOCKET": str(folder / "s"),
        }

    def do(self, statements):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = self.process or subprocess.Popen(
            gpu.program(OBEY), env=self.environment, text=True, **pipes
        )
        print(repr(statements), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n"

    def end(self):
        self.process.stdin.close()
        return self.process.wait()

    def work(self):
        return gpu.work_in(self.folder / "log")

    def is_idle(self, device=GPU_0):
        periods = self.listener.idle_periods(device)
        return bool(periods) and periods[-1][1] is None

    def await_idle(self, device=GPU_0):
        """Until it is idle after the latest launch. No work may ever have been queued while it was."""
        latest_ns = self.work()[-1].submitted_ns
        until(
            lambda: self.is_idle(device) and self.listener.idle_periods(device)[-1][0] > latest_ns, "idleness"
        )
        assert self.missed_work(device) == []

    def missed_work(self, device=GPU_0):
        periods, works = self.listener.idle_periods(device), self.work()
        return [w for w in works for a, b in periods if a < w.end_ns and w.submitted_ns < (b or w.end_ns + 1)]

    def start_idle(self):
        self.do("launch(10)")
        self.await_idle()

    def stays_busy(self):
        until(lambda: not self.is_idle())
        self.do("time.sleep(0.05)")
        return not self.is_idle()

    def threads(self):
        return {
            (task / "comm").read_text().strip(): task
            for task in Path(f"/proc/{self.process.pid}/task").iterdir()
        }

    def compile(self, name, source, *options, compiler="cc"):
        command = [compiler, "-D_GNU_SOURCE", "-x", "c", "-", "-o", self.folder / name, *options]
        subprocess.run(command, input=source, text=True, check=True)
        return str(self.folder / name)


@pytest.fixture
def rig(tmp_path, libraries):
    rig = Rig(tmp_path, libraries)
    yield rig
    if rig.process:
        with rig.process:
            rig.process.kill()
    rig.listener.close()


@pytest.mark.parametrize(
    "statement",
    [
        "launch(30_000)",
        "launch(30_000, stream=9); launch(10, stream=8); launch(10)",
        "in_thread(lambda: launch(30_000))",
        "launch(30_000, function=looked_up(0))",
        "launch(30_000, function=looked_up(0, version=13010))",
        "in_thread(lambda: launch(30_000, function=looked_up(2)))",
        "cuda.cuLaunchKernelEx((ctypes.c_uint * 14)(30_000, *[1] * 7, 9), c_void_p(1), None, None)",
        "cuda.cuGraphLaunch(c_void_p(30_000), c_void_p(9))",
        "copy(30_000_000)",
        "cuda.cuMemcpyDtoH_v2(None, None, c_size_t(30_000_000))",
        "cuda.cuMemcpyBatchAsync_v2(0, 0, byref(c_size_t(30_000_000)), 1, 0, 0, 0, c_void_p(9))",
        "cuda.cuStreamWaitValue32_v2(c_void_p(9), None, 30_000, 0)",
        "launch(30_000, stream=9); cuda.cuStreamDestroy_v2(c_void_p(9))",
        "use_gpu(0); use_gpu(0); launch(30_000, stream=9); cuda.cuDevicePrimaryCtxRelease_v2(0); launch(10)",
    ],
)
def test_a_gpu_is_busy_from_before_a_launch_until_its_work_has_ended(rig, statement):
    rig.start_idle()
    rig.do(statement)
    rig.await_idle()
    assert max(work.end_ns - work.start_ns for work in rig.work()) == 30_000_000
    assert rig.listener.hellos == [{"version": 1, "role": "observer", "gpu": GPU_0}]


def test_a_launch_that_is_slow_to_reach_the_queue_keeps_the_gpu_busy(rig):
    rig.start_idle()
    rig.do(f"launch(10); launch(10, kernel={SLOW_TO_LOAD}); launch(10, stream=9, kernel={SLOW_TO_LOAD})")
    rig.await_idle()
    loading = [(work.submitted_ns - 90_000_000, work.submitted_ns) for work in rig.work()[2:]]
    assert not [opened for opened, _ in rig.listener.idle_periods() for a, b in loading if a < opened < b]


def test_no_launch_slips_into_an_idle_period_as_it_is_announced(rig):
    rig.start_idle()
    rig.do(
        "import random\n"
        "def race(stream, pauses):\n"
        "    for _ in range(250):\n"
        "        time.sleep(pauses.uniform(0, 0.009)); launch(30, stream); launch(30, stream)\n"
        "racers = [threading.Thread(target=race, args=(s, random.Random(s))) for s in (0, 9)]\n"
        "[racer.start() for racer in racers]; [racer.join() for racer in racers]"
    )
    rig.await_idle()
    assert len(rig.listener.idle_periods()) > 30


def test_the_driver_is_not_asked_while_a_launch_is_under_way_or_the_gpu_is_idle(rig):
    rig.start_idle()
    rig.do(
        "queries = driver_variable('queries'); before = queries.value; time.sleep(0.05)\n"
        f"launch(10, kernel={SLOW_TO_LOAD}); assert queries.value - before < 10"
    )


def test_it_names_the_gpu_as_nvml_does(rig):
    rig.environment["GPU_UUID"] = uuid = "GPU-f3a91c07-00de-4b6e-8a10-95c2d7e4ff01"
    rig.do("launch(10)")
    assert until(lambda: rig.listener.hellos)[0]["gpu"] == uuid


@pytest.mark.parametrize("statement", ["use_gpu(1); launch(600_000_000)", "launch(600_000_000, stream=9)"])
def test_each_gpu_has_its_own_connection_and_idleness(rig, statement):
    rig.start_idle()
    rig.do("use_gpu(1); launch(10); launch(10, stream=9)")
    until(lambda: rig.is_idle(GPU_0) and rig.is_idle(GPU_1))
    rig.do(f"use_gpu(0); launch(10); {statement}; time.sleep(0.05)")
    until(lambda: not rig.is_idle(GPU_1) and rig.is_idle(GPU_0))
    assert [hello["gpu"] for hello in rig.listener.hellos] == [GPU_0, GPU_1]


@pytest.mark.parametrize("stream", [9, 2], ids=["created", "per-thread"])
@pytest.mark.parametrize("mode", [0, 1, 2], ids=["global", "thread-local", "relaxed"])
def test_a_capture_that_begins_during_a_query_is_undisturbed(rig, stream, mode):
    rig.start_idle()
    rig.do(
        f"stream = c_void_p({stream}); driver_variable('query_us').value = 2000\n"
        "for _ in range(5):\n"
        f"    launch(20_000, {stream}); launch(10, 8); time.sleep(0.003)\n"
        f"    assert cuda.cuStreamBeginCapture_v2(stream, {mode}) == 0\n"
        f"    launch(10, {stream}); time.sleep(0.005)\n"
        "    cuda.cuStreamDestroy_v2(c_void_p(8)); cuda.cuStreamCreate(byref(c_void_p(8)), 1)\n"
        "    assert cuda.cuStreamEndCapture(stream) == 0"
    )
    rig.await_idle()


def test_a_capture_lasts_until_the_driver_has_ended_it(rig):
    rig.start_idle()
    rig.do("assert cuda.cuStreamBeginCapture_v2(None, 0) == 900; launch(10)")
    rig.await_idle()
    rig.do("cuda.cuStreamBeginCapture_v2(c_void_p(9), 0); launch(10)")
    rig.do("in_thread(lambda: cuda.cuStreamEndCapture(c_void_p(9)))")
    assert rig.stays_busy()
    rig.do("cuda.cuStreamQuery(c_void_p(9)); assert cuda.cuStreamEndCapture(c_void_p(9)) == 901")
    rig.await_idle()


def test_streams_and_threads_may_come_and_go_without_limit(rig):
    rig.start_idle()
    rig.do(
        "def once():\n"
        "    launch(1, 9); cuda.cuStreamDestroy_v2(c_void_p(9)); cuda.cuStreamCreate(byref(c_void_p(9)), 1)\n"
        "for _ in range(2100): once()\n"
        "for _ in range(1100): in_thread(once)\n"
        "launch(30_000, 9)"
    )
    rig.await_idle()
    rig.do("assert driver_variable('events').value == 0")


@pytest.mark.parametrize("ending", ["Release", "Reset"])
def test_a_context_may_end_during_a_query_and_begin_again(rig, ending):
    rig.do("use_gpu(0)")
    rig.start_idle()
    rig.do(
        "driver_variable('query_us').value = 5000; launch(10); launch(600_000, 9); time.sleep(0.004)\n"
        f"cuda.cuDevicePrimaryCtx{ending}_v2(0); time.sleep(0.03); use_gpu(0); launch(30_000)"
    )
    until(lambda: rig.is_idle() and rig.listener.idle_periods()[-1][0] > rig.work()[-1].end_ns)


def test_errors_stay_the_trainers_to_see_and_count_as_busy(rig):
    rig.start_idle()
    rig.do(f"assert (launch(10, kernel=0), launch(10, {REFUSED_STREAM})) == (1, 400); launch(10)")
    rig.await_idle()
    rig.do(f"assert launch(10, kernel={FAULTY}) == 0")
    assert rig.stays_busy()
    rig.do("assert cuda.cuCtxSynchronize() == launch(10) == 700")


def test_a_launch_of_an_unknown_revision_is_left_alone_and_the_gpu_stays_busy(rig):
    rig.start_idle()
    rig.do("looked_up(0, version=99000)(c_uint64(10)); launch(10)")
    assert rig.stays_busy()
    assert [work.kind for work in rig.work()] == ["kernel", "future", "kernel"]


def test_it_may_exit_during_a_query(rig):
    rig.start_idle()
    rig.do("driver_variable('query_us').value = 200_000; launch(600_000_000); time.sleep(0.01)")
    assert rig.end() == 0


def test_children_neither_hold_nor_end_its_connection(rig):
    rig.start_idle()
    rig.do("if not os.fork(): sys.exit(0)\nassert os.wait()[1] == 0; launch(10)")
    rig.await_idle()
    rig.do(
        "held, holder = os.pipe()\n"
        "if not os.fork(): os.close(holder); os.read(held, 1); os._exit(0)\n"
        "os.set_inheritable(holder, True); print(flush=True); os.execvp('cat', ['cat'])"
    )
    until(lambda: rig.listener.connected == 0)
    assert (len(rig.listener.hellos), rig.end()) == (1, 0)


def test_its_thread_takes_no_signals(rig):
    rig.start_idle()
    status = dict(line.split(":") for line in (rig.threads()["freeride"] / "status").read_text().splitlines())
    blocked = {number for number in signal.valid_signals() if int(status["SigBlk"], 16) >> number - 1 & 1}
    assert signal.valid_signals() - blocked == {signal.SIGKILL, signal.SIGSTOP}


def test_it_outlives_a_sidecar_and_tells_the_next_that_it_is_idle(rig):
    rig.do("import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)")
    rig.start_idle()
    rig.listener.close()
    rig.do("launch(10)")
    rig.listener = Listener(rig.folder / "s")
    rig.await_idle()


def test_without_a_sidecar_it_asks_the_driver_nothing_until_one_comes(rig):
    rig.listener.close()
    (rig.folder / "s").unlink()
    rig.do("launch(10, 8); launch(10, 9); cuda.cuStreamDestroy_v2(c_void_p(9)); time.sleep(0.05)")
    rig.do("assert driver_variable('queries').value == driver_variable('events').value == 0")
    rig.listener = Listener(rig.folder / "s")
    rig.await_idle()


def test_a_sidecar_that_refuses_it_gets_no_markers(rig):
    rig.listener.close()
    rig.listener = Listener(rig.folder / "s", refuses=True)
    rig.do("launch(10)")
    until(lambda: rig.listener.hellos)
    rig.do("time.sleep(0.05); launch(10); assert driver_variable('queries').value == 0")


def test_a_sidecar_that_has_stopped_reading_holds_no_launch(rig):
    rig.start_idle()
    rig.listener._read = lambda: until(lambda: not rig.listener._serving)
    rig.do("for _ in range(300): launch(10); time.sleep(0.003)")
    assert rig.end() == 0


def test_it_never_writes_to_or_closes_a_descriptor_that_has_become_the_trainers(rig):
    rig.start_idle()
    rig.do(
        "import socket, select\n"
        "(number,) = [int(f.name) for f in os.scandir('/proc/self/fd') if 'socket' in os.readlink(f)]\n"
        "near, far = socket.socketpair(); os.dup2(near.fileno(), number); near.close()"
    )
    until(lambda: rig.listener.connected == 0)
    rig.listener.markers.clear()
    rig.do("launch(10)")
    rig.await_idle()
    rig.do("assert select.select([far], [], [], 0)[0] == []")


def test_there_is_no_thread_or_connection_before_the_first_launch(rig):
    rig.do("use_gpu(0); time.sleep(0.05)")
    assert (len(rig.threads()), rig.listener.hellos) == (1, [])


@pytest.mark.skipif(Path("/var/run/freeride").exists(), reason="this machine has a sidecar's folder")
def test_there_is_no_thread_where_nothing_suggests_a_sidecar(rig):
    del rig.environment["FREERIDE_SOCKET"]
    rig.do("launch(10); launch(10)")
    assert (len(rig.threads()), len(rig.work())) == (1, 2)


FINDS_NO_DRIVER = """#include <dlfcn.h>
#include <unistd.h>
int main() { return dlsym(RTLD_DEFAULT, "cuInit") || !dlerror() || dlsym(RTLD_NEXT, "getpid") != getpid; }"""


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_program_without_cuda_runs_and_finds_none(rig, compiler):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    program = rig.compile("plain", FINDS_NO_DRIVER, compiler=compiler)
    result = subprocess.run([program], env=rig.environment, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


DOUBLES_GRAPHS = """#include <dlfcn.h>
int cuGraphLaunch(long graph, long stream) {
  int (*real)(long, long) = dlsym(%s, "cuGraphLaunch");
  return real(2 * graph, stream);
}"""
LINKED = """#include <unistd.h>
int cuInit(int), cuGraphLaunch(long, long);
int main() { cuInit(0); return cuGraphLaunch(15000, 0) || read(0, (char[1]){0}, 1); }"""


@pytest.mark.parametrize("order", ["{ours} {other}", "{other} {ours}"])
@pytest.mark.parametrize("handle", ["RTLD_NEXT", 'dlopen("libcuda.so.1", RTLD_LAZY)'])
def test_another_preloaded_library_still_gets_each_call_once(rig, libraries, order, handle):
    other = rig.compile("other.so", DOUBLES_GRAPHS % handle, "-shared", "-fPIC")
    program = rig.compile("linked", LINKED, f"-L{libraries}", "-l:libcuda.so.1")
    rig.environment["LD_PRELOAD"] = order.format(ours=rig.environment["LD_PRELOAD"], other=other)
    rig.process = subprocess.Popen([program], env=rig.environment, stdin=subprocess.PIPE)
    until(rig.work)
    rig.await_idle()
    assert ([work.end_ns - work.start_ns for work in rig.work()], rig.end()) == ([30_000_000], 0)


def test_a_later_library_that_replaces_dlsym_is_still_asked(rig):
    source = """#include <dlfcn.h>
    #include <string.h>
    void *dlsym(void *handle, const char *name) {
      void *(*real)(void *, const char *) =
          dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
      return real(handle, strcmp(name, "invented") ? name : "getpid");
    }"""
    rig.environment["LD_PRELOAD"] += " " + rig.compile("other.so", source, "-shared", "-fPIC")
    rig.do("assert ctypes.CDLL(None).invented() == os.getpid()")
    rig.start_idle()
