"""Groups of processes that are suspended, resumed and ended as one."""

from typing import Protocol


class ProcessGroup(Protocol):
    """Every method tolerates a group that has already gone."""

    @property
    def address(self) -> str:
        """Enough for another process to find the group again."""

    def pids(self) -> frozenset[int]: ...

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...

    def is_frozen(self) -> bool: ...

    def hold(self, pids: frozenset[int]) -> None:
        """Stop these for good: no thaw lets them go on."""

    def kill(self) -> None:
        """SIGKILL every process, frozen or not."""
