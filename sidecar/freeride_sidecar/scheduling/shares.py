"""Which of several claims comes first: by priority, then by namespace, then by task."""

from collections.abc import Hashable, Iterable, Sequence

from freeride_sidecar.scheduling.grants import Claim

_TURN_NS = 500_000_000  # how far ahead of its equals a task may get before it loses an open-ended grant


class Shares:
    """The time granted to each namespace, and to each of its tasks, while they have had claims."""

    def __init__(self) -> None:
        self._namespaces_ns: dict[Hashable, dict[str, int]] = {}  # by priority
        self._tasks_ns: dict[Hashable, dict[str, int]] = {}  # by priority and namespace
        self._claims: dict[str, Claim] = {}

    def follow(self, claims: Sequence[Claim]) -> None:
        self._claims = {claim.owner: claim for claim in claims}
        self._namespaces_ns = _levelled(self._namespaces_ns, ((c.priority, c.namespace) for c in claims))
        self._tasks_ns = _levelled(self._tasks_ns, ((_group(c), c.owner) for c in claims))

    def rank(self, claim: Claim, holder: str | None) -> tuple[bool, int, int, int]:
        """The least comes first. `holder` has the grant that is ending."""
        held = self._claims.get(holder) if holder else None
        namespace_ns = self._namespaces_ns[claim.priority][claim.namespace]
        namespace_ns -= _TURN_NS * (held is not None and _group(held) == _group(claim))
        task_ns = self._tasks_ns[_group(claim)][claim.owner] - _TURN_NS * (claim.owner == holder)
        return not claim.leaving, -claim.priority, namespace_ns, task_ns

    def serve(self, claim: Claim, length_ns: int) -> None:
        self._namespaces_ns[claim.priority][claim.namespace] += length_ns
        self._tasks_ns[_group(claim)][claim.owner] += length_ns


def _group(claim: Claim) -> tuple[int, str]:
    return claim.priority, claim.namespace


def _levelled(
    served_ns: dict[Hashable, dict[str, int]], members: Iterable[tuple[Hashable, str]]
) -> dict[Hashable, dict[str, int]]:
    """A newcomer starts level with its equals, not with a claim to all that they have had."""
    groups: dict[Hashable, list[str]] = {}
    for group, name in members:
        groups.setdefault(group, []).append(name)
    levelled = {}
    for group, names in groups.items():
        known = served_ns.get(group, {})
        level_ns = min((known[name] for name in names if name in known), default=0)
        levelled[group] = {name: known.get(name, level_ns) for name in names}
    return levelled
