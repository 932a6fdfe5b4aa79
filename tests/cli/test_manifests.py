"""What `freeride run --side-file` makes of a manifest."""

import codecs
import json
from pathlib import Path

import pytest
import yaml

from freeride_api.task import Checkpoint, TaskSpec
from freeride_cli.errors import UserError
from freeride_cli.local.tasks import SideSettings
from freeride_cli.manifest import files

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def manifest(container=None, pod=None, **spec):
    pod = {"containers": [{"name": "task", "command": ["echo"], **(container or {})}], **(pod or {})}
    spec = {"template": {"spec": pod}, **spec}
    return {
        "apiVersion": "freeride.dev/v1alpha1",
        "kind": "SideTask",
        "metadata": {"name": "job"},
        "spec": spec,
    }


def mounting(volume, path="/data", **container):
    mounts = [{"name": "data", "mountPath": path}]
    return manifest({"volumeMounts": mounts, **container}, {"volumes": [{"name": "data", **volume}]})


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(*documents, volumes=(), **settings):
        is_raw = isinstance(documents[0], bytes)
        Path("task.yaml").write_bytes(documents[0] if is_raw else yaml.safe_dump_all(documents).encode())
        return files.prepare([Path("task.yaml")], SideSettings(**settings), Path("out"), volumes)[0]

    monkeypatch.chdir(tmp_path)
    return read


def test_the_sweep_example_finds_its_program_results_and_checkpoints_here(read, tmp_path):
    task = read((EXAMPLES / "sweep.yaml").read_bytes())
    launch, work = task.launch(4), tmp_path / "out/volumes/sweep"
    assert "freeride.run(Trial(" in Path(launch.words[1]).read_text()
    assert launch.words[2:] == [f"--output={work}/results"]
    assert launch.environment == {"JOB_COMPLETION_INDEX": "4"}
    assert (task.checkpoint_dir_of(4), task.log_of(4)) == (
        work / "checkpoints/sweep/4",
        Path("out/logs/sweep/4.log"),
    )
    assert (task.limits.completions, task.parallelism, task.settings.memory_bytes) == (6, 3, 2 << 30)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}\n---\n# nothing more\n".encode(),
        lambda text: json.dumps(
            {"kind": "List", "items": list(yaml.safe_load_all(text))}, indent="\t"
        ).encode(),
    ],
    ids=["Windows", "PowerShell", "empty documents", "a List in JSON"],
)
def test_a_file_is_the_same_however_it_was_saved(read, save):
    text = (EXAMPLES / "sweep.yaml").read_text()
    assert read(save(text)).digest == read(text.encode()).digest


def test_variables_are_expanded_as_by_the_kubelet_and_text_stays_text(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "ours")
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    env = [
        {"name": "SEED", "value": "1$(JOB_COMPLETION_INDEX)"},
        {"name": "TRIAL", "valueFrom": {"fieldRef": {"fieldPath": index}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "elsewhere", "key": "token"}}},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "here", "key": "key"}}},
    ]
    args = ["$(SEED)", "$$(SEED)", "$(UNSET)", "$(TRIAL) $(TOKEN) $(KEY) $(MY_RATE)", "; rm `x` $HOME"]
    task = read(
        manifest(
            {"env": env, "args": args, "envFrom": [{"prefix": "MY_", "configMapRef": {"name": "here"}}]}
        ),
        {"kind": "Secret", "metadata": {"name": "here"}, "data": {"key": "aGk="}},
        {"kind": "ConfigMap", "metadata": {"name": "here"}, "data": {"RATE": "0.1"}},
    )
    assert task.launch(7).words == ["echo", "17", "$(SEED)", "$(UNSET)", "7 ours hi 0.1", args[-1]]


def test_only_paths_into_a_mount_are_moved(read, tmp_path):
    moved = ["/data", "--in=/data/a,/data/b", "cat /data/a >/data/b", "file:///data/a"]
    kept = ["/database", "/x/data", "./data", "/data.csv", "s3://bucket/data"]
    (tmp_path / "mine").mkdir()
    task = read(mounting({"nfs": {}}, args=moved + kept), volumes=["data=mine"])
    assert task.launch(0).words[1:] == [each.replace("/data", f"{tmp_path}/mine") for each in moved] + kept


def test_each_index_has_its_own_empty_dir(read):
    task = read(mounting({"emptyDir": {}}, "/scratch-of-a-pod", workingDir="/scratch-of-a-pod"))
    assert task.launch(0).working_dir != task.launch(1).working_dir in task.launch(1).folders


def test_the_manifest_outranks_the_options_but_for_the_checkpoint_folder(read):
    given = manifest(gpuMemory="1Gi", checkpoint={"path": "/no/such/place", "interval": "1m"})
    task = read(given, memory_bytes=5 << 30, thread_percent=50, checkpoint_dir=Path("ck"))
    assert (task.settings.memory_bytes, task.settings.thread_percent) == (1 << 30, 50)
    assert (task.checkpoint_dir_of(0), task.settings.interval_seconds) == (Path("ck/job/0"), 60)


def test_no_field_of_the_resource_passes_for_a_typo_and_those_without_effect_are_named(read):
    spec, checkpoint = (
        {field.alias: None for field in model.model_fields.values()} for model in (TaskSpec, Checkpoint)
    )
    del spec["template"]
    note, path_note = read(manifest(**spec | {"checkpoint": checkpoint | {"path": "ck"}})).notes
    assert "spec.fallback" in note and "spec.parallelism" not in note
    assert "on a cluster it must be on a volume" in path_note


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (b"", "it has no object of kind SideTask"),
        (b"import torch", "document 1 is not a Kubernetes object"),
        (b"kind: SideTask\nspec:\n\tcompletions: 2", "line 3: it has a tab"),
        ("# café".encode("latin-1"), "save it as UTF-8"),
        ("spec:\n\xa0\xa0completions: 2".encode(), "line 2 is indented by no-break spaces"),
        (b"[" * 2000, "cannot be read as YAML"),
        (b"#" * (5 << 20), "it has over 4Mi"),
        (manifest() | {"metadata": {"name": "../up"}}, "metadata.name must be"),
        (
            manifest({"command": None, "comand": ["x"]}),
            "containers[0].comand is not a field; did you mean command?",
        ),
        (manifest({"command": None}), "command is missing, and no image is run here"),
        (manifest({"command": ["/app/serve"]}), "starts '/app/serve', which this machine lacks"),
        (manifest({"args": ["--steps", 200]}), "args[1] must be text, in quotes"),
        (manifest({"args": ["\0"]}), "args[0] holds a character"),
        (manifest({"env": [{"name": "FREERIDE_SOCKET"}]}), "must not start with"),
        (manifest({"env": [{"name": "A_SECRET", "valueFrom": {}}]}), "export A_SECRET instead"),
        (manifest({"resources": {"limits": {"memory": "1GB"}}}), "limits.memory is wrong: '1GB' is not a"),
        (manifest({"resources": {"limits": {"nvidia.com/gpu": 1}}}), "set spec.gpuMemory"),
        (manifest({"resource": {}}), "did you mean resources?"),
        (manifest({"imagePullPolicy": "always"}), "use Always or"),
        (
            manifest(pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimname": "a"}}]}),
            "did you mean claimName?",
        ),
        (manifest(completion=4), "did you mean completions?"),
        (manifest(park="Never"), "spec.park is not a field"),
        (manifest(completions=10**6), "spec.completions is 1000000; it must be from 1 to 100000"),
        (manifest(maxFailedIndexes=1), "needs backoffLimitPerIndex"),
        (manifest(gpuMemory="1GB"), "spec.gpuMemory: '1GB' is not an amount of memory"),
        (mounting({"configMap": {"name": "absent"}}), "give a folder with --volume data=FOLDER"),
        (mounting({"persistentVolumeClaim": {"claimName": "../.."}}), "must be a relative path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_place_and_the_cause_and_writes_nothing(read, document, words):
    with pytest.raises(UserError, match=r"^--side-file task\.yaml") as refusal:
        read(document)
    assert words in str(refusal.value)
    assert not Path("out").exists()


def test_a_volume_that_nothing_mounts_is_refused(read):
    with pytest.raises(UserError, match="--volume date: no task mounts it; they mount data"):
        read(mounting({"nfs": {}}), volumes=["date=."])
