"""Reads the ends of side pods' logs: before a deletion, and for the progress of a pod on its own device."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace

from freeride_api.client import Api, ApiError
from freeride_api.kinds import PODS
from freeride_operator.objects.logs import LogEnd
from freeride_operator.objects.pods import Pod

_QUERY = {"tailLines": "200", "limitBytes": str(1 << 20), "timestamps": "true"}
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
        if pod.exit and pod.exit.output:
            self._keep(pod, LogEnd.from_text(pod.exit.output))
            self._final.add((pod.namespace, pod.name))

    async def read(self, api: Api, pod: Pod) -> None:
        key, path = (pod.namespace, pod.name), f"{PODS.path(pod.namespace, pod.name)}/log"
        if key in self._final or not (pod.at_work or pod.exit):
            return
        try:
            query = _QUERY | {"container": pod.main_container}
            text = await asyncio.to_thread(api.read_text, path, query, _PATIENCE_SECONDS)
            end = LogEnd.from_text(text, stamped=True)
        except (ApiError, ValueError) as error:
            log.info("cannot read the log of pod %s/%s: %s", pod.namespace, pod.name, error)
            return
        if key not in self._final:
            self._keep(pod, end)

    async def follow(self, api: Api, pods: Callable[[], Iterable[Pod]]) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            for pod in list(pods()):
                await self.read(api, pod)
                await asyncio.sleep(_PAUSE_SECONDS)

    def _keep(self, pod: Pod, end: LogEnd) -> None:
        key, earlier = (pod.namespace, pod.name), self.of(pod.namespace, pod.name)
        self._ends[key] = end = replace(end, report=end.report or earlier.report)
        self._ends.move_to_end(key)
        if len(self._ends) > _REMEMBERED_PODS:
            self._final.discard(self._ends.popitem(last=False)[0])
        if end != earlier and pod.owner:
            self._changed(pod.owner.uid)
