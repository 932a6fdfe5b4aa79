"""The contents of the ConfigMaps and Secrets that stand in a manifest's own file."""

import base64
from collections.abc import Collection

from freeride_cli.manifest.documents import Fields

# For each kind, the field that holds text and the one that holds base64.
_FIELDS = {"ConfigMap": ("data", "binaryData"), "Secret": ("stringData", "data")}


def contents(documents: Collection[Fields], kind: str, name: str) -> dict[str, bytes] | None:
    """By key; None if the file has no such object."""
    for each in documents:
        if each.values.get("kind") == kind and each.child("metadata").text("name", "") == name:
            plain, encoded = map(Fields(each.values, f"{each.source}: {kind} {name}").child, _FIELDS[kind])
            decoded = {str(key): _decoded(encoded, key) for key in encoded.values}
            return decoded | {str(key): plain.text(key, "").encode() for key in plain.values}
    return None


def _decoded(fields: Fields, key: str) -> bytes:
    try:
        return base64.b64decode(fields.text(key, ""))
    except ValueError:
        fields.refuse(key, "is not base64")
