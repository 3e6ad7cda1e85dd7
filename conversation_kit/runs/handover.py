"""Who has a thread: the assistant, nobody yet, or a person. A change is one conditional write."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext

from conversation_kit import signals
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.identity import User
from conversation_kit.models import Run, Thread, scheduled
from conversation_kit.text.cleaning import database_safe

from .hub import nudge
from .stopping import request_stop

MAX_REASON_CHARS = 500


def hand_over(thread_id: str, reason: str) -> None:
    reason = database_safe(reason)[:MAX_REASON_CHARS]
    fields = {"handover_reason": reason, "handed_over_at": timezone.now()}
    if _change(thread_id, Q(handover=""), Thread.Handover.WAITING, **fields):
        Run.objects.filter(scheduled(), thread=thread_id).update(stop_requested=True)


def take_over(thread_id: str, by: User, name: str) -> None:
    fields = {"taken_by_name": name, "handed_over_at": timezone.now()}
    if _change(thread_id, Q(taken_by=None), Thread.Handover.TAKEN, by, **fields):
        request_stop(thread_id)
    elif not Thread.objects.filter(pk=thread_id, taken_by=by).exists():
        raise Refused("busy", gettext("Someone else has taken this chat over."))


def hand_back(thread_id: str) -> None:
    fields = {"handover_reason": "", "handed_over_at": None, "taken_by_name": ""}
    _change(thread_id, ~Q(handover=""), "", **fields)


def release(person: User) -> None:
    """Have the threads that a person has taken wait for someone else."""
    fields = {"taken_by_name": "", "handed_over_at": timezone.now()}
    for thread_id in Thread.objects.filter(taken_by=person.pk).values_list("pk", flat=True):
        with suppress(ThreadNotFound):
            _change(thread_id, Q(taken_by=person.pk), Thread.Handover.WAITING, **fields)


def _change(thread_id: str, only_if: Q, state: str, by: User = None, **fields: Any) -> bool:
    thread = Thread.objects.filter(pk=thread_id)
    if thread.filter(only_if).update(handover=state, taken_by=by, **fields):
        kit_connection().on_commit(partial(_announce, thread_id, str(state), by))
        return True
    if not thread.exists():
        raise ThreadNotFound(thread_id)
    return False


def _announce(thread_id: str, state: str, by: User) -> None:
    nudge(thread_id)
    signals.handover_changed.send_robust(Thread, thread_id=thread_id, state=state, by=by)
