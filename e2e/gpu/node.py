"""The node as its admin would inspect it: from a privileged pod, with the driver's own programs."""

import re
from pathlib import PurePath

from e2e.cluster import manifests
from e2e.harness.nvidia import DRIVER_ROOT

_DRIVER = [
    f"PATH={DRIVER_ROOT}/usr/bin:/usr/bin:/bin",
    f"LD_LIBRARY_PATH={DRIVER_ROOT}/usr/lib/x86_64-linux-gnu",
]
_MPS_CLIENTS = """
for pipes in $(find /var/run/freeride-mps/ -name control -printf '%h\\n'); do
  ask() { echo "$*" | CUDA_MPS_PIPE_DIRECTORY=$pipes timeout 5 nvidia-cuda-mps-control; }
  for server in $(ask get_server_list); do ask get_client_list $server | sed "s|^|$pipes |"; done
done
"""


class Node:
    """Asks the node itself, so that no answer comes from FreeRide."""

    def __init__(self, kube, image):
        self._kube = kube
        kube.apply(manifests.node_agent("probe", image, ["sleep", "infinity"], {}, {}))

    def _shell(self, script):
        self._kube("rollout", "status", "daemonset/probe", "--timeout=30s")
        on_node = ["nsenter", "--target=1", "--mount", "--", "env", *_DRIVER]
        return self._kube("exec", "daemonset/probe", "--", *on_node, "sh", "-c", script)

    def pids(self, container_id):
        return set(re.findall(r"\d+", self._shell(f"grep -sl {container_id} /proc/[0-9]*/cgroup; true")))

    def has_loaded(self, pid, library):
        return library in self._shell(f"cat /proc/{pid}/maps")

    def mps_clients(self):
        """For each client of the node's MPS daemons, by pid, the name of its daemon's pipe directory."""
        found = re.findall(r"^(\S+) (\d+)$", self._shell(_MPS_CLIENTS), re.MULTILINE)
        return {pid: PurePath(pipes).name for pipes, pid in found}

    def gpu(self, field):
        return self._shell(f"nvidia-smi --id=0 --query-gpu={field} --format=csv,noheader,nounits").strip()

    def gpu_users(self):
        """The programs that have one of NVIDIA's devices open."""
        holders = "find /proc/[0-9]*/fd -lname '*/dev/nvidia*' 2>/dev/null | cut -d/ -f3 | sort -u"
        commands = self._shell(f"for pid in $({holders}); do xargs -0 </proc/$pid/cmdline; done; true")
        return commands.splitlines()

    def describe(self):
        return self._shell(
            "ps -eo pid,ppid,uid,stat,args | cut -c-200; nvidia-smi; ls -R /var/run/freeride*; true"
        )
