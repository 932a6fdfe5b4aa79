"""One rank of a test pipeline. It obeys a JSON command on each line of its input, and answers each."""

import ctypes
import faulthandler
import importlib
import json
import os
import signal
import sys
import time
from types import SimpleNamespace

import torch
from torch import distributed

import freeride
from freeride import cuda, deferral, pages
from freeride.signals import signals

WIDTH = 8
ROWS = 2  # in a micro-batch


class Work:
    """Stands for a large model's compute by sleeping, which takes as long on a busy machine."""

    def __init__(self):
        self.seconds = 0.0
        self.spans = []
        self.on_gpu = os.environ.get("TEST_DEVICE") == "cuda"
        self.device = torch.device("cuda:0" if self.on_gpu else "cpu")

    def do(self, times):
        if self.on_gpu:
            torch.cuda._sleep(int(self.seconds * times * 1.7e9))
        elif self.seconds:
            start_ns = time.monotonic_ns()
            time.sleep(self.seconds * times)
            self.spans.append((start_ns, time.monotonic_ns()))


work = Work()


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, length):
        context.length = length
        work.do(context.length)
        return hidden.clone()

    @staticmethod
    def backward(context, gradient):
        work.do(2 * context.length)
        return gradient, None


class Layer(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        torch.manual_seed(index)
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        # Draws random numbers, so that losses differ if a hook disturbs the generator.
        self.dropout = torch.nn.Dropout(0.1)

    def forward(self, hidden):
        return Slow.apply(self.dropout(self.linear(hidden)).tanh(), hidden.numel() / (ROWS * WIDTH))


def batch(seed, *shape):
    inputs = torch.randn(*shape, WIDTH, generator=torch.Generator().manual_seed(seed)).to(work.device)
    return inputs, inputs.flip(-1).tanh()


class Commands:
    def build(self, trainer, seconds, **options):
        work.seconds = seconds
        self._pipeline = importlib.import_module(f"tests.trainers.{trainer}_pipeline").Pipeline(**options)
        self._done = 0

    def attach(self):
        freeride.attach(self._pipeline.attachable)

    def attach_something_else(self):
        freeride.attach(self._pipeline)

    def detach(self):
        freeride.detach(self._pipeline.attachable)

    def run(self, iterations, evaluate=False):
        work.spans = []
        deferrals.clear()
        losses = [self._pipeline.iterate(self._done + index, evaluate) for index in range(iterations)]
        self._done += iterations
        if work.on_gpu:
            torch.cuda.synchronize()
        losses = [[loss.hex() for loss in each] for each in losses]
        return {"losses": losses, "compute": work.spans, "deferred": len(deferrals)}


deferrals = []  # in seconds


def record_deferrals():
    def sleep(seconds):
        if seconds > 0.0001:  # the shorter ones are polls
            deferrals.append(seconds)
        time.sleep(seconds)

    deferral.time = SimpleNamespace(monotonic_ns=time.monotonic_ns, sleep=sleep)


def defer_without_a_gpu():
    """Stands in for a GPU that has nothing queued, so that the hook defers gloo's receives too."""

    class Stream:
        def __init__(self, gpu, address, size):
            self._reached = ctypes.c_uint32.from_address(address + 8 * pages.REACHED)

        def is_capturing(self):
            return False

        def write(self, value):
            self._reached.value = value

    cuda.Stream, cuda.gpu_uuid = Stream, lambda _: "GPU-0"
    signals.start = lambda stages, gpu, start=signals.start: start(stages, 0)


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # trainers print
    faulthandler.register(signal.SIGTERM, chain=True)
    record_deferrals()
    if os.environ.get("TEST_DEFERS"):
        defer_without_a_gpu()
    distributed.init_process_group("nccl" if work.on_gpu else "gloo")
    commands = Commands()
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(getattr(commands, name)(**arguments)), file=answers)
