"""What `helm test` runs: the operator answers, and every sidecar offers its devices."""

import sys
import time
import urllib.request
from collections.abc import Sequence

from freeride_api import kinds
from freeride_api.client import Api, ApiError
from freeride_api.node import HarvestNode
from freeride_api.states import DeviceState

_PATIENCE_SECONDS = 60


def problems_of(nodes: Sequence[HarvestNode]) -> list[str]:
    if not nodes:
        return ["no node has reported: check that the freeride-sidecar DaemonSet's nodeSelector matches one"]
    problems = []
    for node in nodes:
        name, status = node.metadata.name, node.status
        if status.problems or not status.devices:
            problems.append(f"{name}: {status.message or 'no devices'}")
        elif all(device.problem or device.state == DeviceState.FAULTED for device in status.devices):
            problems.append(f"{name}: {status.devices[0].problem or status.devices[0].message}")
        elif status.mps and not status.mps.healthy:
            problems.append(f"{name}: {status.mps.message}")
    return problems


def _check(api: Api, operator_url: str) -> list[str]:
    try:
        urllib.request.urlopen(operator_url, timeout=5).close()
        items = api.read(kinds.HARVEST_NODES.path())["items"]
    except OSError as error:
        return [f"the operator does not answer at {operator_url}: {error}"]
    except ApiError as error:
        return [str(error)]
    return problems_of([HarvestNode.model_validate(item) for item in items])


def main() -> None:
    api, deadline = Api("freeride-test"), time.monotonic() + _PATIENCE_SECONDS
    while (problems := _check(api, sys.argv[1])) and time.monotonic() < deadline:
        time.sleep(2)
    print("\n".join(problems) or "The operator answers, and every sidecar reports its devices.")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
