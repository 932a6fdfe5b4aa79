"""The sidecar's side of a side task's memory: the orders that its gates obey, and the accounts they keep."""

import fcntl
import os
from collections.abc import Hashable

from freeride import pages
from freeride.pages import ACCOUNT_WORDS, ACCOUNTS, AccountWord, OrderWord, Page, Place
from freeride.wire import WireError

_MOST = 1 << 56


class MemoryPages:
    """One side task's two pages. The task can write anything in the accounts, and so harm only itself."""

    def __init__(self) -> None:
        self._descriptors = [
            pages.create(f"freeride-{name}", pages.PAGE_BYTES) for name in ("orders", "accounts")
        ]
        self._orders, self._accounts = map(Page, self._descriptors)
        fcntl.fcntl(self._descriptors[0], pages.F_ADD_SEALS, pages.Seal.FUTURE_WRITE)
        self._clients: dict[Hashable, tuple[int, int]] = {}  # the pid, and the first word of its account
        self._moves = 0

    def close(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)

    def connect(self, connection: Hashable, pid: int, token: object) -> list[int]:
        """The descriptors to send, which stay ours."""
        if type(token) is not int or not 0 < token < 1 << 63:
            raise WireError("token must be a positive 63-bit number")
        taken = {start for _, start in self._clients.values()}
        start = next((s for s in range(0, ACCOUNTS * ACCOUNT_WORDS, ACCOUNT_WORDS) if s not in taken), None)
        if start is None:
            raise WireError(f"at most {ACCOUNTS} processes of a side task can share its quota")
        self._clients[connection] = pid, start
        self._accounts.words[start + AccountWord.TOKEN] = token
        return self._descriptors

    def disconnect(self, connection: Hashable) -> None:
        _, start = self._clients.pop(connection)
        for word in AccountWord:
            self._accounts.words[start + word] = 0

    @property
    def pids(self) -> frozenset[int]:
        return frozenset(pid for pid, _ in self._clients.values())

    def each(self, word: AccountWord) -> list[int]:
        return [min(self._accounts.words[start + word], _MOST) for _, start in self._clients.values()]

    def total(self, word: AccountWord) -> int:
        return sum(self.each(word))

    def write(self, word: OrderWord, value: int) -> None:
        self._orders.words[word] = min(value, _MOST)

    def order(self, place: Place) -> None:
        self._moves += 1
        self.write(OrderWord.MOVE, self._moves << 2 | place)
        self._orders.wake()

    @property
    def obeyed(self) -> bool:
        """Whether every connected process has finished the last move, or failed in it."""
        return all(done == self._orders.words[OrderWord.MOVE] for done in self.each(AccountWord.DONE))
