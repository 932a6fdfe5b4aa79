"""The API server, through the user's own kubectl, so that every way of logging in works."""

import atexit
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from freeride_api import names
from freeride_cli.errors import UserError

_TIMEOUT_SECONDS = 60
_LOG_LINE = re.compile(r"[IWE]\d{4} |Warning:")


class ForbiddenError(UserError):
    """The user may not read the resource."""


class NotFoundError(UserError):
    """The resource does not exist."""


class RefusedError(UserError):
    """The API server answered, with some other error."""


@dataclass(frozen=True)
class Kubectl:
    """Reads the cluster by running kubectl, with the user's context and identity."""

    context: str | None = None
    kubeconfig: str | None = None
    user: str | None = None  # to impersonate

    def default_namespace(self) -> str:
        # What is wrong with the kubeconfig, the first request reports.
        return self._run("config", "view", "--minify", "--output=jsonpath={..namespace}").stdout or "default"

    def get(self, path: str) -> Any:
        result = self._run("get", "--raw", path)
        if result.returncode:
            raise _error(result.stderr)
        try:
            return json.loads(result.stdout)
        except ValueError:
            raise RefusedError(f"the answer to {path} is not JSON; check the kubeconfig's server") from None

    def items(self, path: str) -> list[dict[str, Any]]:
        return list(self.get(path)["items"] or ())

    def resources(self, plural: str, namespace: str | None = None) -> list[dict[str, Any]]:
        """FreeRide's own. Without a namespace, those of all."""
        scope = f"namespaces/{quote(namespace, safe='')}/" if namespace else ""
        try:
            return self.items(f"/apis/{names.API_VERSION}/{scope}{plural}")
        except NotFoundError:
            raise NotFoundError(
                f"FreeRide is not installed: this cluster has no CRD {plural}.{names.GROUP};"
                " install the Helm chart, or choose another --context"
            ) from None

    def lines(self, *arguments: str) -> Iterator[str]:
        """Its output as it comes. Bytes that are not UTF-8 are kept, as surrogates."""
        with (
            tempfile.TemporaryFile("w+", errors="replace") as errors,
            subprocess.Popen(self._command(arguments), stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            atexit.register(process.kill)  # a thread that reads from it is not unwound at the end
            try:
                yield from (
                    line.removesuffix(b"\n").decode(errors="surrogateescape") for line in process.stdout or ()
                )
                process.wait()
            finally:
                process.kill()
                atexit.unregister(process.kill)
            if process.returncode > 0:
                errors.seek(0)
                raise _error(errors.read())

    def _command(self, arguments: Sequence[str]) -> list[str]:
        program = shutil.which("kubectl")
        if program is None:
            raise UserError("kubectl is not on PATH; install it")
        flags = {"context": self.context, "kubeconfig": self.kubeconfig, "as": self.user}
        return [program, *arguments, *(f"--{name}={value}" for name, value in flags.items() if value)]

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = self._command(arguments)
        try:
            return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise UserError(
                f"cannot reach the cluster: no answer in {_TIMEOUT_SECONDS} s; check kubectl cluster-info"
            ) from None


def _error(stderr: str) -> UserError:
    lines = [line.strip() for line in stderr.splitlines() if not _LOG_LINE.match(line)]
    said = " ".join(lines).strip() or "kubectl failed"
    detail = said.partition("): ")[2]
    if said.startswith("Error from server (Forbidden)"):
        return ForbiddenError(
            f"no permission: {detail}; ask an admin for the freeride-view ClusterRole, or try another -n"
        )
    if said.startswith("Error from server (NotFound)"):
        return NotFoundError(detail)
    if said.startswith("Error from server"):
        return RefusedError(said)
    cause = said.removeprefix("error: ").rstrip(".?")
    return UserError(f"cannot reach the cluster: {cause}; check --context and the kubeconfig")
