"""A thread as its owner sees it, for the site's own code to show to others."""

import json
from typing import Any

from asgiref.sync import sync_to_async

from conversation_kit.conversations.backends import get_backend
from conversation_kit.exceptions import ThreadNotFound, unreadable
from conversation_kit.history import transcript
from conversation_kit.models import Thread
from conversation_kit.rendering import documents

from . import arguments as checked
from .arguments import Id


def get_transcript(thread_id: Id) -> dict[str, Any]:
    """Return what a thread's owner sees, as their JSON download has it. It checks no ownership."""
    document: dict[str, Any] = json.loads(documents.as_json(*read(thread_id)))
    return document


async def aget_transcript(thread_id: Id) -> dict[str, Any]:
    """The async form of ``get_transcript``."""
    return await sync_to_async(get_transcript)(thread_id)


def read(thread_id: Id) -> tuple[Thread, list[transcript.Entry]]:
    threads = Thread.objects.filter(pk=checked.thread_id(thread_id))
    if (thread := threads.defer("conversation").first()) is None:
        raise ThreadNotFound(thread_id)
    history = get_backend().read(thread.pk)
    if history.problem:
        raise unreadable(history.problem)
    return thread, transcript.entries(history.messages)
