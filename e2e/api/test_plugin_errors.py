"""What `kubectl freeride` says where it cannot work."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.api.control_plane import control_plane, tool, until

COMMANDS = [["top"], ["doctor"]]


def refusal(kubeconfig, *arguments):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(kubeconfig.parent),
        "KUBECONFIG": str(kubeconfig),
    }
    result = subprocess.run(
        [tool("kubectl"), "freeride", *arguments], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    return result.stderr


def test_a_cluster_that_does_not_answer_is_named(api, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        said = refusal(api.write_kubeconfig(tmp_path / "config", "token", port), "status")

    assert "cannot reach the cluster" in said
    assert str(port) in said


def test_the_context_is_honoured(api):
    assert "elsewhere" in refusal(api.kubeconfig, "status", "--context=elsewhere")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_missing_permission_is_named_with_the_contexts_namespace(api, tmp_path, command):
    kubeconfig = tmp_path / "config"
    kubeconfig.write_text(
        api.kubeconfig.read_text().replace('"user": "test"', '"user": "test", "namespace": "team"')
    )

    said = refusal(kubeconfig, *command, "--as=stranger")

    assert all(words in said for words in ("no permission", '"stranger" cannot list', 'namespace "team"'))


def test_a_cluster_without_the_crds_is_told_to_install_them(tmp_path):
    with control_plane(tmp_path) as api:
        api.kubectl("delete", "crds", "--all")
        until(lambda: api.kubectl("get", "--raw", api.path("pipelinetrainingjobs"), check=False).returncode)

        assert "FreeRide is not installed" in refusal(api.kubeconfig, "doctor")
