"""Asking again, for as long as a socket or a stream is open, whether its holder may have it."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib.sessions.backends.base import SessionBase
from django.http import HttpRequest
from django.utils.translation import gettext

from conversation_kit.access.subjects import SubjectWatch
from conversation_kit.concurrency.sharing import tabs_turn
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity, identify
from conversation_kit.requests import RunRequest

#: How long a client that only listens goes on hearing a run after its user has logged out.
RECHECK_SECONDS = 5.0

Finder = Callable[[], Identity | None]


class SignedOut(Refused):
    """Nobody is signed in, or no longer the same person."""

    def __init__(self) -> None:
        super().__init__("unauthenticated", gettext("You are not signed in."))


class SignIn:
    """The sign-in behind one open socket or stream."""

    def __init__(self, asker: RunRequest, find: Finder) -> None:
        #: What the transport knows. Its identity is that of the last check.
        self.asker = asker
        self._find, self._subject = find, SubjectWatch()
        self._checked_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._checked_at > RECHECK_SECONDS

    @property
    def seconds_left(self) -> float | None:
        expires_at = self.asker.identity.expires_at
        return expires_at.timestamp() - time.time() if expires_at else None

    async def check(self, *, for_a_run: bool = False) -> None:
        """Raise ``SignedOut``, or ``ThreadNotFound`` if the subject is no longer theirs."""
        self._checked_at = time.monotonic()
        identity = await look_up(self._find, at_once=for_a_run)
        if identity.owner_key != self.asker.identity.owner_key:
            raise SignedOut
        self.asker = replace(self.asker, identity=identity)
        if not for_a_run:  # A new run looks the subject up itself.
            await self.check_subject()

    async def check_subject(self) -> None:
        await self._subject.check(self.asker)


async def look_up(find: Finder, *, at_once: bool = False) -> Identity:
    run = in_site_thread if conf.AUTHENTICATE else in_database_thread
    async with nullcontext() if at_once else tabs_turn():
        if (identity := await run(find)) is None:
            raise SignedOut
    return identity


def identify_afresh(request: HttpRequest, session_key: str | None) -> Identity | None:
    """Only a freshly loaded session shows a logout."""
    request = copy(request)
    request.session = _SessionCopy(session_key)
    return identify(request)


class _SessionCopy(SessionBase):
    """Reads a session and never writes it, since no response follows that could set a cookie.

    After ``SECRET_KEY`` is rotated, Django would move the session to a key that no browser has.
    """

    def load(self) -> dict[str, Any]:
        return dict(import_module(settings.SESSION_ENGINE).SessionStore(self.session_key).items())

    def cycle_key(self) -> None:
        pass

    def save(self, must_create: bool = False) -> None:
        pass

    def delete(self, session_key: str | None = None) -> None:
        pass
