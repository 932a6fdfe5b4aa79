"""Writes the files that derive from the models. Run `python -m freeride_api.generate` in the checkout."""

import json
from pathlib import Path

import yaml

from freeride_api import reference
from freeride_api.schema import RESOURCES, definition_of

_NOTICE = "# Generated from crds/freeride_api by `python -m freeride_api.generate`. Do not edit.\n"


def generated_files() -> dict[Path, str]:
    files = {Path("docs/resources.md"): reference.page()}
    for resource in RESOURCES:
        # Going through JSON unshares repeated parts, for which YAML would write anchors.
        definition = json.loads(json.dumps(definition_of(resource)))
        files[Path(f"crds/{resource.plural}.yaml")] = _NOTICE + yaml.safe_dump(
            definition, sort_keys=False, width=110, default_flow_style=None
        )
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
