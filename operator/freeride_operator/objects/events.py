"""The Warning Events that tell what no object's status does."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.names import Reason
from freeride_operator.objects.charges import Charge
from freeride_operator.objects.pods import Trouble

# The kubelet tries these again and again. A volume may well take minutes to attach, so that never counts.
_RETRIED = ("FailedMount", "FailedMapVolume", "FailedCreatePodSandBox")
_SET_UP = (*_RETRIED, "FailedAttachVolume")
_LASTING = timedelta(seconds=14)


@dataclass(frozen=True, slots=True)
class RefusedPod:
    """A pod that another controller could not create, because a ResourceQuota was full."""

    namespace: str
    controller: str
    charge: Charge
    first_at: datetime
    last_at: datetime


@dataclass(frozen=True, slots=True)
class FailedSetUp:
    """A volume or sandbox that the kubelet could not set up. The pod's status says only ContainerCreating."""

    pod_uid: str
    trouble: Trouble


WarningEvent = RefusedPod | FailedSetUp


def parse_event(event: Json) -> WarningEvent | None:
    subject, message = event["involvedObject"], event.get("message", "")
    first = event.get("firstTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    last = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp") or first
    first_at, last_at = (datetime.fromisoformat(each).replace(microsecond=0) for each in (first, last))
    if subject.get("kind") == "Pod" and event.get("reason") in _SET_UP:
        lasting = event["reason"] in _RETRIED and last_at - first_at >= _LASTING
        # A busy kubelet gives this once or twice for volumes that are in order.
        if "failed to sync" in message and not lasting:
            return None
        trouble = Trouble(Reason.CONTAINER_CANNOT_START, f"cannot start: {message[:400]}", lasting=lasting)
        return FailedSetUp(subject.get("uid", ""), trouble)
    if subject.get("apiVersion") != names.API_VERSION and (charge := Charge.from_refusal(message)):
        return RefusedPod(event["metadata"]["namespace"], subject.get("name", ""), charge, first_at, last_at)
    return None
