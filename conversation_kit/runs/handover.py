"""Who has a thread: the assistant, nobody yet, or a person. A change is one conditional write."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.db.models import Q, Value
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext

from conversation_kit import signals
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.identity import User
from conversation_kit.models import Thread
from conversation_kit.text.cleaning import database_safe

from .accept import request_stop
from .hub import nudge

MAX_REASON_CHARS = 500


def hand_over(thread_id: str, reason: str) -> None:
    reason = database_safe(reason)[:MAX_REASON_CHARS]
    fields = {"handover_reason": reason, "handed_over_at": timezone.now()}
    _change(thread_id, Q(handover=""), Thread.Handover.WAITING, **fields)


def take_over(thread_id: str, by: User, name: str, instead_of: User) -> bool:
    """``handed_over_at`` stays as it is: it says since when a person has been asked for."""
    is_free = Q(taken_by=None) | (Q(taken_by=instead_of) & ~Q(taken_by=by))
    if _change(thread_id, is_free, Thread.Handover.TAKEN, by, taken_by_name=name):
        request_stop(thread_id)
        return True
    if not Thread.objects.filter(pk=thread_id, taken_by=by).exists():
        raise Refused("busy", gettext("Someone else has taken this chat over."))
    return False


def hand_back(thread_id: str) -> bool:
    fields = {"handover_reason": "", "handed_over_at": None, "taken_by_name": ""}
    return _change(thread_id, ~Q(handover=""), "", **fields)


def release(person: User) -> None:
    """Have the threads that a person has taken wait for someone else."""
    since = Coalesce("handed_over_at", Value(timezone.now()))
    fields = {"taken_by_name": "", "handed_over_at": since}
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
