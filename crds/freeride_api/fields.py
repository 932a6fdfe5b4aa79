"""The parts that the resources are built from, each with the rules that the API server enforces."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from freeride_api.quantity import parse_bytes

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


def rule(expression: str, message: str, field: str = "") -> Json:
    return {"rule": expression, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def rules(*checks: Json) -> Json:
    return {"x-kubernetes-validations": list(checks)}


def immutable(field: str) -> Json:
    """A rule for the object that holds `field`: there it also sees the field being added or removed."""
    return rule(
        f"has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field}"
        f" : !has(oldSelf.{field})",
        "is immutable; delete the resource and create it again",
        field,
    )


def memory(minimum: str) -> WithJsonSchema:
    form = r"^[0-9]{1,16}([.][0-9]{1,9})?([KMGT]i|[kMGT]|[eE][+]?[0-9]{1,2})?$"
    low, high = parse_bytes(minimum), parse_bytes("1Pi")
    check = rule(
        f"type(self) == int ? self >= {low} && self <= {high} : self.matches('{form}')"
        f" && quantity(self).compareTo(quantity('{low}')) >= 0"
        f" && quantity(self).compareTo(quantity('{high}')) <= 0",
        f"must be an amount of memory from {minimum} to 1Pi, such as 4Gi, 1.5Gi, 4G or 512Mi"
        " (m means thousandths of a byte, and no unit ends in B)",
    )
    return WithJsonSchema({"x-kubernetes-int-or-string": True, "maxLength": 32} | rules(check))


def duration(minimum: str, maximum: str) -> WithJsonSchema:
    check = rule(
        "self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$')"
        f" && duration(self) >= duration('{minimum}') && duration(self) <= duration('{maximum}')",
        f"must be a duration from {minimum} to {maximum}, written like 500ms, 30s or 5m",
    )
    return WithJsonSchema({"type": "string", "maxLength": 32} | rules(check))


def open_object(properties: Json | None = None, **keywords: Any) -> Json:
    """An object of which we describe only some fields. Whole pod schemas would make the CRDs too large."""
    described = {"properties": properties} if properties else {}
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, **described, **keywords}


def pod_template(pod: Json, container: Json) -> WithJsonSchema:
    strings = {"type": "object", "additionalProperties": {"type": "string"}}
    containers = {"type": "array", "maxItems": 32, "items": open_object(container)}
    spec = {"containers": containers | {"minItems": 1}, "initContainers": containers, **pod}
    properties = {
        "metadata": open_object({"labels": strings, "annotations": strings}),
        "spec": open_object(spec, required=["containers"]),
    }
    return WithJsonSchema({"type": "object", "properties": properties, "required": ["spec"]})


Seconds = Annotated[int, Field(le=2**31 - 1)]


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "In and NotIn need values; Exists and DoesNotExist take none",
                "values",
            )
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
