"""Notices the end of a side task's start-up, in which it has grants but does little with them."""

_WINDOW_NS = 200_000_000  # of granted time
_RISE = 0.25  # in the share of it that is used


class StartUp:
    """Follows the running totals of the time that one set of side tasks was granted, and worked."""

    def __init__(self) -> None:
        self._first: tuple[int, int] | None = None
        self._last = (0, 0)  # as the latest window ended
        self._level = 0.0  # the share that they last rose to

    def ends(self, granted_ns: int, worked_ns: int) -> bool:
        """Whether they have just begun to use far more of their grants. It is true three times at most."""
        now, last = (granted_ns, worked_ns), self._last
        if self._first is None:
            self._first = self._last = now
            return False
        if granted_ns - last[0] < _WINDOW_NS:
            return False
        self._last, share = now, min(_share(last, now), 1)
        if last == self._first or share <= max(2 * _share(self._first, last), self._level) + _RISE:
            return False
        self._first, self._level = last, share
        return True


def _share(earlier: tuple[int, int], later: tuple[int, int]) -> float:
    return (later[1] - earlier[1]) / (later[0] - earlier[0])
