"""What a client is told when a run fails. The exception's own text stays on the server."""

from django.utils.translation import gettext_lazy as _
from pydantic_ai import exceptions as ai

from conversation_kit.transports.ag_ui.encoder import Event

MESSAGES = {
    "model_rate_limited": _("The assistant is in high demand. Try again in a moment."),
    "context_overflow": _("This chat is too long for the assistant. Start a new one."),
    "model_misconfigured": _(
        "The assistant is not set up correctly. Please tell the site's staff."
    ),
    "model_rejected": _("The assistant could not accept this message."),
    "model_connection": _("The connection to the assistant was lost. Try again."),
    "model_unavailable": _("The assistant is not available right now. Try again shortly."),
    "content_filter": _("The assistant's content filter blocked this answer."),
    "usage_limit": _("This answer reached its usage limit."),
    "timeout": _("This answer took too long and was ended."),
    "interrupted": _("The server was interrupted while answering. Try again."),
    "not_saved": _("The answer could not be added to the chat. Try again shortly."),
    "deleted": _("This chat was deleted."),
    "agent_error": _("Something went wrong while answering. Try again."),
}

# The first match counts, so subclasses come before their bases.
CODES: list[tuple[type[Exception], str]] = [
    (ai.ModelQuotaExceededError, "model_misconfigured"),
    (ai.ModelRateLimitError, "model_rate_limited"),
    (ai.ModelContextWindowExceededError, "context_overflow"),
    (ai.ModelAuthenticationError, "model_misconfigured"),
    (ai.ModelNotFoundError, "model_misconfigured"),
    (ai.ModelRequestRejectedError, "model_rejected"),
    (ai.ModelConnectionError, "model_connection"),
    (ai.ModelAPIError, "model_unavailable"),
    (ai.ContentFilterError, "content_filter"),
    (ai.UsageLimitExceeded, "usage_limit"),
]

#: Codes that blame the prompt itself.
REJECTIONS = frozenset({"model_rejected", "context_overflow"})


def code_for(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # Every fallback model failed.
        return code_for(error.exceptions[-1])
    return next((code for kind, code in CODES if isinstance(error, kind)), "agent_error")


def error_event(code: str) -> Event:
    message = MESSAGES.get(code, MESSAGES["agent_error"])
    return {"type": "RUN_ERROR", "code": code, "message": str(message)}
