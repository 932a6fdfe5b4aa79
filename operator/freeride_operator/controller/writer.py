"""Turns a plan into requests."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from freeride_api import names
from freeride_api.client import Api, ApiError
from freeride_api.fields import Json, Metadata
from freeride_api.kinds import EVENTS, PODS, SERVICES, TASKS, Kind
from freeride_operator.controller.cluster import Cluster
from freeride_operator.kube.lease import Lease
from freeride_operator.objects.pods import STOPPING_DEADLINE_SECONDS, Pod
from freeride_operator.objects.services import Service
from freeride_operator.objects.templates import owned_by
from freeride_operator.plan import HURRIED_GRACE_SECONDS, Event, Plan, Refusal, backoff

_MAX_REFUSAL_SETBACKS = 6
_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)

log = logging.getLogger(__name__)


class Writer:
    """Writes under the lease. Each answer goes straight into the cache, so no plan repeats a write."""

    def __init__(self, api: Api, lease: Lease, cluster: Cluster) -> None:
        self._api, self._lease, self._cluster = api, lease, cluster

    async def write_status(self, kind: Kind, metadata: Metadata, status: Json) -> None:
        identity = _identity(metadata) | {"resourceVersion": metadata.resource_version}
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": identity, "status": status}
        self._cluster.caches[kind].put(await self._send(lambda: self._api.replace(kind, body, "status")))

    async def act(
        self, kind: Kind, metadata: Metadata, plan: Plan[Any], earlier: Refusal | None
    ) -> Refusal | None:
        """Does all of a plan but its status. Stops at the first object that the API server refuses."""
        try:
            for pod in plan.delete:
                if kind is TASKS and pod not in plan.hurried and self._cluster.can_hear(pod.node):
                    await self._cluster.logs.read(self._api, pod)
                await self._delete(PODS, pod, HURRIED_GRACE_SECONDS if pod in plan.hurried else None)
            for pod in plan.stop:
                await self._stop(pod)
            for pod, annotations in plan.annotate:
                await self._patch(PODS, pod, {"metadata": {"annotations": annotations}})
            if plan.expired:
                await self._delete(kind, metadata)
            for manifest in plan.create:
                if refusal := await self._create(manifest, earlier):
                    return refusal
            for orphan in plan.adopt:
                references = owned_by(metadata, kind.name, orphan.name, {})["ownerReferences"]
                changes = {"metadata": {"ownerReferences": references}}
                await self._patch(PODS if isinstance(orphan, Pod) else SERVICES, orphan, changes)
            return None
        finally:
            for event in plan.events:
                await self._post(kind, metadata, event)

    async def _send(self, request: Callable[[], Json]) -> Json:
        return await asyncio.to_thread(self._lease.write, request)

    async def _patch(self, kind: Kind, it: Pod | Service, changes: Json) -> None:
        answer = await self._send(lambda: self._api.patch(kind, it.namespace, it.name, it.uid, changes))
        self._cluster.caches[kind].put(answer)

    async def _stop(self, pod: Pod) -> None:
        """Ends a pod's containers and keeps their logs, which only a deadline that has passed can do."""
        try:
            await self._patch(PODS, pod, {"spec": {"activeDeadlineSeconds": STOPPING_DEADLINE_SECONDS}})
        except ApiError as error:
            if error.status not in _REFUSED:
                raise
            log.warning("deleting pod %s/%s, which cannot be stopped: %s", pod.namespace, pod.name, error)
            await self._delete(PODS, pod)

    async def _delete(self, kind: Kind, it: Pod | Metadata, grace_seconds: int | None = None) -> None:
        try:
            answer = await self._send(
                lambda: self._api.delete(kind, it.namespace, it.name, it.uid, grace_seconds)
            )
        except ApiError as error:
            if not error.is_outdated:
                raise
            answer = {}
        if answer.get("metadata", {}).get("deletionTimestamp"):
            self._cluster.caches[kind].put(answer)
        else:
            self._cluster.caches[kind].drop(it.uid)

    async def _create(self, manifest: Json, earlier: Refusal | None) -> Refusal | None:
        kind = PODS if manifest["kind"] == PODS.name else SERVICES
        try:
            created = await self._send(lambda: self._api.create(kind, manifest))
        except ApiError as error:
            if error.status is None:
                raise
            count = earlier.count + 1 if earlier else 1
            retry_at = datetime.now(UTC).replace(microsecond=0) + backoff(min(count, _MAX_REFUSAL_SETBACKS))
            if kind is PODS and _is_invalid(error):
                return Refusal(f"spec.template does not make a valid pod: {error}", True, retry_at, count)
            message = f"cannot create a {kind.name.lower()}, and will try again: {error}"
            return Refusal(message, False, retry_at, count)
        if kind is PODS:
            self._cluster.created_pods.add(created["metadata"]["uid"])
        self._cluster.caches[kind].put(created)
        return None

    async def _post(self, kind: Kind, metadata: Metadata, event: Event) -> None:
        log.info("%s %s: %s: %s", kind.name, metadata.key, event.reason, event.message)
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        body = {
            "metadata": {"generateName": f"{metadata.name}-", "namespace": metadata.namespace},
            "involvedObject": {"apiVersion": kind.api_version, "kind": kind.name} | _identity(metadata),
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "freeride-operator"},
            "reportingComponent": f"{names.GROUP}/operator",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._send(lambda: self._api.create(EVENTS, body))
        except ApiError as error:
            log.warning("lost the event %s of %s: %s", event.reason, metadata.key, error)


def _identity(metadata: Metadata) -> Json:
    return {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid}


def _is_invalid(error: ApiError) -> bool:
    """Whether built-in validation refused it. Policies and webhooks use the same codes, but can change."""
    message = str(error)
    if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
        return message.startswith('Pod "')
    return error.status == HTTPStatus.BAD_REQUEST and "cannot be handled as a Pod" in message
