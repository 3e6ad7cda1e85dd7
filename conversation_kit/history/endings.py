"""What people are told about an answer that was cut short. An exception's text is never in it."""

from django.utils.translation import gettext_lazy as _

#: By cause, which clients know as the error's code.
MESSAGES = {
    "model_rate_limited": _("The assistant is in high demand. Try again in a moment."),
    "context_overflow": _(
        "This is more than the assistant can read at once. Try a shorter message."
    ),
    "model_misconfigured": _(
        "The assistant is not set up correctly. Please tell the site's staff."
    ),
    "model_rejected": _("The assistant could not accept this message."),
    "model_connection": _("The connection to the assistant was lost. Try again."),
    "model_unavailable": _("The assistant is not available right now. Try again shortly."),
    "content_filter": _("The assistant's content filter blocked this answer."),
    "empty_answer": _("The assistant gave no answer. Try again."),
    "usage_limit": _("This answer reached its usage limit."),
    "over_budget": _("You have reached your usage limit."),
    "forbidden": _("You do not have access to this assistant."),
    "timeout": _("This answer took too long and was ended."),
    "interrupted": _("The server was interrupted while answering. Try again."),
    "not_saved": _("The answer could not be added to the chat. Try again shortly."),
    "deleted": _("This chat was deleted."),
    "agent_error": _("Something went wrong while answering. Try again."),
}
#: Any other cause is the code with which a middleware refused a submitted prompt.
REFUSED = _("The message was not accepted.")

#: The cause of an ending that was stored without one.
USUAL_CAUSES = {"failed": "agent_error", "interrupted": "interrupted"}


def own_message(cause: str, error: str) -> str:
    """Return a run's error if it is written for its owner: a budget's says when it resets."""
    return error if cause == "over_budget" else ""


def message_for(cause: str) -> str:
    return str(MESSAGES.get(cause, REFUSED))
