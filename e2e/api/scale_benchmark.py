"""The operator against a real API server and simulated nodes. Run `python -m e2e.api.scale_benchmark`."""

import argparse
import itertools
import json
import os
import random
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from e2e.api.control_plane import Operator, control_plane, until
from e2e.api.simulated import Node, Tenant, job, task

GPUS, WORKERS = 8, 8
PROBES = 40
IDLE_SECONDS = 10


class Scale:
    def __init__(self, api, operator, node_count):
        self.api, self.operator, self.tenant = api, operator, Tenant(api, "scale")
        self.nodes = [Node(api, f"node-{number}", gpus=GPUS) for number in range(node_count)]
        self.size, self.rng = 0, random.Random(0)
        for number, first in enumerate(range(0, node_count, WORKERS)):
            nodes = self.nodes[first : first + WORKERS]
            self.tenant.apply(job(f"job-{number}", workers=len(nodes), gpusPerWorker=GPUS))
            for node, pod in zip(nodes, self.tenant.workers(f"job-{number}"), strict=True):
                node.train(pod, [8 + 4 * stage for stage in range(GPUS)])

    def new_task(self, name):
        return task(name, gpuMemory=f"{self.rng.randint(1, 24)}Gi", priority=self.rng.randint(0, 2))

    def cpu_seconds(self):
        return self.operator.metric("process_cpu_seconds_total")

    def peak_mebibytes(self):
        status = Path(f"/proc/{self.operator.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    def await_quiet(self):
        """Until no write is due. Figures are written later the more resources there are."""
        quiet_seconds, writes, since = 5 + self.size / 15, None, 0
        while writes != (latest := self.operator.writes()) or time.monotonic() - since < quiet_seconds:
            if writes != latest:
                writes, since = latest, time.monotonic()
            time.sleep(1)

    def grow_to(self, size):
        count = size - self.size
        pods = self.operator.writes(resource="pods", verb="create")
        writes, cpu, began = self.operator.writes(), self.cpu_seconds(), time.monotonic()
        for number in range(self.size, size):
            self.tenant.apply(self.new_task(f"task-{number}"))
        while self.operator.writes(resource="pods", verb="create") < pods + count:
            time.sleep(0.2)
        seconds, self.size = time.monotonic() - began, size
        self.bind_pods()
        self.await_quiet()
        return {
            "Tasks added at once": count,
            "Time until all have pods": f"{seconds:.1f} s",
            "Operator CPU per task": f"{1000 * (self.cpu_seconds() - cpu) / count:.0f} ms",
            "API writes per task": f"{(self.operator.writes() - writes) / count:.1f}",
        }

    def bind_pods(self):
        """As a scheduler would. The operator evicts a pod that none takes up in 5 minutes."""
        for pod in self.api.list("pods", "scale", fieldSelector="spec.nodeName="):
            affinity = pod["spec"]["affinity"]["nodeAffinity"][
                "requiredDuringSchedulingIgnoredDuringExecution"
            ]
            (node,) = affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"]
            name = pod["metadata"]["name"]
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
            self.api.create(f"pods/{name}/binding", "scale", binding)

    def idle_writes(self):
        before = self.operator.writes()
        time.sleep(IDLE_SECONDS)
        return self.operator.writes() - before

    def one_more(self, series):
        """Apply to pod created, as a watch on the pods sees it."""
        latencies = []
        for number in range(PROBES):
            name = f"{series}-{self.size}-{number}"
            query = {
                "watch": "true",
                "resourceVersion": "0",
                "labelSelector": f"freeride.dev/side-task={name}",
            }
            with self.api.request("GET", self.api.path("pods", "scale"), params=query, stream=True) as watch:
                began = time.monotonic()
                self.tenant.apply(self.new_task(name))
                event = json.loads(next(watch.iter_lines(chunk_size=None)))
                assert event["type"] == "ADDED", event
                latencies.append(time.monotonic() - began)
            self.api.delete("sidetasks", "scale", name)
            time.sleep(0.25)
        return f"{statistics.median(latencies):.2f} s, {statistics.quantiles(latencies, n=20)[-1]:.2f} s"

    @contextmanager
    def reporting(self, interval_seconds):
        """Every node reports new figures for its devices and tasks, in turn. Yields the count of reports."""
        by_name = {node.name: node for node in self.nodes}
        for node in self.nodes:
            for device in node.devices:
                device["tasks"] = []
        for each in self.api.list("sidetasks", "scale"):
            for placement in each.get("status", {}).get("placements", ()):
                device = by_name[placement["node"]].devices[placement["deviceIndex"]]
                device["tasks"].append({"owner": placement["podUID"], "state": "PAUSED"})
        stop, sent = threading.Event(), []

        def report(nodes, gap_seconds):
            began = time.monotonic()
            for count, node in enumerate(itertools.cycle(nodes)):
                if stop.wait(began + count * gap_seconds - time.monotonic()):
                    return
                for device in node.devices:
                    device |= {"iterations": count, "bubbleSeconds": count}
                    device["tasks"] = [each | {"steps": count} for each in device["tasks"]]
                node.publish()
                sent.append(node)

        shares = [share for first in range(4) if (share := self.nodes[first::4])]
        threads = [
            threading.Thread(target=report, args=(each, interval_seconds / len(each))) for each in shares
        ]
        for thread in threads:
            thread.start()
        try:
            until(lambda: len(sent) >= len(self.nodes), timeout=300)
            yield sent
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def measure(self, size, report_seconds):
        row = self.grow_to(size)
        row[f"API writes in {IDLE_SECONDS} s without a change"] = self.idle_writes()
        row["One more task: median, p95"] = self.one_more("quiet")
        with self.reporting(report_seconds) as sent:
            reports, writes, cpu, began = (
                len(sent),
                self.operator.writes(),
                self.cpu_seconds(),
                time.monotonic(),
            )
            row["The same, while nodes report"] = self.one_more("busy")
            seconds = time.monotonic() - began
            row["Reports a second meanwhile"] = f"{(len(sent) - reports) / seconds:.0f}"
            row["API writes a second meanwhile"] = f"{(self.operator.writes() - writes) / seconds:.0f}"
            row["Operator's share of a core meanwhile"] = f"{(self.cpu_seconds() - cpu) / seconds:.0%}"
        row["Operator's peak memory"] = f"{self.peak_mebibytes()} MiB"
        row["Load average"] = f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
        return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--tasks", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--report-seconds", type=float, default=5, help="between two reports of one node")
    options = parser.parse_args()
    sizes, rows = sorted(set(options.tasks)), []
    if sizes[-1] > options.nodes * GPUS // 2:
        parser.error(
            f"{options.nodes} nodes may have no room for more than {options.nodes * GPUS // 2} tasks"
        )
    with (
        tempfile.TemporaryDirectory() as directory,
        control_plane(Path(directory)) as api,
        Operator(api) as operator,
    ):
        scale = Scale(api, operator, options.nodes)
        for size in sizes:
            scale.await_quiet()
            rows.append(scale.measure(size, options.report_seconds))
    print("| | " + " | ".join(f"{size} tasks" for size in sizes) + " |\n" + "|---" * (len(sizes) + 1) + "|")
    for label in rows[0]:
        print(f"| {label} | " + " | ".join(str(row[label]) for row in rows) + " |")


if __name__ == "__main__":
    main()
