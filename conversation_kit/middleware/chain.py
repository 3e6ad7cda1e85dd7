from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from django.utils.module_loading import import_string

from conversation_kit.requests import RunRequest

#: What a handler returns is the kit's own. Middleware passes it back untouched.
Handler = Callable[[RunRequest], Awaitable[Any]]


@cache
def chain(paths: tuple[str, ...], handler: Handler) -> Handler:
    for path in reversed(paths):
        handler = import_string(path)(handler)
    return handler
