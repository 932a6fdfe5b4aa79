"""The ways of running a side task that the benchmark compares."""

from enum import StrEnum


class Mode(StrEnum):
    """A way of sharing the device that the benchmark compares."""

    ALWAYS_ON = "always-on"
    MPS_PRIORITY = "mps-priority"  # always on, below the trainer's priority on one MPS server
    SIGNALS = "signals"  # the paper's imperative way: stopped as each bubble ends
    STEP_GATE = "step-gate"  # the paper's iterative way
    ITERATIVE = "iterative"
    IMPERATIVE = "imperative"

    @property
    def ours(self) -> bool:
        """With the launch gate, the slowdown guard and deferred receives."""
        return self in (Mode.ITERATIVE, Mode.IMPERATIVE)

    @property
    def follows_bubbles(self) -> bool:
        return self not in (Mode.ALWAYS_ON, Mode.MPS_PRIORITY)

    @property
    def uses_sdk(self) -> bool:
        return self in (Mode.STEP_GATE, Mode.ITERATIVE)


class TaskName(StrEnum):
    """A reference side task, by its module's name."""

    RESNET18 = "resnet18"
    RESNET50 = "resnet50"
    VGG19 = "vgg19"
    PAGERANK = "pagerank"
    GRAPH_SGD = "graph_sgd"
    WATERMARK = "watermark"
