"""The resource reference page, derived from the models."""

import json
from collections.abc import Iterator
from itertools import groupby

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
    sections, first_paths = [_INTRODUCTION], dict[str, str]()
    for resource in RESOURCES:
        kind, schema = resource.model.__name__, schema_of(resource.model)
        scope = "Namespaced" if resource.namespaced else "Cluster-scoped"
        sections.append(
            f"## {kind}\n\n{schema['description']}\n{scope}; short name `{resource.short_name}`.\n"
        )
        for part, head in (
            ("spec", "Field | Type | Default | Meaning"),
            ("status", "Field | Type | Meaning"),
        ):
            if rows := "".join(_rows(schema["properties"].get(part, {}), part, kind, first_paths)):
                sections.append(f"| {head} |\n{'|---' * len(head.split('|'))}|\n{rows}")
    return "\n".join(sections)


def _rows(root: Json, part: str, kind: str, first_paths: dict[str, str]) -> Iterator[str]:
    """Several fields in a row that an earlier table has are given one row, which says where."""
    rows = []
    for path, field, needed in _fields(root, part):
        default = [_default(field, needed)] if part == "spec" else []
        cells = " | ".join([_type(path, field), *default, " ".join(field["description"].split())])
        parent, _, name = path.rpartition(".")
        first = first_paths.setdefault(name + cells, f"{kind}'s `{parent}`")
        rows.append((path, cells, "" if first.startswith(kind) else first))
    for repeated, group in groupby(rows, lambda row: bool(row[2])):
        if len(run := list(group)) > 2 and repeated:
            parent, blank = run[0][0].rpartition(".")[0], " |" * (1 + (part == "spec"))
            paths = (path.rpartition(".") for path, _, _ in run)
            fields = ", ".join(f"`{name}`" for above, _, name in paths if above == parent)
            yield f"| In `{parent}`: {fields} |{blank} As in {run[0][2]}. |\n"
        else:
            yield from (f"| `{path}` | {cells} |\n" for path, cells, _ in run)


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
