"""A container's variables, and the `$(NAME)` in its command, as the kubelet would give them."""

import os
import re
from collections.abc import Collection, Mapping

from freeride_api import names
from freeride_cli.manifest import stored
from freeride_cli.manifest.documents import Fields

_REFERENCE = re.compile(r"\$(?:(\$)|\(([^)]*)\))")
_KEY_REFERENCES = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}
_WHOLE_REFERENCES = {"configMapRef": "ConfigMap", "secretRef": "Secret"}
_INDEX_KEYS = (names.INDEX_LABEL, "batch.kubernetes.io/job-completion-index")


def expand(text: str, variables: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda match: match[1] or variables.get(match[2], match[0]), text)


def pod_fields(task: Fields, index: int) -> dict[str, str]:
    """What the downward API could tell, by `fieldPath`."""
    name, template = task.child("metadata").text("name"), task.child("spec").child("template")
    found = {
        "metadata.name": f"{name}-{index}",
        "metadata.namespace": task.child("metadata").text("namespace", "default"),
        f"metadata.labels['{names.TASK_LABEL}']": name,
        "spec.nodeName": os.uname().nodename,
    }
    for kind in ("labels", "annotations"):
        given = template.child("metadata").child(kind)
        found |= {f"metadata.{kind}['{key}']": given.text(key, "") for key in given.values}
        found |= {f"metadata.{kind}['{key}']": str(index) for key in _INDEX_KEYS}
    return found


def variables_of(
    container: Fields, documents: Collection[Fields], fields: Mapping[str, str], index: int
) -> dict[str, str]:
    variables = {}
    for each in container.children("envFrom"):
        for source, kind in _WHOLE_REFERENCES.items():
            found = (
                stored.contents(documents, kind, each.child(source).text("name")) if source in each else {}
            )
            if found is None and not each.child(source).flag("optional"):
                each.refuse(source, f"names a {kind} that is not in this file; add it, or mark it optional")
            for key, value in (found or {}).items():
                variables[each.text("prefix", "") + key] = os.fsdecode(value)
    variables[names.INDEX_ENV] = str(index)
    for each in container.children("env"):
        each.others(("name", "value", "valueFrom"))
        name = each.text("name")
        if name.startswith(names.RESERVED_ENV_PREFIXES):
            each.refuse("name", f"must not start with {', '.join(names.RESERVED_ENV_PREFIXES)}")
        if "valueFrom" not in each:
            variables[name] = expand(each.text("value", ""), variables)
        elif (text := _looked_up(each, documents, fields)) is not None:
            variables[name] = text
    for name, text in variables.items():
        if not name or "=" in name or "\0" in name + text:
            container.refuse("env", f"has {name!r}, whose name or value no variable can have")
    return variables | {names.INDEX_ENV: str(index)}


def _looked_up(variable: Fields, documents: Collection[Fields], fields: Mapping[str, str]) -> str | None:
    """What only a cluster would know is taken from our own variable of that name."""
    name, source, optional = variable.text("name"), variable.child("valueFrom"), False
    if (path := source.child("fieldRef").text("fieldPath", "")) in fields:
        return fields[path]
    for field, kind in _KEY_REFERENCES.items():
        if field in source:
            reference = source.child(field)
            found = stored.contents(documents, kind, reference.text("name")) or {}
            if reference.text("key") in found:
                return os.fsdecode(found[reference.text("key")])
            optional = reference.flag("optional")
    if name not in os.environ and not optional:
        variable.refuse("valueFrom", f"needs a cluster; export {name} instead")
    return os.environ.get(name)
