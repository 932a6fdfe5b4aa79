"""FreeRide's resources, as models."""

from collections.abc import Sequence
from typing import TypeVar

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.node import HarvestNode
from freeride_api.task import SideTask
from freeride_cli.errors import UserError
from freeride_cli.plugin.kubectl import Kubectl

Resource = TypeVar("Resource", PipelineTrainingJob, SideTask)


def jobs(kubectl: Kubectl, namespace: str | None) -> list[PipelineTrainingJob]:
    return list(map(PipelineTrainingJob.model_validate, kubectl.resources(names.JOB_PLURAL, namespace)))


def tasks(kubectl: Kubectl, namespace: str | None) -> list[SideTask]:
    return list(map(SideTask.model_validate, kubectl.resources(names.TASK_PLURAL, namespace)))


def nodes(kubectl: Kubectl) -> list[HarvestNode]:
    return list(map(HarvestNode.model_validate, kubectl.resources(names.NODE_PLURAL)))


def named(kind: str, name: str, namespace: str | None, among: Sequence[Resource]) -> Resource:
    """`name` may begin with its kind, as in `st/NAME` or what `kubectl get -o name` prints."""
    prefix, _, bare = name.rpartition("/")
    short = "st" if kind == names.TASK_KIND else "ptj"
    if prefix.lower().partition(".")[0] in (short, kind.lower(), f"{kind.lower()}s"):
        name = bare
    found = [each for each in among if each.metadata.name == name]
    if not found:
        where = f"namespace {namespace}" if namespace else "any namespace"
        raise UserError(f"there is no {kind} {name} in {where}; `kubectl freeride status -A` lists them all")
    if len(found) > 1:
        keys = ", ".join(each.metadata.key for each in found)
        raise UserError(f"more than one {kind} is named {name} ({keys}); choose with -n")
    return found[0]
