"""What the job planner needs to know about a Service."""

from dataclasses import dataclass

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.matching import owner_of


@dataclass(frozen=True, slots=True)
class Service:
    """A Service that has a job's label."""

    namespace: str
    name: str
    uid: str
    owner_uid: str = ""
    orphan: bool = False

    @classmethod
    def from_json(cls, body: Json) -> "Service":
        metadata, owner = body["metadata"], owner_of(body["metadata"])
        ours = metadata["labels"][names.JOB_LABEL] == metadata["name"]
        orphan = ours and not metadata.get("ownerReferences") and "deletionTimestamp" not in metadata
        return cls(
            metadata["namespace"], metadata["name"], metadata["uid"], owner.uid if owner else "", orphan
        )
