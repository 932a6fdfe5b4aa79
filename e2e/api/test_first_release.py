"""What users wrote and stored under the first release's resources stays valid."""

import subprocess

import pytest
import yaml

from e2e.api.control_plane import ROOT, until
from e2e.api.simulated import job, task, template
from tests.first_release import FIRST_RELEASE


def released(folder):
    """The objects in the YAML files of one of its folders."""

    def git(*arguments):
        return subprocess.run(
            ["git", *arguments], cwd=ROOT, capture_output=True, check=True, text=True
        ).stdout

    try:
        paths = git("ls-tree", "--name-only", FIRST_RELEASE, f"{folder}/").split()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("the first release is not in this checkout's history")
    texts = (git("show", f"{FIRST_RELEASE}:{path}") for path in paths if path.endswith(".yaml"))
    return [each for text in texts for each in yaml.safe_load_all(text) if each]


def fields(schema, path=""):
    """Each field with its type, and each value that an enum allows."""
    yield path, schema.get("type")
    yield from ((path, "=", value) for value in schema.get("enum", ()))
    inner = schema.get("properties", {}) | {key: schema.get(key) for key in ("items", "additionalProperties")}
    for name, each in inner.items():
        if isinstance(each, dict):
            yield from fields(each, f"{path}.{name}")


def test_every_field_of_spec_and_status_is_still_served(api):
    def served(crd):
        (version,) = (each for each in crd["spec"]["versions"] if each["name"] == "v1alpha1")
        return set(fields(version["schema"]["openAPIV3Schema"]))

    crds = released("crds")
    assert len(crds) == 3
    for old in crds:
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{old['metadata']['name']}"
        assert served(old) - served(api.request("GET", path).json()) == set()


def test_a_mistyped_template_that_it_stored_can_still_be_read_edited_and_corrected(api, tenant):
    def takes(manifest):
        trial = ["create", "-n", tenant.name, "--dry-run=server", "-f-"]
        return api.kubectl(*trial, manifest=manifest, check=False).returncode == 0

    mistyped = template(resources={"limits": {"memory": "1GB"}})
    old = [task(template=template(args=["--epochs", 3])), job(template=mistyped)]
    try:
        api.kubectl("apply", "-f-", manifest={"apiVersion": "v1", "kind": "List", "items": released("crds")})
        until(lambda: all(map(takes, old)))
        for each in old:
            tenant.apply(each)
    finally:
        api.kubectl("apply", "-f", ROOT / "crds")
        until(lambda: not any(takes(each | {"metadata": {"name": "trial"}}) for each in old))
    for each in old:
        assert (
            tenant.edit(each["metadata"]["name"], suspend=True)["spec"]["template"]
            == each["spec"]["template"]
        )
    api.patch("sidetasks", tenant.name, "side/status", {"status": {"phase": "Failed"}})
    assert tenant.edit("side", template=template())["spec"]["template"] == template()


def test_its_examples_are_stored_whole_and_run(operator, new_tenant):
    examples = [each for each in released("examples") if each["apiVersion"].startswith("freeride.dev/")]
    assert len(examples) >= 5
    for example in examples:
        tenant, name = new_tenant(), example["metadata"]["name"]
        stored = tenant.apply(example)["spec"]
        assert stored.get("template") == example["spec"].get("template")
        assert stored.keys() >= example["spec"].keys()
        if example["kind"] == "SideTask":
            tenant.condition(name, "Placed", "NoJob")
        elif "template" in stored:
            assert len(tenant.workers(name)) == stored["workers"]
