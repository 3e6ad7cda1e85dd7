"""Thread pools that share their threads out, and look after Django's connections."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from django.db import close_old_connections, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from . import pools
from .forking import prepare_for_forks
from .locale import RequestLocale
from .sharing import Shares, current_holder

P = ParamSpec("P")
T = TypeVar("T")

#: For how long after it took a connection a thread waits for more queries to use it for.
SPELL_SECONDS = 0.05

#: Makes a job's call, with whatever the thread has to do before and after.
Caller = Callable[[Callable[[], Any]], Any]
Job = Callable[[Caller], None]


class DjangoExecutor(ThreadPoolExecutor):
    """Shares its threads out, and treats each job as Django treats a request."""

    def __init__(self, threads: int, name: str, connection: type | None = None) -> None:
        initializer = connection and partial(pools.use_on_this_thread, connection)
        super().__init__(threads, f"conversation-kit-{name}", initializer)
        self._shares = Shares(threads)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        prepare_for_forks()
        locale, holder, future = RequestLocale.current(), current_holder.get(), Future[T]()

        def localized() -> T:
            # Jobs arrive as ``context.run``, but Django's state in it is tied to another thread.
            if isinstance(context := getattr(fn, "__self__", None), Context):
                context.run(locale.activate)
            return fn(*args, **kwargs)

        def job(call: Caller) -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(call(localized))
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._shares.release(holder)

        self._shares.request(holder, partial(self._start, job))
        return future

    def _start(self, job: Job) -> None:
        super().submit(job, _as_a_request)


class QueryExecutor(DjangoExecutor):
    """Treats jobs that come close together as one request, so that they share a connection.

    A prompt is several short jobs in a row, and connecting costs more than their queries do.
    """

    def __init__(self, threads: int, name: str, connection: type | None = None) -> None:
        super().__init__(threads, name, connection)
        self._waiting: list[Spell] = []

    def _start(self, job: Job) -> None:
        try:
            spell = self._waiting.pop()
        except IndexError:
            ThreadPoolExecutor.submit(self, Spell(self._waiting).work, job)
        else:
            spell.inbox.put(job)


class Spell:
    """One thread's time with a connection. Between jobs it is in ``waiting``, to be given one."""

    def __init__(self, waiting: list["Spell"]) -> None:
        self.inbox: SimpleQueue[Job] = SimpleQueue()
        self._waiting = waiting
        self._ends: float | None = None
        # Kept, since a test that begins meanwhile may give every thread its own connections.
        self._used: Sequence[BaseDatabaseWrapper] = []
        self._wants_more = False

    def work(self, job: Job | None) -> None:
        while job:
            self._wants_more = False
            with suppress(RuntimeError):  # No thread for some other job. The inbox may have one.
                job(self._call)
            job = self._next() if self._wants_more else None
        for connection in self._used:
            try:
                connection.close_if_unusable_or_obsolete()
            except Exception:  # Such as pytest-django's, once its test has ended.
                connection.close()

    def _call(self, fn: Callable[[], T]) -> T:
        if self._ends is None:
            self._ends = time.monotonic() + SPELL_SECONDS
            close_old_connections()
        try:
            result = fn()  # A failure ends the spell, since the connection may be why.
        finally:
            self._used = connections.all(initialized_only=True)
        if self._seconds_left() and not any(used.errors_occurred for used in self._used):
            # Before the result is told, or the caller's next job would go to another thread.
            self._wants_more = True
            self._waiting.append(self)
        return result

    def _next(self) -> Job | None:
        try:
            return self.inbox.get(timeout=self._seconds_left())
        except Empty:
            try:
                self._waiting.remove(self)
            except ValueError:  # Chosen at the last moment, so a job is on its way.
                return self.inbox.get()
        return None

    def _seconds_left(self) -> float:
        return max((self._ends or 0) - time.monotonic(), 0)


def _as_a_request(fn: Callable[[], T]) -> T:
    close_old_connections()
    try:
        return fn()
    finally:
        close_old_connections()
