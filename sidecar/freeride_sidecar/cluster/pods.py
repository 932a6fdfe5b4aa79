"""What the sidecar needs to know of a pod."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.matching import Owner, main_container, owner_of


@dataclass(frozen=True)
class Pod:
    """The fields of a pod that the sidecar reads."""

    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    owner: Owner | None
    main_container: str
    # Container IDs by name. The runtime reports one only once its own start-up code has left the cgroup.
    running: Mapping[str, str]
    exited: bool  # the main container has ended, or never will start
    finished: bool
    deleting: bool
    grace_seconds: int
    runtime_class: str | None = None
    notice: str = ""  # it changes when the pod's placement has
    own_device: bool = False  # a side pod that is not in bubbles

    @classmethod
    def from_json(cls, pod: Json) -> Self:
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        main = main_container(pod)
        containers = {each["name"]: each for each in status.get("containerStatuses", ())}
        finished = status.get("phase") in ("Succeeded", "Failed")
        owner, notice = (
            owner_of(metadata),
            metadata.get("annotations", {}).get(names.PLACEMENT_ANNOTATION, ""),
        )
        limits = {name for each in spec["containers"] for name in each.get("resources", {}).get("limits", ())}
        has_device = any(backend.trainer_resource in limits for backend in names.Backend)
        return cls(
            uid=metadata["uid"],
            namespace=metadata["namespace"],
            name=metadata["name"],
            labels=metadata.get("labels", {}),
            owner=owner,
            main_container=main,
            running={
                name: each["containerID"]
                for name, each in containers.items()
                if not finished and "running" in each.get("state", {}) and "containerID" in each
            },
            exited=finished or "terminated" in containers.get(main, {}).get("state", {}),
            finished=finished,
            deleting="deletionTimestamp" in metadata,
            grace_seconds=metadata.get("deletionGracePeriodSeconds")
            or spec.get("terminationGracePeriodSeconds", 30),
            runtime_class=spec.get("runtimeClassName"),
            notice=notice,
            own_device=has_device and not notice and owner is not None and owner.kind == names.TASK_KIND,
        )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"
