"""The whole devices that side tasks may take for their own, and those that they must give back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from freeride_operator.objects.nodes import Amounts, Needs, Node, remaining
from freeride_operator.objects.pods import Pod


@dataclass(frozen=True)
class Spare:
    """How many more such pods the nodes have room for, once all that are on their way have theirs."""

    pods: int = 0
    trainer_starting: bool = False  # a job is making its pods, so a free device may not stay free


def room_for(needs: Needs, nodes: Iterable[tuple[Node, Amounts]]) -> int:
    """How many pods with these needs would fit in what the nodes have free."""
    wanted = [(name, amount) for name, amount in needs.requests.items() if amount]
    return sum(
        int(min(max(free.get(name, 0), 0) / amount + 1e-9 for name, amount in wanted))
        for node, free in nodes
        if not needs.objection_to(node)
    )


def to_give_back(trainers: Iterable[Needs], nodes: Sequence[tuple[Node, Amounts, Sequence[Pod]]]) -> set[str]:
    """The UIDs of the side pods that must go, so that waiting trainers which preempt nothing can start.

    Each node comes with what it has free, and with the side pods that have devices of their own there.
    """
    free = {node.name: amounts for node, amounts, _ in nodes}
    going: set[str] = set()
    for needs in trainers:
        options = []
        for node, _, pods in nodes:
            left, victims = free[node.name], list[Pod]()
            # Those that are leaving anyway come first, and then the newest.
            for pod in sorted(
                pods, key=lambda pod: (pod.delete_by is not None, pod.created_at), reverse=True
            ):
                if needs.shortages(left) and pod.uid not in going:
                    left = remaining(left, [{name: -amount for name, amount in pod.requests.items()}])
                    victims.append(pod)
            if not needs.shortages(left) and not needs.objection_to(node):
                options.append((sum(pod.delete_by is None for pod in victims), node.name, left, victims))
        if options:
            _, name, left, victims = min(options, key=lambda option: option[:2])
            free[name] = remaining(left, [needs.requests])
            going.update(pod.uid for pod in victims)
    return going
