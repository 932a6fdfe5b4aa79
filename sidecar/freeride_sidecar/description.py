"""Takes the snapshot of one device."""

from collections.abc import Iterable

from freeride_sidecar.arbiter import Arbiter
from freeride_sidecar.devices import Device
from freeride_sidecar.memory import Memory
from freeride_sidecar.rider import Rider
from freeride_sidecar.snapshot import DeviceSnapshot, DeviceState
from freeride_sidecar.tenancy import Tenancy


def describe(
    device: Device, tenancy: Tenancy, arbiter: Arbiter, memory: Memory, riders: Iterable[Rider]
) -> DeviceSnapshot:
    state, trainer = tenancy.state(arbiter.warm), tenancy.trainer
    accounts, guard = arbiter.accounts, arbiter.guard
    offers = state in (DeviceState.READY, DeviceState.MEASURING)
    return DeviceSnapshot(
        index=device.index,
        id=device.id,
        model=device.model,
        state=state,
        message=tenancy.message(state),
        total_bytes=device.total_bytes,
        offered_bytes=memory.offer_bytes(tenancy.harvest) if offers else 0,
        trainer_peak_bytes=memory.trainer_peak_bytes,
        owner=trainer.owner if trainer else None,
        job=trainer.job if trainer else None,
        stages=tuple(sorted({stage for rank in tenancy.ranks.values() for stage in rank.stages})),
        iterations=accounts.iterations,
        iteration_seconds=accounts.iteration_seconds(),
        bubbles=accounts.bubbles(),
        bubble_share=accounts.bubble_share(),
        max_slowdown=guard.budget,
        slowdown=guard.slowdown,
        time_increase=guard.time_increase,
        training_seconds=accounts.training_ns / 1e9,
        bubble_seconds=accounts.bubble_ns / 1e9,
        harvested_seconds=accounts.harvested_ns / 1e9,
        unharvested_seconds=accounts.unharvested_seconds(),
        resume_latencies_seconds=tuple(ns / 1e9 for ns in accounts.resume_latencies_ns),
        tasks=tuple(rider.snapshot() for rider in riders),
    )
