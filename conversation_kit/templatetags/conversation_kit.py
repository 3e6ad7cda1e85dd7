import re
from typing import Any

from django import template
from django.db.models import Model
from django.urls import get_script_prefix

from conversation_kit.conf import conf
from conversation_kit.models import THREAD_ID_PATTERN, Thread
from conversation_kit.models.subjects import key_of
from conversation_kit.transports.page.files import too_large_message
from conversation_kit.transports.page.threads import MAX_COMMENT_CHARS, MAX_TITLE_CHARS
from conversation_kit.transports.page.views import login_url

register = template.Library()

MODES = ["inline", "corner", "page"]


@register.inclusion_tag("conversation_kit/chat.html", takes_context=True)
def conversation_chat(
    context: template.Context,
    *,
    mode: str = "inline",
    agent: str = "",
    title: str = "",
    subject: Model | None = None,
    thread: Thread | str | None = None,
) -> dict[str, Any]:
    """Put the chat into a page. It holds nothing personal, so the page can still be cached."""
    if mode not in MODES:
        raise ValueError(f"conversation_chat's mode is one of {MODES}, not {mode!r}.")
    if agent and agent not in conf.AGENTS:
        raise ValueError(f"CONVERSATION_KIT_AGENTS has no agent {agent!r}.")
    if not (subject is None or isinstance(subject, Model)):
        raise ValueError(f"conversation_chat's subject is a model instance, not {subject!r}.")
    thread_id = thread.pk if isinstance(thread, Thread) else str(thread or "")
    if thread_id and not re.fullmatch(THREAD_ID_PATTERN, thread_id):
        raise ValueError(f"conversation_chat's thread is a Thread or its id, not {thread_id!r}.")
    # From Django's context processor, or else from django-csp.
    nonce = context.get("csp_nonce", getattr(getattr(context, "request", None), "csp_nonce", None))
    return {
        "mode": mode,
        "agent": agent,
        "title": title,
        "subject": "" if subject is None else key_of(subject),
        "thread": thread_id,
        "nonce": "" if nonce is None else str(nonce),
        "socket_url": f"{get_script_prefix()}ws/chat/",
        "login_url": login_url(),
        "max_files": conf.MAX_ATTACHMENTS,
        "max_file_bytes": conf.MAX_ATTACHMENT_BYTES,
        "max_title_chars": MAX_TITLE_CHARS,
        "max_comment_chars": MAX_COMMENT_CHARS,
        "file_too_large": too_large_message(),
    }
