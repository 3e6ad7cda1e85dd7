"""Who is asking. Every transport finds out here, from an ``HttpRequest``."""

import asyncio
import hashlib
import inspect
import ipaddress
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.contrib.auth import get_user
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest
from django.utils.crypto import salted_hmac
from django.utils.module_loading import import_string

from .concurrency import blocking
from .conf import conf
from .db.transactions import write_transaction
from .models import Attachment, Thread

__all__ = ["Identity"]

GUEST_SESSION_KEY = "conversation_kit_guest"
VISITOR_SESSION_KEY = "conversation_kit_visitor"

#: The site's user model, or ``AnonymousUser``. Hosts narrow it in their own hooks.
User = Any


@dataclass(frozen=True, kw_only=True, slots=True)
class Identity:
    """A user, a guest's browser or, with neither, the site's own code."""

    user: User = field(default_factory=AnonymousUser)
    #: When the credential runs out. Open sockets close then.
    expires_at: datetime | None = None
    guest: str = ""
    network: str = ""

    @property
    def payer(self) -> str:
        """Whose limits apply. A guest's network, because cookies are easy to drop."""
        if self.user.pk is not None:
            return hashlib.sha256(f"user:{self.user.pk}".encode()).hexdigest()
        return self.network

    @property
    def owner_key(self) -> tuple[Any, str]:
        """Equal for two identities of the same person or browser."""
        return self.user.pk, self.guest


def identify(request: HttpRequest) -> Identity | None:
    """Ask the site's hook, then the session. ``None`` means not signed in."""
    if identity := identify_by_hook(request):
        return identity
    return identify_by_session(request)


def identify_by_hook(request: HttpRequest) -> Identity | None:
    found = import_string(conf.AUTHENTICATE)(request) if conf.AUTHENTICATE else None
    while inspect.isawaitable(found):
        found = blocking.call(asyncio.wait_for, found, None)
    if found is None:
        return None
    identity = found if isinstance(found, Identity) else Identity(user=found)
    if identity.expires_at and identity.expires_at <= datetime.now(identity.expires_at.tzinfo):
        return None
    return identity if identity.user.is_authenticated and identity.user.is_active else None


def identify_by_session(request: HttpRequest) -> Identity | None:
    # Not ``request.user``: a lazy object keeps its request alive for as long as the run.
    if (user := get_user(request)).is_authenticated:
        return Identity(user=user)
    if conf.ALLOW_GUESTS and (guest := request.session.get(GUEST_SESSION_KEY)):
        return Identity(guest=guest, network=_network(request))
    return None


def welcome_guest(request: HttpRequest) -> None:
    """Give a visitor's session a guest name, if the site has guests."""
    if conf.ALLOW_GUESTS and not request.user.is_authenticated:
        request.session.setdefault(GUEST_SESSION_KEY, secrets.token_hex(16))


def visitor_name(request: HttpRequest, identity: Identity | None) -> str:
    """Name a session that is not signed in, so that the page knows it again once it is.

    Django keeps a session's data through a login, and drops it at a logout or a change of user.
    """
    if identity is None or identity.guest:
        request.session.setdefault(VISITOR_SESSION_KEY, secrets.token_hex(16))
    return str(request.session.get(VISITOR_SESSION_KEY, ""))


def adopt_guest_threads(request: HttpRequest | None, user: User, **kwargs: object) -> None:
    """Receives ``user_logged_in``: what the browser owned becomes the account's."""
    if guest := getattr(request, "session", {}).pop(GUEST_SESSION_KEY, None):
        with write_transaction():
            Thread.objects.filter(owner=None, guest=guest).update(owner=user, guest="")
            Attachment.objects.filter(owner=None, guest=guest).update(owner=user, guest="")


def _network(request: HttpRequest) -> str:
    network = request.META.get("REMOTE_ADDR") or ""
    try:
        address = ipaddress.IPv6Address(network)
    except ValueError:
        pass
    else:  # One IPv6 subscriber has a whole /64 to pick addresses from.
        network = str(address.ipv4_mapped or ipaddress.ip_network((address, 64), strict=False))
    return salted_hmac("conversation_kit.network", network, algorithm="sha256").hexdigest()
