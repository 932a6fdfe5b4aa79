"""The models that the resources are built from."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from freeride_api.validation import checked_by, rule

Json = dict[str, Any]

# As compact JSON. The chart's admission policy has the same figure.
TEMPLATE_LIMIT_BYTES = 128 * 1024


class Model(BaseModel):
    """Unknown fields are ignored, so that parts of different versions can read each other during upgrades."""

    model_config = ConfigDict(
        alias_generator=lambda name: to_camel(name).replace("Uid", "UID"),
        populate_by_name=True,
        frozen=True,
        use_attribute_docstrings=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


Seconds = Annotated[int, Field(le=2**31 - 1)]


class Requirement(Model):
    model_config = checked_by(
        rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
            "values",
        )
    )

    key: str
    """The label's name."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to `values`."""
    values: tuple[str, ...] = ()
    """For `In` and `NotIn`."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    match_labels: dict[str, str] = {}
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[tuple[Requirement, ...], Field(max_length=64)] = ()
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in plain words."""
    observed_generation: int
    """The generation of the spec that it describes."""
    last_transition_time: datetime
    """When `status` last changed."""


Conditions = Annotated[
    tuple[Condition, ...],
    Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]


class RunStatus(Model):
    """What the statuses of jobs and side tasks have in common."""

    phase: str | None = None
    """`Pending`, `Running`, `Restarting` (jobs only), `Suspended`, `Complete` or `Failed`."""
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    conditions: Conditions = ()
    """See [troubleshooting](troubleshooting.md) for every type and reason."""
    start_time: datetime | None = None
    """The first start, from which `activeDeadlineSeconds` counts."""
    completion_time: datetime | None = None
    """When it completed or failed."""

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def holds(self, kind: str) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"
