"""The sidecar's command line, and the paths that the chart mounts for it."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from freeride_api import names

# Each is mounted at the same path as on the node, so the kubelet can be told these as they are.
SOCKET_PATH = Path(names.SOCKET_PATH)
MPS_PIPE_DIR = Path(names.MPS_PIPE_DIR)
STATE_DIR = Path("/var/run/freeride-state")
# On the node. The MPS daemon and its clients all mount it at /dev/shm.
MPS_SHM_DIR = Path("/dev/shm/freeride-mps")


@dataclass(frozen=True)
class Settings:
    """The options of the sidecar's pod."""

    node: str
    backend: names.Backend
    cpu_cores: tuple[int, ...] = ()
    slots: int = 4
    cdi_kind: str = ""
    gate_dir: Path = Path("/var/lib/freeride")
    kubelet_dir: Path = Path("/host/kubelet")
    default_plugin_dir: Path = Path("/host/device-plugins")
    cgroup_root: Path = Path("/host/cgroup")
    port: int = 8080
    log_level: str = "info"
    link: bool = True
    driver_root: str = ""

    @classmethod
    def from_arguments(cls, arguments: Sequence[str] | None = None) -> Self:
        parser = argparse.ArgumentParser(
            prog="python -m freeride_sidecar.cluster",
            description="The sidecar of one Kubernetes node, as the chart runs it.",
            argument_default=argparse.SUPPRESS,
        )
        parser.add_argument("--node", required=True)
        parser.add_argument("--backend", required=True, type=names.Backend, choices=list(names.Backend))
        parser.add_argument("--cpu-cores", type=json.loads, help="a JSON list; by default, every core")
        parser.add_argument("--cpu-cores-by-node", type=json.loads, help="a JSON object of such lists")
        parser.add_argument("--slots", type=int, help="the most side pods on one device")
        parser.add_argument("--cdi-kind", help="such as nvidia.com/gpu; by default, as the node does it")
        parser.add_argument("--driver-root", help="where on the node to look for the driver first")
        parser.add_argument("--gate-dir", type=Path, help="the node's folder for the gate and the SDK")
        parser.add_argument("--port", type=int, help="for /metrics, /healthz and /readyz")
        parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"])
        parser.add_argument("--no-link", dest="link", action="store_false", help="another pod offers it")
        given = vars(parser.parse_args(arguments))
        cores = given.pop("cpu_cores_by_node", {}).get(given["node"], given.get("cpu_cores", ()))
        given["cpu_cores"] = tuple(cores)
        return cls(**given)

    @property
    def pod_resources_socket(self) -> Path:
        return self.kubelet_dir / "pod-resources" / "kubelet.sock"

    @property
    def plugin_dir(self) -> Path:
        """The kubelet's --root-dir does not move it, but some distributions do."""
        moved = self.kubelet_dir / "device-plugins"
        return moved if (moved / "kubelet.sock").exists() else self.default_plugin_dir
