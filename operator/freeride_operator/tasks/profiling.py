"""Learns how much device memory a task needs, where its spec does not say."""

from freeride_api.quantity import MIB
from freeride_api.task import Placement, Profile, SideTask

# About what a CUDA context takes before any tensor.
_LEAST_BYTES = 512 * MIB
_MARGIN, _MARGIN_BYTES, _GRAIN_BYTES = 1.25, 128 * MIB, 64 * MIB
# Steps show that a task has settled. Without them, only time can.
_ITERATIVE_SECONDS, _IMPERATIVE_SECONDS = 2, 10
# Up to here, restarting a task that keeps no checkpoint loses little.
_YOUNG_SECONDS = 60


def wanted_bytes(task: SideTask, profile: Profile) -> tuple[int, bool]:
    """The quota to ask for, and whether that is only the least to be profiled under."""
    known = task.spec.gpu_memory_bytes or profile.quota_bytes
    if known:
        return known, False
    return max(_LEAST_BYTES, _with_margin(profile.exceeded_bytes)), True


def observed(profile: Profile | None, placement: Placement, *, succeeded: bool = False) -> Profile | None:
    if not placement.peak_memory_bytes:
        return profile
    profile = profile or Profile()
    peak = max(profile.peak_memory_bytes, placement.peak_memory_bytes)
    enough_seconds = _ITERATIVE_SECONDS if placement.step_seconds else _IMPERATIVE_SECONDS
    settled = placement.harvested_seconds >= enough_seconds
    known = profile.quota_bytes or (placement.profiling and (settled or succeeded))
    return profile.but(
        peak_memory_bytes=peak,
        step_seconds=placement.step_seconds or profile.step_seconds,
        gate=placement.gate or profile.gate,
        quota_bytes=_with_margin(max(peak, profile.exceeded_bytes)) if known else None,
    )


def outgrown(profile: Profile | None, placement: Placement) -> Profile:
    """The profile after a quota that we chose proved too small: the task is profiled again, with more."""
    profile = profile or Profile()
    return profile.but(quota_bytes=None, exceeded_bytes=max(profile.exceeded_bytes, placement.quota_bytes))


def was_near_quota(placement: Placement) -> bool:
    """Under MPS, an allocation past the quota looks like any other crash."""
    return placement.peak_memory_bytes >= 0.9 * placement.quota_bytes


def spare_bytes(task: SideTask, placement: Placement) -> int:
    """What a restart at the profiled quota would free, where a restart is harmless."""
    quota = task.status.profile.quota_bytes if task.status.profile else None
    harmless = task.spec.checkpoint is not None or placement.harvested_seconds < _YOUNG_SECONDS
    return max(placement.quota_bytes - quota, 0) if quota and placement.profiling and harmless else 0


def _with_margin(amount: int) -> int:
    return -(-int(amount * _MARGIN + _MARGIN_BYTES) // _GRAIN_BYTES) * _GRAIN_BYTES
