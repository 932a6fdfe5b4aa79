"""CustomResourceDefinitions, derived from the models."""

from collections.abc import Callable
from dataclasses import dataclass

from freeride_api import names
from freeride_api.fields import Json, Model
from freeride_api.job import PipelineTrainingJob
from freeride_api.node import HarvestNode
from freeride_api.task import SideTask


@dataclass(frozen=True)
class Resource:
    """One of our kinds, with the columns that `kubectl get` shows."""

    model: type[Model]
    plural: str
    short_name: str
    columns: tuple[Json, ...]
    namespaced: bool = True


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(kind: names.ConditionType, field: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


_AGE = _column("Age", "date", ".metadata.creationTimestamp")
_JOB_COLUMNS = (
    _column("Phase", "string", ".status.phase"),
    _column("Ready", "string", ".status.ready"),
    _column("Restarts", "integer", ".status.restarts"),
    _column("Harvest", "string", _condition(names.ConditionType.HARVESTING, "reason")),
    _column("Bubble%", "integer", ".status.bubblePercent"),
    _column("Slowdown%", "number", ".status.slowdownPercent"),
    _column("Tasks", "integer", ".status.sideTasks"),
    _AGE,
    _column("Message", "string", _condition(names.ConditionType.RUNNING, "message"), wide=True),
)
_TASK_COLUMNS = (
    _column("Phase", "string", ".status.phase"),
    _column("Reason", "string", _condition(names.ConditionType.RUNNING, "reason")),
    _column("Completions", "string", ".status.completed"),
    _column("Done%", "integer", ".status.progressPercent"),
    _column("Left", "string", ".status.timeLeft"),
    _column("Job", "string", ".status.placements[0].job"),
    _column("Node", "string", ".status.placements[0].node"),
    _column("Steps", "integer", ".status.steps"),
    _column("Evictions", "integer", ".status.evictions"),
    _AGE,
    _column("Device", "string", ".status.placements[0].device", wide=True),
    _column("Steps/s", "number", ".status.stepsPerSecond", wide=True),
    _column("Free(s)", "number", ".status.freeSeconds", wide=True),
    _column("Paid(s)", "number", ".status.paidSeconds", wide=True),
    _column("Failed-Indexes", "string", ".status.failedIndexes", wide=True),
    _column("Message", "string", _condition(names.ConditionType.RUNNING, "message"), wide=True),
)
_NODE_COLUMNS = (
    _column("Backend", "string", ".status.backend"),
    _column("Devices", "integer", ".status.deviceCount"),
    _column("Ready", "integer", ".status.readyDevices"),
    _column("Tasks", "integer", ".status.sideTasks"),
    _column("MPS", "boolean", ".status.mps.healthy"),
    _AGE,
    _column("Message", "string", ".status.message", wide=True),
)
RESOURCES = (
    Resource(PipelineTrainingJob, names.JOB_PLURAL, "ptj", _JOB_COLUMNS),
    Resource(SideTask, names.TASK_PLURAL, "st", _TASK_COLUMNS),
    Resource(HarvestNode, names.NODE_PLURAL, "hn", _NODE_COLUMNS, namespaced=False),
)


def schema_of(model: type[Model]) -> Json:
    """The model as a structural schema, with every default that the model has."""
    root = model.model_json_schema(by_alias=True)
    schema = _structural(root, root.pop("$defs"))
    own = {name: part for name, part in schema["properties"].items() if name != "metadata"}
    name = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 253}}}
    header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": name}
    schema |= {"properties": header | own, "required": [part for part in own if part == "spec"]}
    return {keyword: value for keyword, value in schema.items() if value != []}


def definition_of(resource: Resource) -> Json:
    schema = schema_of(resource.model)
    schema["properties"] = {
        name: _with_stored_defaults(part, store=name == "spec") for name, part in schema["properties"].items()
    }
    kind = resource.model.__name__
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": list(resource.columns),
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource.plural}.{names.GROUP}",
            # Removing a definition would delete every job, and with it the training pods.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": resource.plural,
                "singular": kind.lower(),
                "shortNames": [resource.short_name],
                "categories": ["freeride"],
            },
            "versions": [version],
        },
    }


def _structural(node: Json, definitions: Json) -> Json:
    """Kubernetes allows no references and no unions, and reads bounds as OpenAPI 3.0 does."""
    node = {keyword: value for keyword, value in node.items() if keyword != "title" and value is not None}
    if "anyOf" in node:
        (present,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return _structural(present | node, definitions)
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _structural(target | node, definitions)
    if "exclusiveMinimum" in node:
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if "properties" in node and "default" in node:
        node["default"] = {}
    return _map_children(node, lambda child: _structural(child, definitions))


def _with_stored_defaults(node: Json, *, store: bool) -> Json:
    node = dict(node)
    empty = "properties" not in node and node.get("default") in ([], {})
    if node.pop("x-unstored-default", False) or empty or not store:
        node.pop("default", None)
    return _map_children(node, lambda child: _with_stored_defaults(child, store=store))


def _map_children(node: Json, convert: Callable[[Json], Json]) -> Json:
    children: Json = {
        keyword: convert(node[keyword]) for keyword in ("items", "additionalProperties") if keyword in node
    }
    if "properties" in node:
        children["properties"] = {name: convert(child) for name, child in node["properties"].items()}
    return node | children
