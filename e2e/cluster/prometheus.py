"""A real Prometheus that scrapes the chart's pods as its PodMonitors say, through the API server's proxy."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

from e2e.cluster.kube import SYSTEM, run

_PODS = f"/api/v1/namespaces/{SYSTEM}/pods"


class Prometheus:
    def __init__(self, target, port):
        # kubectl is the HTTP client, since it is already in the cluster's network.
        self._get = [*target.kubectl, f"--server=http://127.0.0.1:{port}", "get", "--raw"]

    def query(self, expression):
        return json.loads(run([*self._get, f"/api/v1/query?query={quote(expression)}"]))["data"]["result"]

    def values(self, expression):
        """Those that are numbers."""
        return [float(each["value"][1]) for each in self.query(expression) if each["value"][1] != "NaN"]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _scrape_config(kube, monitor, proxy):
    """Debian builds Prometheus without Kubernetes discovery, so the PodMonitor's pods are listed here."""
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    selector = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
    discovered = [
        {
            "instance": (name := pod["metadata"]["name"]),
            "__metrics_path__": f"{_PODS}/{name}:{port['containerPort']}/proxy/metrics",
            "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"],
        }
        for pod in kube.list("pods", selector)
        for port in pod["spec"]["containers"][0]["ports"]
        if port["name"] == endpoint["port"] and "deletionTimestamp" not in pod["metadata"]
    ]
    spelling = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    return {
        "job_name": f"podMonitor/{monitor['metadata']['name']}",
        "scrape_interval": endpoint["interval"],
        "static_configs": [{"targets": [proxy], "labels": labels} for labels in discovered],
        "relabel_configs": [
            {spelling.get(key, key): value for key, value in rule.items()} for rule in endpoint["relabelings"]
        ],
    }


@contextmanager
def scraping(kube, monitors, rules, directory):
    target, proxy_port, port = kube.target, _free_port(), _free_port()
    (directory / "rules.yaml").write_text(json.dumps(rules["spec"]))
    scrapes = [_scrape_config(kube, monitor, f"127.0.0.1:{proxy_port}") for monitor in monitors]
    (directory / "prometheus.yaml").write_text(
        json.dumps({"rule_files": ["rules.yaml"], "scrape_configs": scrapes})
    )
    only_reading_our_pods = [
        f"--accept-paths=^{_PODS}/[^/]+/proxy/metrics$",
        "--reject-methods=POST,PUT,PATCH,DELETE",
    ]
    commands = [
        [*target.kubectl, "proxy", f"--port={proxy_port}", *only_reading_our_pods],
        [
            *target.beside_kubectl,
            "prometheus",
            f"--config.file={directory}/prometheus.yaml",
            f"--storage.tsdb.path={directory}/data",
            f"--web.listen-address=127.0.0.1:{port}",
            "--log.level=warn",
        ],
    ]
    with ExitStack() as stack:
        for command in commands:
            stack.callback(stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL)).kill)
        yield Prometheus(target, port)
