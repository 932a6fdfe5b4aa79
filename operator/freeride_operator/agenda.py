"""Which resource to plan next."""

import asyncio
import heapq
import time
from collections.abc import Callable

Rank = tuple[float, ...]


class Agenda:
    """The UIDs that are due. None is handed out again until it is `done`.

    They go in rounds, best rank first. One that falls due waits for the next round, so that the last in
    rank gets its turn however busy the others are. Only an empty rank joins the round under way.
    """

    def __init__(self, rank_of: Callable[[str], Rank]) -> None:
        self._rank_of = rank_of
        self._due: set[str] = set()
        self._round: list[tuple[Rank, str]] = []
        self._next_round: list[tuple[Rank, str]] = []
        self._busy: set[str] = set()
        self._times: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []
        self._changed = asyncio.Event()

    def add(self, uid: str, delay_seconds: float = 0) -> None:
        if delay_seconds > 0:
            moment = time.monotonic() + delay_seconds
            if moment < self._times.get(uid, float("inf")):
                self._times[uid] = moment
                heapq.heappush(self._timers, (moment, uid))
                self._changed.set()
        elif uid not in self._due:
            self._due.add(uid)
            self._offer(uid)

    async def take(self) -> str:
        while True:
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                moment, uid = heapq.heappop(self._timers)
                if self._times.get(uid) == moment:
                    del self._times[uid]
                    self.add(uid)
            if not self._round:
                self._round, self._next_round = self._next_round, []
            if self._round:
                _, uid = heapq.heappop(self._round)
                self._due.remove(uid)
                self._busy.add(uid)
                return uid
            self._changed.clear()
            try:
                async with asyncio.timeout(self._timers[0][0] - now if self._timers else None):
                    await self._changed.wait()
            except TimeoutError:
                continue

    def done(self, uid: str) -> None:
        self._busy.remove(uid)
        if uid in self._due:
            self._offer(uid)

    def _offer(self, uid: str) -> None:
        if uid not in self._busy:
            rank = self._rank_of(uid)
            heapq.heappush(self._next_round if rank else self._round, (rank, uid))
            self._changed.set()
