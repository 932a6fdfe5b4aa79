"""Real kubelets without Docker: the control plane and each node are a box."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor

from e2e.harness import images
from e2e.harness.box import ARCHIVE, CGROUPS, CONTROLLERS, KUBELET_DIR, NODES, Box, await_nodes
from e2e.harness.credentials import PKI, write_credentials
from e2e.harness.host import STATE, TOOLS, HarnessError, install_debian
from e2e.harness.target import Target

_CONTROL = Box("control")
_PACKAGES = {
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "ip": "iproute2",
    **{name: name for name in ("buildah", "catatonit", "conntrack", "containerd", "iptables")},
    **{name: name for name in ("mmdebstrap", "openssl", "prometheus", "runc")},
}


class Namespaces:
    def __init__(self):
        if os.geteuid() or not all((CGROUPS / name).is_dir() for name in CONTROLLERS):
            raise HarnessError(
                "without Docker the test cluster needs root on Debian with hybrid cgroups: "
                "install Docker and kind, or name a cluster with E2E_CONTEXT=..."
            )

    def build(self):
        install_debian(_PACKAGES)
        buildah = images.Buildah()
        names = [*images.build(buildah, "localhost", "e2e"), buildah.pause_image()]
        buildah.export(names, ARCHIVE)
        buildah.prune()

    def up(self, lanes):
        boxes = [Box(name) for name in NODES][: 2 * lanes]
        write_credentials()
        (STATE / "shared").mkdir()
        (STATE / "shared").chmod(0o777)
        for box in (_CONTROL, *boxes):
            box.power_on()
        self.load()
        client = [*_CONTROL.enter("-n"), "env", f"KUBECONFIG={PKI}/admin.conf", f"HOME={STATE}"]
        kubectl = [*client, f"{TOOLS}/kubectl"]
        await_nodes(kubectl, len(boxes))
        return Target(
            kubectl=kubectl,
            helm=[*client, f"{TOOLS}/helm"],
            registry="localhost",
            tag="e2e",
            kubelet_dir=KUBELET_DIR,
            shared_dir=str(STATE / "shared"),
            packages_dir=sysconfig.get_path("purelib"),
            boxed=True,
            lanes=lanes,
        )

    def load(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Box.load_images, (Box(name) for name in NODES if (STATE / name).exists())))

    def down(self):
        for box in (*map(Box, NODES), _CONTROL):
            box.power_off()
