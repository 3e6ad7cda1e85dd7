"""How the kit's threads use Django's PostgreSQL pool, if the site has one.

Tools may not empty it, and the kit's own queries do not wait when something else has.
"""

import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from django.db import connections

from conversation_kit.conf import conf

from .forking import reset_in_child
from .sharing import Holder, Shares, current_holder

if TYPE_CHECKING:
    from django.db.backends.postgresql.base import DatabaseWrapper as Mixin
else:
    Mixin = object

#: The part of a pool that tools may hold. The rest is for hooks, views and the kit.
TOOLS_PART = 0.75
#: How long the kit's own queries wait for the pool, and then for a connection beside it.
POOL_SECONDS = 0.025
CONNECT_SECONDS = 2

_lock = threading.Lock()


def use_on_this_thread(mixin: type[Mixin]) -> None:
    """Give a new thread its own kind of connection to every pooled database."""
    for alias, settings in connections.settings.items():
        if settings["OPTIONS"].get("pool") and connections[alias].vendor == "postgresql":
            backend = type(connections[alias])
            connections[alias] = type(backend.__name__, (mixin, backend), {})(settings, alias)


class ToolConnection(Mixin):
    """Waits for its share of the pool before it takes a connection."""

    _held: tuple[Shares, Holder | None] | None = None

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        if self._held is None:
            self._wait_for_share()
        return super().get_new_connection(conn_params)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._release()

    def close_if_unusable_or_obsolete(self) -> None:
        super().close_if_unusable_or_obsolete()
        if self.connection is None:  # It may have had its share, and failed to connect.
            self._release()

    def _wait_for_share(self) -> None:
        with _lock:
            shares = _tools_shares(self.alias, self.pool.max_size)
        holder, granted = current_holder.get(), Future[None]()
        shares.request(holder, lambda: granted.set_result(None))
        try:
            granted.result(conf.MAX_RUN_SECONDS)
        except TimeoutError:
            granted.add_done_callback(lambda _: shares.release(holder))
            raise self.Database.OperationalError("Other tools hold the pool.") from None
        self._held = shares, holder

    def _release(self) -> None:
        if held := self._held:
            self._held = None
            held[0].release(held[1])


class KitConnection(Mixin):
    """Connects beside the pool when that has no connection free."""

    _beside_pool = False
    _in_a_hurry = False

    @property
    def pool(self) -> Any:
        if self._beside_pool:
            return None
        return _Hurried(super().pool) if self._in_a_hurry else super().pool

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        self._beside_pool, self._in_a_hurry = False, True
        with suppress(self.Database.OperationalError):
            return super().get_new_connection(conn_params)
        self._beside_pool = True
        with suppress(self.Database.OperationalError):
            return super().get_new_connection({"connect_timeout": CONNECT_SECONDS, **conn_params})
        # The server is away, or takes no more clients.
        self._beside_pool = self._in_a_hurry = False
        return super().get_new_connection(conn_params)


class _Hurried:
    """A pool that hardly waits. Django asks it for a connection without giving a timeout."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    def getconn(self) -> Any:
        return self._pool.getconn(timeout=POOL_SECONDS)


@cache
def _tools_shares(alias: str, pool_size: int) -> Shares:
    return Shares(max(1, int(pool_size * TOOLS_PART)))


@reset_in_child
def _forget_shares() -> None:
    global _lock
    _lock = threading.Lock()
    _tools_shares.cache_clear()
