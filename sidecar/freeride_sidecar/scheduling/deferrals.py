"""How long a stage's receives may be posted late."""

from freeride.pages import ASK_US
from freeride_sidecar.scheduling.guard import Guard
from freeride_sidecar.scheduling.stage import Stage
from freeride_sidecar.scheduling.wake_ups import NEVER

ASK_NS = ASK_US * 1000
_SHORTEST_NS = 1_000_000


def advice_ns(stage: Stage, guard: Guard, lead_ns: int) -> dict[int, int]:
    """By key, for the next iterations. `ASK_NS` has the hook ask each time."""
    return {
        key: ASK_NS if stage.should_ask(key) else _length_ns(stage, guard, key, lead_ns)
        for key in stage.deferrable
    }


def answer_ns(stage: Stage, guard: Guard, key: int, lead_ns: int) -> int:
    """For the wait that has just opened."""
    return _length_ns(stage, guard, key, lead_ns, stage.inferred.sure_ns if stage.inferred else None)


def _length_ns(stage: Stage, guard: Guard, key: int, lead_ns: int, inferred_ns: int | None = None) -> int:
    sure_ns = stage.predictor.least_ns(key)
    if stage.predictor.is_uneven(key):
        if guard.patience_ns >= NEVER:  # the budget could not pay for an overshoot
            return 0
        sure_ns = sure_ns // 2 if inferred_ns is None else inferred_ns
    length_ns = min(int(sure_ns * guard.part) - lead_ns, sure_ns - stage.transfers.lead_ns(key, lead_ns))
    return length_ns if length_ns >= _SHORTEST_NS else 0
