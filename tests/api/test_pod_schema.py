"""The API server would drop, even from a stored template, any field of a pod that our schema lacks."""

import re

from kubernetes import client

from freeride_api.pod_schema import pod_template


def missing(schema, model, path):
    if "items" in schema:
        yield from missing(schema["items"], model, path)
    elif "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        for attribute, name in model.attribute_map.items():
            inner = getattr(client, re.findall(r"\w+", model.openapi_types[attribute])[-1], None)
            if name not in schema["properties"]:
                yield f"{path}.{name}"
            elif inner:
                yield from missing(schema["properties"][name], inner, f"{path}.{name}")


def test_each_checked_object_has_every_field_that_kubernetes_has():
    assert list(missing(pod_template({}, {}).json_schema, client.V1PodTemplateSpec, "template")) == []


def test_a_missing_field_is_noticed():
    schema = {"properties": {"spec": {"properties": {"containers": {"items": {"properties": {}}}}}}}
    assert ".spec.containers.command" in missing(schema, client.V1PodTemplateSpec, "")
