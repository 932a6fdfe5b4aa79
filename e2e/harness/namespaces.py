"""Real kubelets without Docker.

The control plane and each node are a *box*: a process tree with its own network, mount, PID, UTS, IPC and
cgroup namespaces, run by box.sh. Nothing links the boxes to this machine's network.
"""

import contextlib
import json
import os
import signal
import subprocess
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.harness import images
from e2e.harness.host import CACHE, STATE, TOOLS, HarnessError, install_debian, output, run
from e2e.harness.target import Target

_NODES = {"node1": 1, "node2": 2}
_BOXES = ("control", *_NODES)
_API = "10.200.0.1"
_PKI = STATE / "pki"
_ARCHIVE = CACHE / "images.tar"
# Not the default, so that every test depends on the chart's `kubeletDir`.
_KUBELET_DIR = "/var/lib/node/kubelet"
_CONTROLLERS = (
    "cpu",
    "cpuacct",
    "cpuset",
    "memory",
    "devices",
    "freezer",
    "blkio",
    "pids",
    "systemd",
    "unified",
)
_CGROUPS = Path("/sys/fs/cgroup")
_PACKAGES = {
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "ip": "iproute2",
    **{name: name for name in ("buildah", "catatonit", "conntrack", "containerd", "iptables")},
    **{name: name for name in ("mmdebstrap", "openssl", "prometheus", "runc")},
}


class Namespaces:
    def __init__(self):
        if os.geteuid() or not all((_CGROUPS / name).is_dir() for name in _CONTROLLERS):
            raise HarnessError(
                "without Docker the test cluster needs root on Debian with hybrid cgroups: "
                "install Docker and kind, or name a cluster with E2E_CONTEXT=..."
            )

    def build(self):
        install_debian(_PACKAGES)
        buildah = images.Buildah()
        names = [*images.build(buildah, "localhost", "e2e"), buildah.pause_image()]
        buildah.export(names, _ARCHIVE)
        buildah.prune()

    def up(self):
        _write_credentials()
        (STATE / "shared").mkdir()
        (STATE / "shared").chmod(0o777)
        for box in _BOXES:
            _start(box)
        _connect()
        (STATE / "connected").touch()
        client = [*_enter("control", "-n"), "env", f"KUBECONFIG={_PKI}/admin.conf", f"HOME={STATE}"]
        kubectl = [*client, f"{TOOLS}/kubectl"]

        def schedulable():
            nodes = json.loads(run(*kubectl, "get", "nodes", "-o=json", capture_output=True).stdout)["items"]
            run(*kubectl, "get", "serviceaccount", "default", capture_output=True)
            return len(nodes) == len(_NODES) and not any(node["spec"].get("taints") for node in nodes)

        _wait(schedulable, "nodes to be schedulable")
        return Target(
            kubectl=kubectl,
            helm=[*client, f"{TOOLS}/helm"],
            registry="localhost",
            tag="e2e",
            kubelet_dir=_KUBELET_DIR,
            shared_dir=str(STATE / "shared"),
            packages_dir=sysconfig.get_path("purelib"),
        )

    def load(self):
        def load_into(node):
            output(*_enter(node, "-n", "-m", "-p"), "ctr", "-n", "k8s.io", "images", "import", _ARCHIVE)

        with ThreadPoolExecutor() as pool:
            list(pool.map(load_into, _NODES))
        _ARCHIVE.unlink()

    def down(self):
        for box in reversed(_BOXES):
            if (STATE / box / "cgroups").exists():
                _stop(box)


def _wait(condition, what, timeout=300):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.CalledProcessError):
            if condition():
                return
        time.sleep(0.3)
    for log in sorted(STATE.glob("*/*.log")):
        print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-10:], sep="\n")
    raise HarnessError(f"waited {timeout} s for {what}; the logs' last lines are above")


def _write_credentials():
    _PKI.mkdir(mode=0o700)

    def key(name):
        run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", f"{_PKI}/{name}.key")

    def certificate(name, subject, *options):
        key(name)
        request = [
            "openssl",
            "req",
            "-new",
            "-x509",
            "-days",
            "30",
            "-key",
            f"{name}.key",
            "-out",
            f"{name}.crt",
        ]
        run(*request, "-subj", subject, *options, cwd=_PKI)

    key("tokens")
    certificate("ca", "/CN=e2e", "-addext", "keyUsage=critical,keyCertSign")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    names = f"subjectAltName=IP:{_API},IP:10.96.0.1,DNS:kubernetes.default.svc"
    certificate("server", "/CN=apiserver", *signed, "-addext", names)
    users = {node: f"/O=system:nodes/CN=system:node:{node}" for node in _NODES}
    for user, subject in (users | {"admin": "/O=system:masters/CN=admin"}).items():
        certificate(user, subject, *signed)
        cluster = {"server": f"https://{_API}:6443", "certificate-authority": "ca.crt"}
        identity = {"client-certificate": f"{user}.crt", "client-key": f"{user}.key"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "e2e",
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": user}}],
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": user, "user": identity}],
        }
        (_PKI / f"{user}.conf").write_text(json.dumps(config))


def _start(box):
    """Starts the box in new cgroups below this process's own, so that any limits on it still hold."""
    directory = STATE / box
    directory.mkdir()
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own |= {"unified": own[""], "systemd": own["name=systemd"]}
    cgroups = {name: _CGROUPS / name / own[name].lstrip("/") / f"freeride-e2e-{box}" for name in _CONTROLLERS}
    (directory / "cgroups").write_text(json.dumps({name: str(path) for name, path in cgroups.items()}))
    for cgroup in cgroups.values():
        cgroup.mkdir(exist_ok=True)
    for name in ("cpuset.cpus", "cpuset.mems"):
        (cgroups["cpuset"] / name).write_text((cgroups["cpuset"].parent / name).read_text())

    join = 'for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done'
    isolate = "unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc"
    environment = {
        "PATH": f"{TOOLS}:/usr/sbin:/usr/bin:/sbin:/bin",
        "BOX": box,
        "NUMBER": str(_NODES.get(box, 0)),
        "STATE": str(STATE),
        "API": _API,
        "KUBELET_DIR": _KUBELET_DIR,
        "CONTROLLERS": " ".join(_CONTROLLERS),
    }
    with (directory / "box.log").open("w") as log:
        outer = subprocess.Popen(
            [
                "sh",
                "-ec",
                f'{join}; exec {isolate} bash "$0"',
                Path(__file__).with_name("box.sh"),
                *cgroups.values(),
            ],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (directory / "outer").write_text(str(outer.pid))
    _wait((directory / "ready").exists, f"{box} to start", timeout=60)
    (directory / "pid").write_text(output("ps", "-o", "pid=", "--ppid", outer.pid))


def _pid(box):
    return (STATE / box / "pid").read_text()


def _enter(box, *namespaces):
    return ["nsenter", "-t", _pid(box), *namespaces, "--"]


def _connect():
    def ip(box, *commands):
        run(*_enter(box, "-n"), "ip", "-batch", "-", input="\n".join(commands).encode())

    def route(node):
        return f"route add 10.244.{_NODES[node]}.0/24 via 10.200.0.1{_NODES[node]}"

    ip("control", "link add br0 type bridge", f"addr add {_API}/24 dev br0", "link set br0 up")
    for node, number in _NODES.items():
        cable = f"link add {node} type veth peer name eth0 netns {_pid(node)}"
        ip("control", cable, f"link set {node} master br0 up", route(node))
        address = f"addr add 10.200.0.1{number}/24 dev eth0"
        others = [route(other) for other in _NODES if other != node]
        ip(node, address, "link set eth0 up", f"route add default via {_API}", *others)


def _stop(box):
    """Ends the box's first process; the kernel then ends the rest, and drops its mounts and its network."""
    cgroups = {name: Path(path) for name, path in json.loads((STATE / box / "cgroups").read_text()).items()}
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        outer = (STATE / box / "outer").read_text()
        # A pid left by an earlier run may since have been reused.
        if outer in (cgroups["freezer"] / "cgroup.procs").read_text().split():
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

    _wait(removed, f"{box} to stop", timeout=120)
