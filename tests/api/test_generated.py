from pathlib import Path

import pytest

from freeride_api.generate import generated_files
from freeride_api.names import Reason
from freeride_api.states import EvictionReason

ROOT = Path(__file__).parents[2]
FILES = generated_files()


@pytest.mark.parametrize("path", FILES, ids=str)
def test_a_generated_file_has_not_drifted_from_the_models(path):
    assert (ROOT / path).read_text() == FILES[path], "run `python -m freeride_api.generate`"


def test_each_definition_fits_the_annotation_that_kubectl_apply_keeps_it_in():
    assert max(len(text) for path, text in FILES.items() if path.suffix == ".yaml") < 256 * 1024 / 2


def test_every_reason_is_in_the_troubleshooting_guide():
    guide = (ROOT / "docs/troubleshooting.md").read_text()
    assert [reason for reason in (*Reason, *EvictionReason) if f"`{reason}`" not in guide] == []
