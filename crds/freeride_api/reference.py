"""The resource reference page, derived from the models."""

import json
from collections.abc import Iterator

from freeride_api import names
from freeride_api.fields import Json
from freeride_api.schema import RESOURCES, schema_of

_INTRODUCTION = f"""\
# Resources

<!-- Generated from crds/freeride_api by `python -m freeride_api.generate`. Do not edit. -->

All three kinds are in `{names.API_VERSION}`, and `kubectl get freeride` lists them. The API server refuses
unknown fields, impossible values and edits to immutable fields when you apply, and names the field.
[Jobs](jobs.md) and [placement](placement.md) describe the behaviour.

Memory is written like `4Gi`, `1.5Gi`, `4G` or as plain bytes; durations like `500ms`, `5m` or `1h30m`.
"""


def page() -> str:
    sections = [_INTRODUCTION]
    for resource in RESOURCES:
        schema = schema_of(resource.model)
        scope = "Namespaced" if resource.namespaced else "Cluster-scoped"
        sections.append(
            f"## {resource.model.__name__}\n\n{schema['description']}\n"
            f"{scope}; short name `{resource.short_name}`.\n"
        )
        if spec := schema["properties"].get("spec"):
            rows = (
                f"| `{path}` | {_type(path, field)} | {_default(field, needed)} | {field['description']} |\n"
                for path, field, needed in _fields(spec, "spec")
            )
            sections.append("| Field | Type | Default | Meaning |\n|---|---|---|---|\n" + "".join(rows))
        rows = (
            f"| `{path}` | {_type(path, field)} | {field['description']} |\n"
            for path, field, _ in _fields(schema["properties"]["status"], "status")
        )
        sections.append("| Field | Type | Meaning |\n|---|---|---|\n" + "".join(rows))
    return "\n".join(sections)


def _fields(parent: Json, prefix: str) -> Iterator[tuple[str, Json, bool]]:
    for name, field in parent.get("properties", {}).items():
        path = f"{prefix}.{name}"
        yield path, field, name in parent.get("required", ())
        if "items" in field:
            yield from _fields(field["items"], f"{path}[]")
        elif name not in ("template", "lastPlacement"):
            yield from _fields(field, path)


def _type(path: str, field: Json) -> str:
    if path == "spec.template":
        return "pod template"
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "x-kubernetes-int-or-string" in field:
        return "memory"
    if field.get("format") == "date-time":
        return "time"
    if "minimum" in field:
        low = f"above {field['minimum']}" if field.get("exclusiveMinimum") else field["minimum"]
        return f"{field['type']}, {low} to {field['maximum']}"
    if "additionalProperties" in field:
        return "map"
    return "list" if field["type"] == "array" else str(field["type"])


def _default(field: Json, required: bool) -> str:
    if required:
        return "required"
    default = field.get("default", [])
    return "" if default in ([], {}) else "`" + json.dumps(default).strip('"') + "`"
