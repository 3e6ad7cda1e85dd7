"""Reading a WebSocket's handshake as Django would read a request.

The consumer does this itself, so that it is safe under any router, with or without middleware.
"""

import io
import logging
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from channels.auth import UserLazyObject
from django.conf import settings
from django.contrib import auth
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.utils import translation
from django.utils.http import is_same_domain

from conversation_kit.identity import Identity

from .sign_in import identify_afresh

logger = logging.getLogger("conversation_kit")

Scope = Mapping[str, Any]


def as_request(scope: Scope) -> HttpRequest:
    headers = dict(scope.get("headers", ()))
    # Daphne gives sockets no scheme. A page cannot set headers on one, so this one is safe.
    secure = (
        scope.get("scheme") in {"wss", "https"}
        or headers.get(b"x-forwarded-proto") == b"https"
        or (scope.get("server") or ("", 0))[1] == 443
    )
    http = {**scope, "type": "http", "method": "GET", "scheme": "https" if secure else "http"}
    return ASGIRequest(http, io.BytesIO())


def origin_is_trusted(request: HttpRequest) -> bool:
    """Apply the rule of Django's CSRF protection: our own origin, or a listed one."""
    origin = request.headers.get("Origin")
    if origin is None:  # Not a browser, so it has no one else's cookies to borrow.
        return True
    try:
        if origin == f"{request.scheme}://{request.get_host()}" or _is_listed(origin):
            return True
    except (DisallowedHost, ValueError):
        pass
    logger.warning("Refused a request from %.200r, which is not in CSRF_TRUSTED_ORIGINS", origin)
    return False


def language_of(request: HttpRequest) -> str:
    chosen = request.GET.get("language", "")
    if "django.middleware.locale.LocaleMiddleware" not in settings.MIDDLEWARE and not chosen:
        return str(settings.LANGUAGE_CODE)
    try:
        return translation.get_supported_language_variant(chosen)
    except LookupError:
        return translation.get_language_from_request(request)


def identify_socket(scope: Scope) -> Identity | None:
    """Find out who holds a socket now."""
    vouched = scope.get("user")
    if vouched is not None and type(vouched) is not UserLazyObject and vouched.is_authenticated:
        # The host's own ASGI middleware signed them in.
        user = auth.get_user_model()._default_manager.filter(pk=vouched.pk).first()
        return Identity(user=user) if user and user.is_active else None
    request = as_request(scope)
    return identify_afresh(request, request.COOKIES.get(settings.SESSION_COOKIE_NAME))


def _is_listed(origin: str) -> bool:
    asked = urlsplit(origin)
    return any(
        listed.scheme == asked.scheme and is_same_domain(asked.netloc, listed.netloc.lstrip("*"))
        for listed in map(urlsplit, settings.CSRF_TRUSTED_ORIGINS)
    )
