"""Carries a plan out."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from freeride_api import names
from freeride_api.fields import Json, Metadata
from freeride_operator import api
from freeride_operator.api import Api, ApiError, Kind, UnavailableError
from freeride_operator.cluster import Cluster
from freeride_operator.plan import HURRIED_GRACE_SECONDS, Event, Orphan, Plan, Refusal, backoff
from freeride_operator.pods import STOPPING_DEADLINE_SECONDS, Pod
from freeride_operator.templates import owned_by

_MAX_REFUSAL_SETBACKS = 6
_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)

log = logging.getLogger(__name__)


class Writer:
    """Each answer goes straight into the cache, so no plan repeats a write that a watch trails."""

    def __init__(self, client: Api, cluster: Cluster) -> None:
        self._api = client
        self._cluster = cluster

    async def write_status(self, kind: Kind, metadata: Metadata, status: Json) -> None:
        identity = {
            "name": metadata.name,
            "namespace": metadata.namespace,
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
        }
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": identity, "status": status}
        self._cluster.caches[kind].put(await self._api.replace(kind, body, "status"))

    async def act(
        self, kind: Kind, metadata: Metadata, plan: Plan[Any], earlier: Refusal | None
    ) -> Refusal | None:
        try:
            for pod in plan.delete:
                grace_seconds = HURRIED_GRACE_SECONDS if pod.uid in plan.hurried else None
                await self._delete(api.PODS, pod.namespace, pod.name, pod.uid, grace_seconds)
            for pod in plan.stop:
                await self._stop(pod)
            if plan.expired:
                await self._delete(kind, metadata.namespace, metadata.name, metadata.uid)
            for manifest in plan.create:
                if refusal := await self._create(manifest, earlier):
                    return refusal
            for orphan in plan.adopt:
                await self._adopt(kind, metadata, orphan)
            return None
        finally:
            for event in plan.events:
                await self._post(kind, metadata, event)

    async def _stop(self, pod: Pod) -> None:
        """A deadline that has passed is the one way to end a pod's containers and keep their logs."""
        deadline = {"spec": {"activeDeadlineSeconds": STOPPING_DEADLINE_SECONDS}}
        try:
            self._cluster.pods.put(
                await self._api.patch(api.PODS, pod.namespace, pod.name, pod.uid, deadline)
            )
        except ApiError as error:
            if error.status not in _REFUSED:
                raise
            log.warning("deleting pod %s/%s, which cannot be stopped: %s", pod.namespace, pod.name, error)
            await self._delete(api.PODS, pod.namespace, pod.name, pod.uid)

    async def _adopt(self, owner_kind: Kind, owner: Metadata, orphan: Orphan) -> None:
        kind = api.PODS if orphan.kind == "Pod" else api.SERVICES
        references = owned_by(owner, owner_kind.name, orphan.name, {})["ownerReferences"]
        changes = {"metadata": {"ownerReferences": references}}
        self._cluster.caches[kind].put(
            await self._api.patch(kind, owner.namespace, orphan.name, orphan.uid, changes)
        )

    async def _delete(
        self, kind: Kind, namespace: str, name: str, uid: str, grace_seconds: int | None = None
    ) -> None:
        try:
            answer = await self._api.delete(kind, namespace, name, uid, grace_seconds)
        except ApiError as error:
            if not error.is_outdated:
                raise
            answer = {}
        if answer.get("metadata", {}).get("deletionTimestamp"):
            self._cluster.caches[kind].put(answer)
        else:
            self._cluster.caches[kind].drop(uid)

    async def _create(self, manifest: Json, earlier: Refusal | None) -> Refusal | None:
        kind = api.PODS if manifest["kind"] == "Pod" else api.SERVICES
        try:
            created = await self._api.create(kind, manifest)
        except ApiError as error:
            count = earlier.count + 1 if earlier else 1
            retry_at = datetime.now(UTC).replace(microsecond=0) + backoff(min(count, _MAX_REFUSAL_SETBACKS))
            if kind is api.PODS and _is_invalid(error):
                return Refusal(f"spec.template does not make a valid pod: {error}", True, retry_at, count)
            return Refusal(
                f"cannot create a {kind.name.lower()}, and will try again: {error}", False, retry_at, count
            )
        if kind is api.PODS:
            self._cluster.created_pods.add(created["metadata"]["uid"])
        self._cluster.caches[kind].put(created)
        return None

    async def _post(self, kind: Kind, metadata: Metadata, event: Event) -> None:
        log.info("%s %s: %s: %s", kind.name, metadata.key, event.reason, event.message)
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        subject = {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid}
        body = {
            "metadata": {"generateName": f"{metadata.name}-", "namespace": metadata.namespace},
            "involvedObject": {"apiVersion": kind.api_version, "kind": kind.name} | subject,
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "freeride-operator"},
            "reportingComponent": f"{names.GROUP}/operator",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._api.create(api.EVENTS, body)
        except (ApiError, UnavailableError) as error:
            log.warning("lost the event %s of %s: %s", event.reason, metadata.key, error)


def _is_invalid(error: ApiError) -> bool:
    """Only built-in validation is final. Policies and webhooks use the same codes, and can change."""
    message = str(error)
    if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
        return message.startswith('Pod "')
    return error.status == HTTPStatus.BAD_REQUEST and "cannot be handled as a Pod" in message
