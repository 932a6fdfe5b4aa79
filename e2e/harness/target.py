"""What the tests know about the cluster that they run on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from e2e.harness.host import STATE, HarnessError

_FILE = STATE / "target.json"


@dataclass(frozen=True)
class Target:
    kubectl: list[str]
    helm: list[str]
    registry: str
    tag: str
    kubelet_dir: str = "/var/lib/kubelet"
    # A directory that every node sees. Without it, claims go to the default storage class.
    shared_dir: str | None = None
    # Where nodes see this machine's torch. Without it, the workloads image has its own.
    packages_dir: str | None = None
    # Whether tests may restart a kubelet.
    disposable: bool = True
    # Whether its machines are boxes, whose power and programs tests may cut.
    boxed: bool = False
    # Pairs of nodes. Tests in different lanes may run at the same time.
    lanes: int = 1
    # For a GPU node: how GPUs reach its containers, a second tag of the images, and where figures go.
    node_kind: str | None = None
    next_tag: str | None = None
    results_dir: str | None = None

    @property
    def beside_kubectl(self):
        """What to put before a command, so that it has kubectl's network and environment."""
        return self.kubectl[: [Path(word).name for word in self.kubectl].index("kubectl")]

    def save(self):
        _FILE.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls):
        if not _FILE.exists():
            raise HarnessError("no test cluster is up: run `make e2e`, or `python -m e2e.harness up` first")
        return cls(**json.loads(_FILE.read_text()))
