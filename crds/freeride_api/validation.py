"""Builds the schemas and CEL rules with which the API server checks a resource."""

from typing import Any

from pydantic import ConfigDict, WithJsonSchema

from freeride_api.quantity import parse_bytes

Schema = dict[str, Any]


def rule(expression: str, message: str, field: str = "") -> Schema:
    return {"rule": expression, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def rules(*checks: Schema) -> Schema:
    return {"x-kubernetes-validations": list(checks)}


def checked_by(*checks: Schema) -> ConfigDict:
    """The `model_config` of a model whose rules span its fields."""
    return ConfigDict(json_schema_extra=rules(*checks))


def immutable(field: str) -> Schema:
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
