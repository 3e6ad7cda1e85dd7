"""A thread pool that shares its threads out, and looks after Django's connections."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import Context
from functools import partial
from typing import ParamSpec, TypeVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .connections import as_a_request, connect_beside_pools
from .locale import RequestLocale
from .sharing import Shares, current_chat

P = ParamSpec("P")
T = TypeVar("T")


class DjangoExecutor(ThreadPoolExecutor):
    """Shares its threads out, and by default treats each job as Django treats a request."""

    def __init__(
        self,
        threads: int,
        name: str,
        *,
        around_job: Callable[[], AbstractContextManager[None]] = as_a_request,
        beside_pools: bool = False,
    ) -> None:
        super().__init__(threads, f"conversation-kit-{name}", self._set_up_thread, (beside_pools,))
        self._shares, self._around_job = Shares(threads), around_job
        # A forked child drops other threads' locals, and MySQL's driver would hang up for both.
        self._connections: list[BaseDatabaseWrapper] = []

    def _set_up_thread(self, beside_pools: bool) -> None:
        if beside_pools:
            connect_beside_pools()
        self._connections += connections.all()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        locale, chat, future = RequestLocale.current(), current_chat.get(), Future[T]()

        def call() -> T:
            # Jobs arrive as ``context.run``, but Django's state in it is tied to another thread.
            if isinstance(context := getattr(fn, "__self__", None), Context):
                context.run(locale.activate)
            with self._around_job():
                return fn(*args, **kwargs)

        def job() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    fulfil(future, call)
            finally:
                self._shares.release(chat)

        self._shares.request(chat, partial(super().submit, job))
        return future


def fulfil(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
