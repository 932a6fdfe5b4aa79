"""Edits to users' pod templates, which stay plain dicts so that no field is lost."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from freeride_api import names
from freeride_api.fields import Json, Metadata
from freeride_operator.settings import Settings


class TemplateError(Exception):
    """A template from which no pod can ever be made. The message is fit for a status."""


@contextmanager
def reading_template() -> Iterator[None]:
    """The schema leaves most of a template unchecked, so any part of it may have the wrong type."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise TemplateError(f"spec.template is not a valid pod template: {cause}") from error


def pod_name(owner: Metadata, index: int, attempt: int | str) -> str:
    digest = hashlib.sha256(f"{owner.uid}/{attempt}".encode()).hexdigest()
    return f"{owner.name}-{index}-{digest[:6]}"


def owned_by(owner: Metadata, kind: str, name: str, labels: Mapping[str, str]) -> Json:
    reference = {"apiVersion": names.API_VERSION, "kind": kind, "name": owner.name, "uid": owner.uid}
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": dict(labels),
        "ownerReferences": [reference | {"controller": True}],
    }


def spec_from(template: Json, settings: Settings) -> Json:
    spec: Json = copy.deepcopy(template["spec"])
    spec["restartPolicy"] = "Never"
    if settings.runtime_class:
        spec.setdefault("runtimeClassName", settings.runtime_class)
    # A failed pod's last words then reach the status, and outlive the pod.
    spec["containers"][0].setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    return spec


def pod_from(template: Json, metadata: Json, spec: Json) -> Json:
    theirs = template.get("metadata", {})
    labels = theirs.get("labels", {}) | metadata["labels"]
    # A webhook may put a container of its own first.
    main = spec["containers"][0].get("name", "")
    annotations = {names.DEFAULT_CONTAINER_ANNOTATION: main} | theirs.get("annotations", {})
    annotations |= metadata.get("annotations", {}) | {names.MAIN_CONTAINER_ANNOTATION: main}
    metadata = metadata | {"labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def child(parent: Json, *path: str) -> Json:
    """The object at that path, made if it is absent or null."""
    for key in path:
        parent[key] = parent.get(key) or {}
        parent = parent[key]
    return parent


def set_env(container: Json, values: Mapping[str, str], *, overridable: bool = False) -> None:
    """Ours come first, so that the template's can refer to them. Explicit values win over `envFrom`."""
    theirs = [each for each in container.get("env") or () if overridable or each["name"] not in values]
    taken = {each["name"] for each in theirs}
    ours = [{"name": name, "value": value} for name, value in values.items() if name not in taken]
    container["env"] = ours + theirs


def request(container: Json, resource: str, count: int) -> None:
    for bound in ("requests", "limits"):
        child(container, "resources", bound)[resource] = count


def containers_of(spec: Json) -> list[Json]:
    """The main container first, and init containers last."""
    return [*spec["containers"], *(spec.get("initContainers") or ())]


def resources_named(spec: Json) -> set[str]:
    resources = [each.get("resources") or {} for each in containers_of(spec)]
    return {name for each in resources for bound in ("requests", "limits") for name in each.get(bound) or ()}


def is_shared_memory(mount: Json) -> bool:
    return bool(mount["mountPath"].rstrip("/") == names.MPS_SHM_DIR)


def use_mps_shared_memory(container: Json) -> None:
    """An MPS client must see the daemon's /dev/shm, which a volume mounted there would hide."""
    if mounts := container.get("volumeMounts"):
        container["volumeMounts"] = [each for each in mounts if not is_shared_memory(each)]
