from collections.abc import Mapping, Sequence

from django.utils.translation import gettext

STATUSES = {
    "invalid": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "busy": 409,
    "duplicate": 409,
    "stale": 409,
    "too_late": 409,
    "handed_over": 409,
    "unreadable": 409,
    "too_large": 413,
    "not_json": 415,
    "unsupported_type": 415,
    "rate_limited": 429,
    "over_budget": 429,
    "unavailable": 503,
}
#: For the codes of a site's own middleware.
OTHER_STATUS = 422


class ChatError(Exception):
    """Carries a stable ``code`` for programs and a ``message`` fit for an end user."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class Refused(ChatError):
    """A run was not started, and nothing changed."""


class AlreadyDecided(Refused):
    """An approval was answered before. ``decision`` is ``approved`` or ``denied``."""

    def __init__(self, code: str, message: str, decision: str = "") -> None:
        super().__init__(code, message)
        self.decision = decision


class FormRefused(Refused):
    """A form was not accepted, and is still open. ``errors`` has the messages by field."""

    def __init__(
        self, code: str, message: str, errors: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        super().__init__(code, message)
        self.errors = errors or {}


class RunFailed(ChatError):
    """A run ended in an error. Its prompt and partial answer are stored."""


class ThreadNotFound(Exception):
    """The thread is someone else's, has no owner, or was just deleted."""


def http_status(code: str) -> int:
    return STATUSES.get(code, OTHER_STATUS)


def unreadable(cause: str) -> Refused:
    message = gettext("This chat's stored conversation cannot be read: %(cause)s.")
    return Refused("unreadable", message % {"cause": cause})


def busy() -> Refused:
    return Refused("busy", gettext("An answer is still being written."))


def duplicate() -> Refused:
    return Refused("duplicate", gettext("This message was already received."))


def unavailable() -> Refused:
    return Refused(
        "unavailable", gettext("The chat is not available right now. Try again shortly.")
    )


def handed_over() -> Refused:
    return Refused("handed_over", gettext("That has to wait until the assistant is back."))
