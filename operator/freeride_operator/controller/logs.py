"""Reads the ends of side pods' logs: before a deletion, and for the progress of a pod on its own device."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta

from freeride_api.client import Api, ApiError
from freeride_api.kinds import PODS
from freeride_operator.objects.logs import LogEnd
from freeride_operator.objects.pods import Pod

_QUERY = {"tailLines": "200", "limitBytes": str(1 << 20), "timestamps": "true"}
# Enough to find a report among all that a program prints between two reads.
_FOLLOWING = {"tailLines": "10000", "limitBytes": str(4 << 20)}
_KILLED_CODE = 137
_ROUNDING = timedelta(seconds=1)
_REMEMBERED_PODS = 4096
_PERIOD_SECONDS = 3
_PAUSE_SECONDS = 0.05  # between reads
_PATIENCE_SECONDS = 2

log = logging.getLogger(__name__)


class Logs:
    """The latest end of each side pod's log, which is remembered for a while after the pod has gone."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self._changed = changed  # is given the UID of the pod's task
        self._ends: OrderedDict[tuple[str, str], LogEnd] = OrderedDict()
        self._final: set[tuple[str, str]] = set()

    def of(self, namespace: str, pod: str) -> LogEnd:
        return self._ends.get((namespace, pod), LogEnd())

    def pod_changed(self, pod: Pod) -> None:
        """The kubelet puts a failed container's last lines in its status, even as its pod is deleted."""
        key = (pod.namespace, pod.name)
        if pod.exit is None or key in self._final:
            return
        is_late = (
            pod.delete_by is not None and pod.grace_seconds > 0 and pod.exit.at >= pod.delete_by - _ROUNDING
        )
        if is_late and pod.exit.code == _KILLED_CODE:
            self._keep(pod, replace(self.of(*key), killed=True))
        if pod.exit.output:
            self._keep(pod, self.of(*key).ended(pod.exit.output))
            self._final.add(key)

    async def read(self, api: Api, pod: Pod, *, following: bool = False) -> None:
        key, path = (pod.namespace, pod.name), f"{PODS.path(pod.namespace, pod.name)}/log"
        if key in self._final or not (pod.at_work or pod.exit):
            return
        query = _QUERY | {"container": pod.main_container}
        since = self.of(*key).stamp
        query |= (_FOLLOWING if following or since else {}) | ({"sinceTime": since} if since else {})
        try:
            text = await asyncio.to_thread(api.read_text, path, query, _PATIENCE_SECONDS)
            if key not in self._final:
                self._keep(pod, self.of(*key).continued(text))
        except (ApiError, ValueError) as error:
            log.info("cannot read the log of pod %s/%s: %s", pod.namespace, pod.name, error)

    async def follow(self, api: Api, pods: Callable[[], Iterable[Pod]]) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            for pod in list(pods()):
                await self.read(api, pod, following=True)
                await asyncio.sleep(_PAUSE_SECONDS)

    def _keep(self, pod: Pod, end: LogEnd) -> None:
        key, earlier = (pod.namespace, pod.name), self.of(pod.namespace, pod.name)
        self._ends[key] = end
        self._ends.move_to_end(key)
        if len(self._ends) > _REMEMBERED_PODS:
            self._final.discard(self._ends.popitem(last=False)[0])
        if end != earlier and pod.owner:
            self._changed(pod.owner.uid)
