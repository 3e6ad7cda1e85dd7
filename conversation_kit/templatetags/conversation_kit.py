import json
import re
from collections.abc import Mapping
from typing import Any

from django import template
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Model
from django.urls import get_script_prefix

from conversation_kit.access import auditing
from conversation_kit.conf import conf
from conversation_kit.models import THREAD_ID_PATTERN, Thread
from conversation_kit.models.subjects import key_of
from conversation_kit.rendering import read_only
from conversation_kit.transports.page.files import too_large_message
from conversation_kit.transports.page.threads import MAX_COMMENT_CHARS, MAX_TITLE_CHARS
from conversation_kit.transports.page.views import login_url
from conversation_kit.transports.python import transcripts

register = template.Library()

TRANSCRIPT_STYLES = [
    "controls",
    "layout",
    "messages",
    "prose",
    "tools",
    "activities",
    "code",
    "transcript",
]
MODES = ["inline", "corner", "dock", "page"]


@register.inclusion_tag("conversation_kit/chat.html", takes_context=True)
def conversation_chat(
    context: template.Context,
    /,
    *,
    mode: str = "inline",
    agent: str = "",
    title: str = "",
    subject: Model | None = None,
    thread: Thread | str | None = None,
    **options: object,  # Django wants the name ``context`` for the first argument too.
) -> dict[str, Any]:
    """Put the chat into a page. It adds nothing personal, so the page can still be cached."""
    shared = options.pop("context", None) or {}
    if options:
        raise TypeError(f"conversation_chat has no option {min(options)!r}.")
    if not isinstance(shared, Mapping):
        raise ValueError(f"conversation_chat's context is a dictionary, not {shared!r}.")
    if mode not in MODES:
        raise ValueError(f"conversation_chat's mode is one of {MODES}, not {mode!r}.")
    if agent and agent not in conf.AGENTS:
        raise ValueError(f"CONVERSATION_KIT_AGENTS has no agent {agent!r}.")
    if not (subject is None or isinstance(subject, Model)):
        raise ValueError(f"conversation_chat's subject is a model instance, not {subject!r}.")
    thread_id = thread.pk if isinstance(thread, Thread) else str(thread or "")
    if thread_id and not re.fullmatch(THREAD_ID_PATTERN, thread_id):
        raise ValueError(f"conversation_chat's thread is a Thread or its id, not {thread_id!r}.")
    return {
        "mode": mode,
        "has_launcher": mode in {"corner", "dock"},
        "agent": agent,
        "title": title,
        "subject": "" if subject is None else key_of(subject),
        "thread": thread_id,
        "context": json.dumps(dict(shared), cls=DjangoJSONEncoder) if shared else "",
        "nonce": _nonce_in(context),
        "socket_url": f"{get_script_prefix()}ws/chat/",
        "login_url": login_url(),
        "max_files": conf.MAX_ATTACHMENTS,
        "max_file_bytes": conf.MAX_ATTACHMENT_BYTES,
        "max_title_chars": MAX_TITLE_CHARS,
        "max_comment_chars": MAX_COMMENT_CHARS,
        "file_too_large": too_large_message(),
    }


@register.inclusion_tag("conversation_kit/transcript.html", takes_context=True)
def conversation_transcript(context: template.Context, thread: Thread | str) -> dict[str, Any]:
    """Show a thread as its owner sees it, to whoever gets the page. It checks no ownership."""
    row, entries = transcripts.read(thread.pk if isinstance(thread, Thread) else thread)
    auditing.note_read(
        row.pk, getattr(getattr(context, "request", None), "user", None), "transcript"
    )
    return {
        "turns": read_only.turns_of(entries),
        "stylesheets": [f"conversation_kit/{name}.css" for name in TRANSCRIPT_STYLES],
        "nonce": _nonce_in(context),
    }


def _nonce_in(context: template.Context) -> str:
    # From Django's context processor, or else from django-csp.
    nonce = context.get("csp_nonce", getattr(getattr(context, "request", None), "csp_nonce", None))
    return "" if nonce is None else str(nonce)
