"""A real API server on loopback, with no scheduler and no kubelets, and the operator running against it."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
SYSTEM = "freeride-system"
_OURS = {"pipelinetrainingjobs", "sidetasks", "harvestnodes"}


def until(condition, timeout=100, pause=0.05):
    """The first truthy value of `condition`. One that cannot find a field yet counts as false."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except (LookupError, requests.RequestException) as error:
            last = error
        time.sleep(pause)
    raise AssertionError(f"still {last!r} after {timeout} s")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def tool(name):
    return shutil.which(name) or sys.exit(f"{name} is not on PATH; `make e2e` installs it")


@contextmanager
def running(command, log, **environment):
    """The environment is built from nothing, so that no program can find another cluster in it."""
    with log.open("ab") as output:
        environment |= {"PATH": os.environ["PATH"], "HOME": str(log.parent)}
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Api:
    def __init__(self, directory, port, token):
        self.directory, self.port = directory, port
        self.certificate = directory / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig(directory / "admin.conf", token)
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(self.certificate)
        self._session.headers["Authorization"] = f"Bearer {token}"

    def write_kubeconfig(self, path, token, port=None):
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        path.with_suffix(".new").write_text(json.dumps(config))
        return path.with_suffix(".new").replace(path)

    def kubectl(self, *arguments, manifest=None, check=True):
        result = subprocess.run(
            [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", *map(str, arguments)],
            input=manifest and json.dumps(manifest),
            env={"HOME": str(self.directory)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    def request(self, method, path, **options):
        if not self.certificate.exists():
            raise requests.ConnectionError("the API server has yet to make its certificate")
        response = self._session.request(
            method, f"https://127.0.0.1:{self.port}{path}", timeout=60, **options
        )
        if not response.ok:
            raise requests.HTTPError(response.text, response=response)
        return response

    @staticmethod
    def path(plural, namespace=None, name=None):
        root = "/apis/freeride.dev/v1alpha1" if plural in _OURS else "/api/v1"
        return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", plural, name)))

    def create(self, plural, namespace, body):
        path = self.path(plural, namespace)
        return self.request("POST", path, json=body, params={"fieldValidation": "Strict"}).json()

    def get(self, plural, namespace, name):
        return self.request("GET", self.path(plural, namespace, name)).json()

    def list(self, plural, namespace=None, **query):
        return self.request("GET", self.path(plural, namespace), params=query).json()["items"]

    def patch(self, plural, namespace, name, body):
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.request("PATCH", self.path(plural, namespace, name), json=body, headers=headers).json()

    def delete(self, plural, namespace, name=None, **query):
        self.request("DELETE", self.path(plural, namespace, name), params=query)

    def create_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("namespaces", None, {"metadata": {"name": name, "labels": labels}})
        until(lambda: self.get("serviceaccounts", name, "default"))
        return name

    def operator_token(self):
        """A service account's token, and the name of a Secret whose deletion revokes it."""
        secret = self.create("secrets", SYSTEM, {"metadata": {"generateName": "token-"}})["metadata"]["name"]
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": secret}}
        answer = self.create("serviceaccounts/default/token", SYSTEM, {"spec": spec})
        return answer["status"]["token"], secret


@contextmanager
def control_plane(directory):
    client_port, peer_port, port = free_port(), free_port(), free_port()
    token, key = secrets.token_hex(16), directory / "accounts.key"
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run([tool("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    api = Api(directory, port, token)
    etcd = [
        tool("etcd"),
        f"--data-dir={directory}/etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls=http://127.0.0.1:{client_port}",
        f"--advertise-client-urls=http://127.0.0.1:{client_port}",
        f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
    ]
    server = [
        tool("kube-apiserver"),
        f"--etcd-servers=http://127.0.0.1:{client_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={directory}",
        f"--token-auth-file={directory}/tokens.csv",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=TaintNodesByCondition",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=freeride-tests",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    controllers = [
        tool("kube-controller-manager"),
        f"--kubeconfig={api.kubeconfig}",
        "--controllers=garbagecollector,namespace,resourcequota,serviceaccount",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    with ExitStack() as stack:
        stack.enter_context(running(etcd, directory / "etcd.log"))
        stack.enter_context(running(server, directory / "apiserver.log"))
        until(lambda: api.request("GET", "/readyz"), timeout=180)
        api.kubectl("apply", "-f", ROOT / "crds")
        for plural in _OURS:
            until(lambda plural=plural: api.list(plural) == [])
        stack.enter_context(running(controllers, directory / "controllers.log"))
        api.create_namespace(SYSTEM)
        account = f"--serviceaccount={SYSTEM}:default"
        api.kubectl("create", "clusterrolebinding", "operator", "--clusterrole=cluster-admin", account)
        yield api


class Operator:
    def __init__(self, api, *flags, api_port=None):
        self.name = f"operator-{secrets.token_hex(3)}"
        self.log = api.directory / f"{self.name}.log"
        token, self.token_secret = api.operator_token()
        self.kubeconfig = api.write_kubeconfig(api.directory / f"{self.name}.conf", token, api_port)
        self._port = free_port()
        self._flags = (f"--namespace={SYSTEM}", "--address=127.0.0.1", f"--port={self._port}", *flags)
        self._stack = ExitStack()
        self._session = requests.Session()
        self._session.trust_env = False

    def __enter__(self):
        command = [sys.executable, "-m", "freeride_operator", *self._flags]
        process = running(command, self.log, KUBECONFIG=str(self.kubeconfig), HOSTNAME=self.name)
        self.process = self._stack.enter_context(process)
        until(lambda: self.process.poll() is not None or self.fetch("/readyz").ok)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        with self._stack:
            self.stop()

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=60)

    def fetch(self, path):
        return self._session.get(f"http://127.0.0.1:{self._port}{path}", timeout=30)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )

    def writes(self, **labels):
        return int(self.metric("freeride_operator_api_writes_total", **labels))
