"""Keeping runs out of a WSGI server, whose workers are killed when a request takes too long."""

import logging
from functools import cache
from typing import Any

from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest
from django.utils.translation import gettext

from conversation_kit.exceptions import Refused

logger = logging.getLogger("conversation_kit")

FIX = (
    "Run an ASGI server too, as with `daphne conversation_kit.asgi:application`, and have your "
    'proxy send it /ws/chat/ and the URLs of conversation_kit.urls. See "Beside WSGI" in the docs.'
)
KEY = "conversation_kit.wsgi_server"


def note_request(sender: type, environ: dict[str, Any] | None = None, **_: object) -> None:
    """Only this signal tells a server's requests from those of Django's test client."""
    if environ and issubclass(sender, WSGIHandler):
        environ[KEY] = True
        if environ.get("PATH_INFO", "").startswith("/ws/chat/"):
            _log_the_fix()


def is_in_worker(request: HttpRequest) -> bool:
    return KEY in request.META


def check_not_in_worker(request: HttpRequest) -> None:
    if is_in_worker(request):
        _log_the_fix()
        message = gettext("The chat needs an ASGI server, and a WSGI server got this request.")
        raise Refused("unavailable", message)


@cache  # Once is enough, and every open page keeps trying.
def _log_the_fix() -> None:
    logger.error("A chat's request reached a WSGI server, which cannot answer it. %s", FIX)
