"""What a run leaves in its results folder: its figures, and the cluster's state after each failure."""

import json
import subprocess
from pathlib import Path

_STATE = (
    "get pods,pipelinetrainingjobs,sidetasks --all-namespaces -o=wide",
    "get harvestnodes,pipelinetrainingjobs,sidetasks --all-namespaces -o=yaml",
    "get events --all-namespaces --sort-by=.lastTimestamp",
    "describe nodes",
    "get pods --all-namespaces -o=yaml",
)


class Report:
    """Writes each figure as soon as it is known, so that a run which is cut short keeps it."""

    def __init__(self, target):
        self._kubectl, self._directory, self._figures = target.kubectl, Path(target.results_dir), {}

    def figures(self, **figures):
        self._figures |= figures
        (self._directory / "figures.json").write_text(json.dumps(self._figures, indent=1) + "\n")

    def samples(self, name, samples):
        """The numbers that figures were worked out from."""
        (self._directory / f"{name}.json").write_text(json.dumps(samples, separators=(",", ":")) + "\n")

    def state(self, name, *more):
        pods = self._run("get pods --all-namespaces --no-headers").splitlines()
        logs = ["logs --all-containers --tail=150 -n {} {}".format(*pod.split()) for pod in pods]
        sections = [f"$ kubectl {command}\n{self._run(command)}" for command in (*_STATE, *logs)]
        (self._directory / f"{name}.txt").write_text("\n".join([*sections, *more]))

    def _run(self, command):
        words = [*self._kubectl, "--request-timeout=5s", *command.split()]
        return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
