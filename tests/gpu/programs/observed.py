"""A trainer of the given kind that knows nothing of FreeRide. It prints its result, and for each round
when it had queued its work, when that had ended, and when it had slept.
"""

import json
import sys
import time

ROUNDS, SLEEP_SECONDS, SPIN_CYCLES = 25, 0.03, 40_000_000


def model_and_step():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(16 * 30 * 30, 10)
    ).cuda()
    torch.backends.cudnn.deterministic = True
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(64, 3, 32, 32).cuda()

    def step():
        optimizer.zero_grad(set_to_none=False)
        model(batch).square().mean().backward()
        optimizer.step()

    return torch, step, lambda: sum(each.double().sum().item() for each in model.parameters())


def eager():
    torch, step, result = model_and_step()
    return lambda _: (step(), torch.cuda._sleep(SPIN_CYCLES)), torch.cuda.synchronize, result


def streams():
    """The long work is on one of several streams, and the last launch on another."""
    torch, step, result = model_and_step()
    others = [torch.cuda.Stream() for _ in range(4)]

    def queue(number):
        with torch.cuda.stream(others[number % 4]):
            torch.cuda._sleep(SPIN_CYCLES)
        step()

    return queue, torch.cuda.synchronize, result


def graphs():
    """Each round captures anew, with a pause, while the observer is asking about earlier work."""
    torch, step, result = model_and_step()
    stream, kept = torch.cuda.Stream(), []
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream)
    step()

    def queue(number):
        graph = torch.cuda.CUDAGraph()
        torch.cuda._sleep(SPIN_CYCLES // 4)
        time.sleep(0.003)
        graph.capture_begin(capture_error_mode=("global", "thread_local", "relaxed")[number % 3])
        step()
        time.sleep(0.004)
        torch.cuda._sleep(SPIN_CYCLES)
        graph.capture_end()
        graph.replay()
        kept.append(graph)

    return queue, torch.cuda.synchronize, result


def jax():
    import jax

    @jax.jit
    def step(weights):
        for _ in range(16):
            weights = jax.numpy.tanh(weights @ weights / 64)
        return weights

    state = [jax.random.normal(jax.random.key(0), (6144, 6144))]
    assert jax.default_backend() == "gpu"

    def queue(_):
        state[0] = step(state[0])

    return queue, lambda: state[0].block_until_ready(), lambda: float(state[0][0].sum())


def cupy():
    """The long work is on a stream that is destroyed at once, or on the thread's own."""
    import cupy

    source = 'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }'
    spin, total = cupy.RawKernel(source, "spin"), cupy.zeros(8)

    def queue(number):
        total.__iadd__(number)
        with cupy.cuda.Stream(non_blocking=True) if number % 2 else cupy.cuda.Stream.ptds:
            spin((1,), (1,), (cupy.int64(SPIN_CYCLES),))

    return queue, cupy.cuda.runtime.deviceSynchronize, lambda: float(total.sum())


def main(queue, wait, result):
    rounds = []
    for number in range(ROUNDS):
        queue(number)
        queued_ns = time.monotonic_ns()
        wait()
        ended_ns = time.monotonic_ns()
        time.sleep(SLEEP_SECONDS)
        rounds.append((queued_ns, ended_ns, time.monotonic_ns()))
    print(json.dumps({"result": result(), "rounds": rounds[3:]}))


if __name__ == "__main__":
    main(*globals()[sys.argv[1]]())
