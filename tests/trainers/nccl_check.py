"""Two NCCL ranks on one GPU must train to identical losses, hooked and not.

Run it from the checkout: python -m tests.trainers.nccl_check

Each rank has a sidecar of its own, which reads the GPU's markers. The side task uses no GPU: it is there so
that receives are deferred, as they are in a harvest.
"""

import argparse
import os
from contextlib import ExitStack

from tests.trainers.rig import Rig

FORWARD_SECONDS = 0.01
WARM_UP, ITERATIONS = 7, 8


def over_nccl(rank):
    return {
        "TEST_DEVICE": "cuda",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0"),
        # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
        "NCCL_HOSTID": f"host{rank}",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }


def losses_of(rig, iterations):
    return [losses for rank in rig.ask("run", iterations=iterations) for losses in rank["losses"]]


def hooking_changes_nothing(rig, schedule):
    rig.build("torch", 0, schedule=schedule)
    unhooked = losses_of(rig, WARM_UP) + losses_of(rig, ITERATIONS)
    rig.build("torch", FORWARD_SECONDS, schedule=schedule)
    rig.attach()
    hooked = losses_of(rig, WARM_UP)
    with ExitStack() as stack:
        for device in rig.devices:
            stack.enter_context(device.side_task())
        hooked += losses_of(rig, ITERATIONS)
        snapshots = [device.snapshot() for device in rig.devices]
    rig.ask("detach")
    print(f"{schedule}: {sum(map(len, hooked))} losses {'identical' if hooked == unhooked else 'DIFFER'}")
    for device, seen in zip(rig.devices, snapshots, strict=True):
        bubbles = ", ".join(f"{bubble.kind} {bubble.seconds * 1e3:.0f} ms" for bubble in seen.bubbles)
        print(f"  stages {seen.stages}: {seen.state}, {len(device.side_steps())} side steps; {bubbles}")
    return hooked == unhooked and any(device.side_steps() for device in rig.devices)


def other_streams_hide_bubbles(rig):
    rig.build("torch", FORWARD_SECONDS, schedule="1F1B", other_stream_seconds=0.5)
    rig.attach()
    rig.ask("run", iterations=5)
    share = max(device.snapshot().bubble_share for device in rig.devices)
    rig.ask("detach")
    print(f"With another stream busy throughout: {share:.1%} bubbles")
    return share < 0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse over gloo")
    on_gpu = not parser.parse_args().cpu
    with Rig(2, environment=over_nccl if on_gpu else lambda _: {}) as rig:
        passed = [hooking_changes_nothing(rig, schedule) for schedule in ("1F1B", "Interleaved1F1B")]
        if on_gpu:
            passed.append(other_streams_hide_bubbles(rig))
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
