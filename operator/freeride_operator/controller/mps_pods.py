"""Replaces each node's MPS pod after an upgrade, once that would end no client.

The DaemonSet is `OnDelete`, and `helm upgrade --wait` waits until it counts every pod as updated. So a pod
that has to stay is labelled with the new revision, and a label of ours keeps the one that it really runs.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum, auto

from freeride_api import names
from freeride_api.client import Api, ApiError
from freeride_api.kinds import PODS, Kind
from freeride_operator.objects.pods import Pod

log = logging.getLogger(__name__)

_REVISIONS = Kind("ControllerRevision", "apps/v1", "controllerrevisions")
_SELECTOR = {"app.kubernetes.io/name": "freeride", "app.kubernetes.io/component": "mps"}
_REVISION_LABEL = "controller-revision-hash"
_PERIOD_SECONDS = 3


class Step(Enum):
    """What to do with an outdated MPS pod."""

    REPLACE = auto()
    KEEP = auto()  # and have the DaemonSet count it as updated


def steps(mps_pods: Iterable[Pod], revision: str, pods: Collection[Pod]) -> Iterator[tuple[Pod, Step]]:
    outdated = [
        pod
        for pod in mps_pods
        if {pod.labels.get(_REVISION_LABEL), pod.labels.get(names.RUNS_REVISION_LABEL, revision)}
        != {revision}
    ]
    in_use = {pod.node for pod in pods if _is_client(pod)} if outdated else set()
    for pod in outdated:
        current = pod.labels.get(names.RUNS_REVISION_LABEL) == revision  # after a rollback
        if not (current or pod.delete_by or (pod.running and pod.node in in_use)):
            yield pod, Step.REPLACE
        elif pod.labels.get(_REVISION_LABEL) != revision:
            yield pod, Step.KEEP


async def keep_current(
    api: Api, namespace: str, pods: Mapping[str, Pod], catch_up: Callable[[], Awaitable[None]]
) -> None:
    """`pods` is the live cache of all pods. Every step is idempotent, so two operators may both take it."""
    while True:
        await asyncio.sleep(_PERIOD_SECONDS)
        try:
            if not _mps_pods(namespace, pods.values()):
                continue
            revision = await asyncio.to_thread(_latest_revision, api, namespace)
            if revision and any(steps(_mps_pods(namespace, pods.values()), revision, pods.values())):
                await catch_up()  # a client that the cache has yet to hear of would be ended
                for pod, step in list(steps(_mps_pods(namespace, pods.values()), revision, pods.values())):
                    await asyncio.to_thread(_take, api, pod, step, revision)
        except ApiError as error:
            log.warning("cannot bring the MPS pods up to date: %s", error)


def _mps_pods(namespace: str, pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.namespace == namespace and _SELECTOR.items() <= pod.labels.items()]


def _is_client(pod: Pod) -> bool:
    return not pod.finished and any(
        name == names.MPS_RESOURCE or name.startswith(names.SLOT_RESOURCE_PREFIX) for name in pod.requests
    )


def _latest_revision(api: Api, namespace: str) -> str:
    selector = ",".join(f"{key}={value}" for key, value in _SELECTOR.items())
    revisions = api.read(_REVISIONS.path(namespace), {"labelSelector": selector})["items"]
    latest = max(revisions, key=lambda each: each["revision"], default=None)
    return latest["metadata"]["labels"][_REVISION_LABEL] if latest else ""


def _take(api: Api, pod: Pod, step: Step, revision: str) -> None:
    if step is Step.REPLACE:
        log.info("replacing the outdated MPS pod %s on %s", pod.name, pod.node)
        api.delete(PODS, pod.namespace, pod.name, pod.uid)
        return
    log.info("keeping the MPS pod %s on %s until its clients have ended", pod.name, pod.node)
    body = api.read(PODS.path(pod.namespace, pod.name))
    labels = body["metadata"]["labels"]
    labels.setdefault(names.RUNS_REVISION_LABEL, labels[_REVISION_LABEL])
    labels[_REVISION_LABEL] = revision
    api.replace(PODS, body)
