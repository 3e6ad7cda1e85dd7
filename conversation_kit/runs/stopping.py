"""Stopping a run from any process or thread."""

from functools import partial

from django.db.models import Q

from conversation_kit.access import policy
from conversation_kit.db.transactions import kit_connection
from conversation_kit.identity import Identity
from conversation_kit.models import Run, WaitingPrompt

from .hub import nudge


def request_stop(
    thread_id: str, *, run_id: str | None = None, identity: Identity | None = None
) -> bool:
    """Flag the live run, or withdraw the waiting prompt of this id. Says if there was either."""
    here = Q(thread=thread_id)
    if identity is not None:
        here &= Q(thread__in=policy.own_threads(identity).filter(pk=thread_id))
    runs, found = Run.objects.filter(here, live=True), 0
    if run_id is not None:
        # In this order, so that a prompt that becomes a run meanwhile is still found.
        found, _ = WaitingPrompt.objects.filter(here, client_id=run_id).delete()
        runs = runs.filter(Q(client_id=run_id) | Q(request_id=run_id, attempt__gt=1))
    # Twice: an update that waited for one attempt to settle does not see the next.
    if not (found or runs.update(stop_requested=True) or runs.update(stop_requested=True)):
        return False
    kit_connection().on_commit(partial(nudge, thread_id))
    return True
