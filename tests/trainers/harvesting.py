"""What must hold for every trainer: bubbles are found and filled, and the losses do not change."""

import time
from contextlib import contextmanager

FORWARD_SECONDS = 0.01
PATIENCE_SECONDS = 120
SIDE_STEPS = 20


class Job:
    """A hooked job with a side task on its last device. It remembers its runs, to repeat them unhooked."""

    def __init__(self, rig):
        self.rig = rig
        self.device = rig.devices[-1]
        self.runs = []

    def run(self, evaluate=False):
        self.runs.append((evaluate, self.rig.ask("run", iterations=1, evaluate=evaluate)))

    def run_until(self, condition, evaluate=False):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, (
                f"gave up after {len(self.runs)} runs: {self.device.snapshot()}"
            )
            self.run(evaluate)

    def fill(self, evaluate=False):
        wanted = len(self.device.side_steps()) + SIDE_STEPS
        self.run_until(lambda: len(self.device.side_steps()) >= wanted, evaluate)

    def kinds(self):
        return {bubble.name for bubble in self.device.bubbles()}

    def has_trailing_bubble(self):
        """It lasts for the first stage's last backward pass, which takes two forward passes' time."""
        lengths = [each.end_ns - each.start_ns for each in self.device.bubbles() if each.name == "collective"]
        return sum(length > FORWARD_SECONDS * 1e9 for length in lengths) >= len(self.runs) / 2

    def compute(self, index):
        """When the ranks of a device computed, by their own clocks."""
        devices = len(self.rig.devices)
        return [span for _, ranks in self.runs for rank in ranks[index::devices] for span in rank["compute"]]


@contextmanager
def harvested(rig, trainer, *, by_itself=False, **options):
    rig.build(trainer, FORWARD_SECONDS, **options)
    job = Job(rig)
    try:
        if not by_itself:
            rig.attach()
        job.run_until(lambda: job.device.snapshot().offered_bytes)
        with job.device.side_task():
            job.fill()
            yield job
            _check_bubbles_and_side_work_avoid_compute(job)
    finally:
        rig.ask("detach")
    _check_losses(job, trainer, options)


def _check_bubbles_and_side_work_avoid_compute(job):
    for index, device in enumerate(job.rig.devices):
        bubbles, compute = device.bubbles(), job.compute(index)
        assert compute
        overlap_ns = sum(
            max(min(bubble.end_ns, end) - max(bubble.start_ns, start), 0)
            for bubble in bubbles
            for start, end in compute
        )
        # Not 0: a sidecar that runs late may read two ranks' markers out of order.
        assert overlap_ns <= 0.15 * sum(end - start for start, end in compute)
    compute, steps = job.compute(len(job.rig.devices) - 1), job.device.side_steps()
    # Some may: when a bubble ends early, a sidecar on a busy machine takes a while to end its grant.
    during_compute = sum(any(start < step < end for start, end in compute) for step in steps)
    assert during_compute <= len(steps) / 3


def _check_losses(job, trainer, options):
    job.rig.build(trainer, 0, **options)
    job.rig.ask("detach")
    hooked = [[rank["losses"] for rank in ranks] for _, ranks in job.runs]
    unhooked = [
        [rank["losses"] for rank in job.rig.ask("run", iterations=1, evaluate=evaluate)]
        for evaluate, _ in job.runs
    ]
    assert hooked == unhooked
    assert len({loss for run in hooked for rank in run for loss in rank[0]}) >= len(hooked)
