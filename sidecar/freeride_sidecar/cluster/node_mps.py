"""The sidecar's side of MPS: which daemons the node needs, and which of them each container gets.

Each GPU has a daemon of its own, so that a fault or a hang reaches no other GPU. A `Shared` trainer is one
client on all its GPUs, so it gets a daemon for itself, which its side pods join.
"""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from freeride_api.node import MpsReport
from freeride_sidecar.host.mps import MpsControl
from freeride_sidecar.host.mps_pipes import TRAINER_PREFIX, MpsPipes

logger = logging.getLogger(__name__)

# The kubelet admits no pod while it waits for us.
_START_SECONDS = 5.0
# The kubelet lists a pod's holdings only some time after it has asked for them.
_UNLISTED_SECONDS = 60.0
_PROBE_SECONDS = 3.0


class NodeMps:
    """Asks the MPS pod for daemons, and says which one serves a GPU."""

    def __init__(self, pipes: MpsPipes, start_seconds: float = _START_SECONDS) -> None:
        self._pipes, self._start_seconds = pipes, start_seconds
        self._lock = threading.Lock()
        self._daemons: Mapping[str, str] = {}  # by GPU in use
        self._probed_at = -_PROBE_SECONDS
        self.report: MpsReport | None = None
        self.pod_is_ending = False

    @property
    def _has_one_daemon(self) -> bool:
        """An MPS pod of release 0.1.0 stays through an upgrade while it has clients."""
        return self._pipes.listens("") and not self._pipes.supervised

    @property
    def needs_holders(self) -> bool:
        return any(name.startswith(TRAINER_PREFIX) for name in self._pipes.wanted())

    def start_for_trainer(self, mps_id: str) -> Path | None:
        """The pipe directory of a new daemon. None if there is none: the trainer must start all the same."""
        if self._has_one_daemon:
            return self._pipes.root
        if not self._pipes.supervised:
            return None
        name = f"{TRAINER_PREFIX}{mps_id}-{time.time_ns()}"
        with self._lock:
            if earlier := self.daemon_of_trainer(mps_id):
                self._pipes.unwant(earlier)
            self._pipes.want(name)
        give_up_at = time.monotonic() + self._start_seconds
        while not self._pipes.listens(name):
            if time.monotonic() > give_up_at or self._pipes.problem(name):
                logger.error(
                    "a Shared trainer starts without MPS", extra={"error": self._pipes.problem(name)}
                )
                self._pipes.unwant(name)
                return None
            time.sleep(0.02)
        return self._pipes.root / name

    def daemon_of_trainer(self, mps_id: str | None) -> str | None:
        """The name of its pipe directory in the folder."""
        if mps_id is not None and self._has_one_daemon:
            return ""
        prefix = f"{TRAINER_PREFIX}{mps_id}-"
        return next((name for name in self._pipes.wanted() if name.startswith(prefix)), None)

    def follow(self, gpus: Mapping[str, str | None], held_ids: Collection[str] | None) -> None:
        """`gpus` are those in use, each with the ID that its trainer holds, if that is Shared.

        `held_ids` are those of all unfinished pods, or None if they are not known.
        """
        with self._lock:
            if self._has_one_daemon:
                self._daemons = dict.fromkeys(gpus, "")
                return
            daemons = {gpu: self.daemon_of_trainer(mps_id) or gpu for gpu, mps_id in gpus.items()}
            wanted, needed = self._pipes.wanted(), set(daemons.values())
            for name in needed - wanted:
                self._pipes.want(name)
            for name in wanted - needed:
                if not _is_held(name, held_ids):
                    self._pipes.unwant(name)
            self._daemons = daemons

    def control_of(self, gpu: str) -> MpsControl | None:
        name = self._daemons.get(gpu)
        return None if name is None else MpsControl(self._pipes.root / name)

    def release(self, pids: frozenset[int]) -> bool:
        return self._pipes.release(pids)

    def problem(self, gpu: str) -> str:
        """Why a side pod would find no daemon now. `report` tells of what concerns the whole node."""
        name = self._daemons.get(gpu)
        if name is None or self._pipes.listens(name) or not self._pipes.supervised:
            return ""
        if complaint := self._pipes.problem(name):
            return f"its MPS daemon failed ({complaint}); see the log of this node's freeride-mps pod"
        return "its MPS daemon is starting"

    def probe(self) -> None:
        """Renews `report`."""
        if self.pod_is_ending:
            problem = "this node's freeride-mps pod is ending, which it does once its clients have"
        elif self._pipes.supervised:
            problem = ""
        elif not self._pipes.listens(""):
            problem = "this node's freeride-mps pod does not run"
        elif time.monotonic() < self._probed_at + _PROBE_SECONDS:
            return
        else:
            self._probed_at = time.monotonic()
            silent = "the MPS control daemon does not answer; see this node's freeride-mps pod"
            problem = "" if MpsControl(self._pipes.root).alive() else silent
        self.report = MpsReport(healthy=not problem, message=problem)


def _is_held(name: str, held_ids: Collection[str] | None) -> bool:
    if not name.startswith(TRAINER_PREFIX):
        return False
    mps_id, _, made_ns = name.removeprefix(TRAINER_PREFIX).partition("-")
    young = time.time_ns() < int(made_ns) + _UNLISTED_SECONDS * 1e9
    return young or held_ids is None or mps_id in held_ids
