"""Telling the site that someone is given a thread's words, and noting staff in the admin's log."""

from datetime import timedelta
from typing import Literal

from django.apps import apps
from django.db import router
from django.utils import timezone

from conversation_kit import signals
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.identity import User
from conversation_kit.models import Thread
from conversation_kit.models.subjects import type_of

Via = Literal[
    "socket", "ag_ui", "ai_sdk", "page", "file", "download", "transcript", "admin", "export"
]

LOG_MESSAGES: dict[Via, str] = {"file": "Opened a file.", "download": "Downloaded the thread."}
#: An open page asks for itself again and again, and that is one reading.
ONE_READING = timedelta(minutes=10)


def note_read(thread_id: str, user: User, via: Via) -> None:
    signals.thread_read.send_robust(Thread, thread_id=thread_id, user=user, via=via)


async def anote_read(thread_id: str, user: User, via: Via) -> bool:
    """Return ``False`` if there is no such thread yet, and so nothing to read."""

    def note_if_there() -> bool:
        if is_there := Thread.objects.filter(pk=thread_id).exists():
            note_read(thread_id, user, via)
        return is_there

    return not signals.thread_read.has_listeners(Thread) or await in_site_thread(note_if_there)


def note_staff_read(thread_id: str, user: User, via: Via) -> None:
    """Call before the words are given out, so that none are if the log cannot be written."""
    if apps.is_installed("django.contrib.admin"):
        from django.contrib.admin.models import CHANGE, LogEntry

        log = LogEntry.objects.using(router.db_for_write(LogEntry))
        entry = {
            "user_id": user.pk,
            "content_type": type_of(Thread),
            "object_id": thread_id,
            "change_message": LOG_MESSAGES.get(via, "Read the thread."),
        }
        if not log.filter(**entry, action_time__gt=timezone.now() - ONE_READING).exists():
            log.create(**entry, object_repr=thread_id, action_flag=CHANGE)
    note_read(thread_id, user, via)
