"""The operator's copy of which whole devices are free, and of who is waiting for one."""

from collections.abc import Callable, Iterable

from freeride_api import names
from freeride_api.job import PipelineTrainingJob
from freeride_api.names import ConditionType, Reason
from freeride_api.task import SideTask
from freeride_operator.kube.cache import Cache, Index
from freeride_operator.objects.nodes import Amounts, Needs, Node, remaining
from freeride_operator.objects.pods import Pod
from freeride_operator.placement.own_devices import Spare, room_for, to_give_back
from freeride_operator.quotas.trainers import is_active

_ALL = ("",)


class OwnDevices:
    """Counts the devices that side tasks could take for their own, and finds those that trainers wait for."""

    def __init__(
        self,
        resource: str,
        jobs: Cache[PipelineTrainingJob],
        tasks: Cache[SideTask],
        pods: Cache[Pod],
        nodes: Cache[Node],
        pods_on: Index[Pod],
        is_trainer: Callable[[Pod], bool],
    ) -> None:
        self._resource, self._nodes, self._pods_on, self._is_trainer = resource, nodes, pods_on, is_trainer
        self._starting = jobs.index(lambda job: _ALL if _is_starting(job) else ())
        self._asking = tasks.index(
            lambda task: _ALL if any(each.awaits_device for each in task.status.placements) else ()
        )
        self._holders = pods.index(lambda pod: _ALL if self._is_holder(pod) else ())
        self._waiting = pods.index(lambda pod: _ALL if pod.needs and resource in pod.requests else ())
        self._free: dict[str, Amounts] = {}
        self._going: set[str] | None = None

    def holders(self) -> list[Pod]:
        return self._holders[_ALL[0]]

    def node_changed(self, name: str) -> None:
        """The node has changed, or the pods on it have."""
        self._free.pop(name, None)
        self._going = None

    def pod_changed(self, pod: Pod) -> list[Pod]:
        """The holders that this change may have made give way."""
        if self._resource not in pod.requests:
            return []
        self._going = None
        return [each for each in self.holders() if each.uid in self.going()] if self._waiting[_ALL[0]] else []

    def spare(self, needs: Needs) -> Spare:
        room = room_for(needs, ((node, self._free_on(node)) for node in self._with_devices()))
        starting = self._starting[_ALL[0]]
        asked = sum(each.awaits_device for task in self._asking[_ALL[0]] for each in task.status.placements)
        return Spare(room - asked - sum(map(_devices_wanted, starting)), bool(starting))

    def going(self) -> set[str]:
        if self._going is None:
            # The scheduler is already making room for a pod that it has nominated a node for.
            waiting = (
                pod for pod in self._waiting[_ALL[0]] if not pod.nominated_node and self._is_trainer(pod)
            )
            trainers = [pod.needs for pod in sorted(waiting, key=lambda pod: pod.created_at) if pod.needs]
            nodes = [
                (node, self._free_on(node), [pod for pod in self._pods_on[node.name] if self._is_holder(pod)])
                for node in (self._with_devices() if trainers and self.holders() else ())
            ]
            self._going = to_give_back(trainers, nodes)
        return self._going

    def _is_holder(self, pod: Pod) -> bool:
        ours = pod.owner is not None and pod.owner.kind == names.TASK_KIND
        return ours and self._resource in pod.requests and bool(pod.node) and not pod.finished

    def _with_devices(self) -> Iterable[Node]:
        return (node for node in self._nodes.items.values() if node.allocatable.get(self._resource))

    def _free_on(self, node: Node) -> Amounts:
        if node.name not in self._free:
            self._free[node.name] = remaining(
                node.allocatable, (pod.requests for pod in self._pods_on[node.name])
            )
        return self._free[node.name]


def _is_starting(job: PipelineTrainingJob) -> bool:
    running = job.status.condition(ConditionType.RUNNING)
    return is_active(job) and (running is None or running.reason == Reason.PODS_STARTING)


def _devices_wanted(job: PipelineTrainingJob) -> int:
    return (
        job.spec.workers - sum(bool(worker.node) for worker in job.status.workers)
    ) * job.spec.gpus_per_worker
