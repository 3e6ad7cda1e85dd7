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


class Chat(NamedTuple):
    """The conversation that some work is for, and who pays for it."""

    payer: str
    thread_id: str


#: Unset for the process's own work, which is nobody's and takes whatever is free.
current_chat: ContextVar[Chat | None] = ContextVar("current_chat", default=None)


def work_for(payer: str, thread_id: str) -> Token[Chat | None]:
    """Say whom the rest of this task is for. Before a sign-in, an address stands for the payer."""
    # Threads without an owner have no payer, and are not all one person's.
    return current_chat.set(Chat(payer or thread_id, thread_id))


@contextmanager
def working_for(payer: str, thread_id: str) -> Iterator[None]:
    token = work_for(payer, thread_id)
    try:
        yield
    finally:
        current_chat.reset(token)


_tabs: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


@asynccontextmanager
async def tabs_turn() -> AsyncIterator[None]:
    """Hold this for work that all of a chat's tabs do at the same moment.

    Together they would finish no sooner, and everyone else would wait for the GIL behind them.
    """
    key = asyncio.get_running_loop(), current_chat.get()
    turns = _tabs.setdefault(key, asyncio.Semaphore(TABS_AT_ONCE))
    async with AsyncExitStack() as held:
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                await held.enter_async_context(turns)
        yield


class Shares:
    """A fixed number of places. The more that someone holds, the more they must leave free.

    A chat gets another only while more are free than it and its payer hold, added up.
    One chat can therefore fill a third of the places, and one payer half of them.
    """

    def __init__(self, places: int) -> None:
        self._free = places
        self._by_chat: Counter[Chat] = Counter()
        self._by_payer: Counter[str] = Counter()
        self._waiting: dict[Chat | None, deque[Callable[[], object]]] = {}
        self._lock = threading.Lock()

    def request(self, chat: Chat | None, on_granted: Callable[[], object]) -> None:
        """Call back, now or from ``release``, once the chat has a place."""
        with self._lock:
            self._waiting.setdefault(chat, deque()).append(on_granted)
        self._grant()

    def release(self, chat: Chat | None) -> None:
        with self._lock:
            self._count(chat, -1)
        self._grant()

    def _grant(self) -> None:
        while on_granted := self._next():
            on_granted()

    def _next(self) -> Callable[[], object] | None:
        with self._lock:
            for chat in self._waiting if self._free else ():
                if self._held(chat) < self._free:
                    break
            else:
                return None
            self._count(chat, +1)
            requests = self._waiting.pop(chat)
            on_granted = requests.popleft()
            if requests:  # To the back, so that chats take turns.
                self._waiting[chat] = requests
            return on_granted

    def _held(self, chat: Chat | None) -> int:
        return self._by_chat[chat] + self._by_payer[chat.payer] if chat else 0

    def _count(self, chat: Chat | None, change: int) -> None:
        self._free -= change
        if chat:
            # ``+=`` drops the counts that reach zero.
            self._by_chat += {chat: change}
            self._by_payer += {chat.payer: change}
