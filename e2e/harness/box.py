"""A *box* stands for a machine: a process tree, run by box.sh, with namespaces and cgroups of its own.

Nothing links the boxes to this machine's network.
"""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from e2e.harness.host import CACHE, STATE, TOOLS, HarnessError, output, run

NODES = {f"node{number}": number for number in (1, 2, 3, 4)}
API = "10.200.0.1"
ARCHIVE = CACHE / "images.tar"
# Not the default, so that every test depends on the chart's `kubeletDir`.
KUBELET_DIR = "/var/lib/node/kubelet"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = (
    *("cpu", "cpuacct", "cpuset", "memory", "devices"),
    *("freezer", "blkio", "pids", "systemd", "unified"),
)


def wait(condition, what, timeout=300):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.CalledProcessError):
            if condition():
                return
        time.sleep(0.3)
    for log in sorted(STATE.glob("*/*.log")):
        print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-10:], sep="\n")
    raise HarnessError(f"waited {timeout} s for {what}; the logs' last lines are above")


def own_cgroups():
    """This process's cgroup in each hierarchy, by controller. That of cgroup v2 is under ""."""
    return dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())


def await_nodes(kubectl, count, timeout=300):
    def schedulable():
        nodes = json.loads(run(*kubectl, "get", "nodes", "-o=json", capture_output=True).stdout)["items"]
        run(*kubectl, "get", "serviceaccount", "default", capture_output=True)
        return len(nodes) == count and not any(node["spec"].get("taints") for node in nodes)

    wait(schedulable, "nodes to be schedulable", timeout)


class Box:
    """The control plane or one node, on a machine with hybrid cgroups."""

    def __init__(self, name):
        self.name, self._directory = name, STATE / name

    def enter(self, *namespaces):
        """What to put before a command, so that it runs in these namespaces of the box."""
        return ["nsenter", "-t", self._pid, *namespaces, "--"]

    @property
    def ctr(self):
        """The command that speaks to its containerd."""
        return [*self.enter("-n", "-m", "-p"), "ctr", "-n", "k8s.io"]

    @property
    def _pid(self):
        return (self._directory / "pid").read_text()

    def power_on(self):
        """Starts it in new cgroups below this process's own, so that any limits on it still hold."""
        self._directory.mkdir(exist_ok=True)
        for sign in ("ready", "connected", "loaded"):
            (self._directory / sign).unlink(missing_ok=True)
        cgroups = self._make_cgroups()
        join = 'for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done'
        isolate = "unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc"
        script = Path(__file__).with_name("box.sh")
        with (self._directory / "box.log").open("w") as log:
            outer = subprocess.Popen(
                ["sh", "-ec", f'{join}; exec {isolate} bash "$0"', script, *cgroups],
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self._directory / "outer").write_text(str(outer.pid))
        wait((self._directory / "ready").exists, f"{self.name} to start", timeout=60)
        (self._directory / "pid").write_text(output("ps", "-o", "pid=", "--ppid", outer.pid))
        self._connect()
        (self._directory / "connected").touch()

    def load_images(self, archive=ARCHIVE):
        """A node keeps them in memory, and starts its kubelet once it has them."""
        wait(lambda: run(*self.ctr, "version", capture_output=True), f"containerd on {self.name}")
        output(*self.ctr, "images", "import", archive)
        (self._directory / "loaded").touch()

    def power_off(self):
        """Ends its first process; the kernel then ends the rest, and drops its mounts and its network."""
        if not (self._directory / "cgroups").exists():
            return
        cgroups = self._cgroups()
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            outer = (self._directory / "outer").read_text()
            # A pid left by an earlier run may since have been reused.
            if outer in self.pids():
                os.kill(int(outer), signal.SIGKILL)

        def removed():
            # Under cgroup v1 a frozen process dies only once it is thawed.
            for directory, _, _ in os.walk(cgroups["freezer"]):
                with contextlib.suppress(OSError):
                    Path(directory, "freezer.state").write_text("THAWED")
            for cgroup in cgroups.values():
                for directory, _, _ in os.walk(cgroup, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(directory)
            return not any(cgroup.exists() for cgroup in cgroups.values())

        wait(removed, f"{self.name} to stop", timeout=120)

    @contextlib.contextmanager
    def without(self, program):
        """Kills one of the programs that box.sh supervises, and keeps it from restarting meanwhile."""
        hold = self._directory / f"{program}.hold"
        hold.touch()
        try:
            pid = (self._directory / f"{program}.pid").read_text().strip()
            run(*self.enter("-p"), "sh", "-c", f"kill -KILL {pid}")
            yield
        finally:
            hold.unlink()

    def pids(self):
        """Its processes, as this machine knows them."""
        found = []
        for directory, _, _ in os.walk(self._cgroups()["freezer"]):
            with contextlib.suppress(OSError):  # a container's cgroup may go meanwhile
                found += Path(directory, "cgroup.procs").read_text().split()
        return found

    def _cgroups(self):
        recorded = json.loads((self._directory / "cgroups").read_text())
        return {name: Path(path) for name, path in recorded.items()}

    def _environment(self):
        return {
            "PATH": f"{TOOLS}:{SYSTEM_PATH}",
            "BOX": self.name,
            "NUMBER": str(NODES.get(self.name, 0)),
            "STATE": str(STATE),
            "API": API,
            "KUBELET_DIR": KUBELET_DIR,
            "CNI_DIR": "/usr/lib/cni",
            "CONTROLLERS": " ".join(CONTROLLERS),
        }

    def _make_cgroups(self):
        own = own_cgroups()
        own |= {"unified": own[""], "systemd": own["name=systemd"]}
        cgroups = {
            name: CGROUPS / name / own[name].lstrip("/") / f"freeride-e2e-{self.name}" for name in CONTROLLERS
        }
        (self._directory / "cgroups").write_text(json.dumps(cgroups, default=str))
        for cgroup in cgroups.values():
            cgroup.mkdir(exist_ok=True)
        for name in ("cpuset.cpus", "cpuset.mems"):
            (cgroups["cpuset"] / name).write_text((cgroups["cpuset"].parent / name).read_text())
        return cgroups.values()

    def _ip(self, *commands):
        return run(*self.enter("-n"), "ip", "-batch", "-", input="\n".join(commands).encode())

    def _connect(self):
        def route(node):
            return f"route add 10.244.{NODES[node]}.0/24 via 10.200.0.1{NODES[node]}"

        if self.name not in NODES:
            bridge = [
                "link add br0 address 02:00:00:00:00:00 type bridge",
                f"addr add {API}/24 dev br0",
                "link set br0 up",
            ]
            self._ip(*bridge, *map(route, NODES))
            return
        # The cable of an earlier boot may linger, so each has its own name. Its peers know the address.
        cable, control = f"cable{self._pid}", Box("control")
        hardware = f"address 02:00:00:00:00:0{NODES[self.name]}"
        control._ip(
            f"link add {cable} type veth peer name eth0 {hardware} netns {self._pid}",
            f"link set {cable} master br0 up",
        )
        address = f"addr add 10.200.0.1{NODES[self.name]}/24 dev eth0"
        others = [route(other) for other in NODES if other != self.name]
        self._ip(address, "link set eth0 up", f"route add default via {API}", *others)
