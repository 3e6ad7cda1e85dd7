"""Sharing out threads and connections, so that nobody can take them all."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar, Token
from typing import NamedTuple
from weakref import WeakValueDictionary

TABS_AT_ONCE = 2
#: Work that keeps its turn for longer than this is waiting for something, not computing.
LONGEST_WAIT_SECONDS = 1.0


class Holder(NamedTuple):
    """Whom some work is for."""

    payer: str
    thread_id: str


#: Unset for the process's own work, which is nobody's and takes whatever is free.
current_holder: ContextVar[Holder | None] = ContextVar("current_holder", default=None)


def work_for(payer: str, thread_id: str) -> Token[Holder | None]:
    """Say whom the rest of this task is for. Before a sign-in, an address stands for the payer."""
    # Threads without an owner have no payer, and are not all one person's.
    return current_holder.set(Holder(payer or thread_id, thread_id))


@contextmanager
def working_for(payer: str, thread_id: str) -> Iterator[None]:
    token = work_for(payer, thread_id)
    try:
        yield
    finally:
        current_holder.reset(token)


_tabs: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


@asynccontextmanager
async def tabs_turn() -> AsyncIterator[None]:
    """Hold this for work that all of a chat's tabs do at the same moment.

    Together they would finish no sooner, and everyone else would wait for the GIL behind them.
    """
    key = asyncio.get_running_loop(), current_holder.get()
    turns = _tabs.setdefault(key, asyncio.Semaphore(TABS_AT_ONCE))
    async with AsyncExitStack() as held:
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                await held.enter_async_context(turns)
        yield


class Shares:
    """A fixed number of places. The more that someone holds, the more they must leave free.

    A holder gets another only while more are free than its chat and its payer hold, added up.
    One chat can therefore fill a third of the places, and one payer half of them.
    """

    def __init__(self, places: int) -> None:
        self._free = places
        self._by_chat: Counter[Holder] = Counter()
        self._by_payer: Counter[str] = Counter()
        self._waiting: dict[Holder | None, deque[Callable[[], object]]] = {}
        self._lock = threading.Lock()

    def request(self, holder: Holder | None, on_granted: Callable[[], object]) -> None:
        """Call back, now or from ``release``, once the holder has a place."""
        with self._lock:
            self._waiting.setdefault(holder, deque()).append(on_granted)
        self._grant()

    def release(self, holder: Holder | None) -> None:
        with self._lock:
            self._count(holder, -1)
        self._grant()

    def _grant(self) -> None:
        while on_granted := self._next():
            on_granted()

    def _next(self) -> Callable[[], object] | None:
        with self._lock:
            for holder in self._waiting if self._free else ():
                if self._held(holder) < self._free:
                    break
            else:
                return None
            self._count(holder, +1)
            requests = self._waiting.pop(holder)
            on_granted = requests.popleft()
            if requests:  # To the back, so that holders take turns.
                self._waiting[holder] = requests
            return on_granted

    def _held(self, holder: Holder | None) -> int:
        return self._by_chat[holder] + self._by_payer[holder.payer] if holder else 0

    def _count(self, holder: Holder | None, change: int) -> None:
        self._free -= change
        if holder:
            # ``+=`` drops the counts that reach zero.
            self._by_chat += {holder: change}
            self._by_payer += {holder.payer: change}
