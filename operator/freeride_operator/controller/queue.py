"""The queue that says which resource to plan next."""

import asyncio
from collections.abc import Callable

Rank = tuple[float, ...]


class WorkQueue:
    """The UIDs that are due. None is handed out again until it is `done`.

    They go in rounds, best rank first. One that falls due waits for the next round, so that the last in
    rank gets its turn however busy the others are. Only an empty rank joins the round under way.
    """

    def __init__(self, rank_of: Callable[[str], Rank]) -> None:
        self._rank_of = rank_of
        self._due: set[str] = set()
        self._busy: set[str] = set()
        self._round = 0
        self._offered: asyncio.PriorityQueue[tuple[int, Rank, str]] = asyncio.PriorityQueue()

    def add(self, uid: str) -> None:
        if uid not in self._due:
            self._due.add(uid)
            self._offer(uid)

    async def take(self) -> str:
        self._round, _, uid = await self._offered.get()
        self._due.remove(uid)
        self._busy.add(uid)
        return uid

    def done(self, uid: str) -> None:
        self._busy.remove(uid)
        self._offer(uid)

    def _offer(self, uid: str) -> None:
        if uid in self._due and uid not in self._busy:
            rank = self._rank_of(uid)
            self._offered.put_nowait((self._round + 1 if rank else self._round, rank, uid))
