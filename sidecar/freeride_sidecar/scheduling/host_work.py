"""Lets a side task's start-up go on between bubbles, for as long as it needs no GPU."""

_START_UP_NS = 300_000_000_000  # from its first grant
_UNUSED_NS = 100_000_000  # of grants; no step leaves the GPU alone for so long


class HostWork:
    """Notices when a young, launch-gated task is compiling or loading, from the grants that it leaves unused.

    Its gate holds its next launch, so the freezer would only make it wait.
    """

    def __init__(self) -> None:
        self._first_ns: int | None = None
        self._worked_ns = self._granted_ns = 0  # the totals when it last wanted the GPU

    def goes_on(self, now_ns: int, granted_ns: int, worked_ns: int, wants_gpu: bool) -> bool:
        """`granted_ns` and `worked_ns` are totals."""
        if wants_gpu or worked_ns != self._worked_ns:
            self._worked_ns, self._granted_ns = worked_ns, granted_ns
        if self._first_ns is None and granted_ns:
            self._first_ns = now_ns
        is_young = self._first_ns is not None and now_ns - self._first_ns < _START_UP_NS
        return is_young and granted_ns - self._granted_ns >= _UNUSED_NS
