"""Making a thread for its first message."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from django.db import IntegrityError, transaction
from django.utils.translation import gettext

from conversation_kit.access import policy, subjects
from conversation_kit.conf import conf
from conversation_kit.conversations.backends import get_backend
from conversation_kit.db.transactions import kit_connection, write_transaction
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import Thread, Tombstone
from conversation_kit.models.subjects import columns_for
from conversation_kit.requests import RunRequest


def create_thread(request: RunRequest, title: str) -> Thread:
    """Call inside a transaction, which a deleted thread's id rolls back."""
    thread = Thread(
        pk=request.thread_id,
        owner_id=request.user.pk,
        guest=request.identity.guest,
        agent=request.agent,
        title=title,
        **columns_for(request.subject),
    )
    thread.save(force_insert=True)
    # Afterwards, since the insert has waited for a deletion in progress.
    if Tombstone.covers(request.thread_id):
        raise ThreadNotFound(request.thread_id)
    return thread


@contextmanager
def own_or_new(request: RunRequest, title: str = "") -> Iterator[Thread]:
    """Find or make a request's thread, in a transaction that is the caller's if they have one."""
    with write_transaction():
        thread = _found_or_made(request, title)
        policy.check_owns(request.thread_id, request.identity, thread)
        subjects.subject_for(request, thread)
        yield thread


def _found_or_made(request: RunRequest, title: str) -> Thread:
    find = partial(Thread.objects.defer("conversation").get, pk=request.thread_id)
    with suppress(Thread.DoesNotExist):
        return find()
    if request.agent not in conf.AGENTS:
        raise Refused("invalid", gettext("This site has no agent of that name."))
    stray_text = get_backend().read_text(request.thread_id)
    policy.check_owns(request.thread_id, request.identity, None, stray_text)
    if subjects.subject_for(request, None) is None:
        subjects.check_needs_none(request)
    with suppress(IntegrityError), transaction.atomic(kit_connection().alias):
        return create_thread(request, title)
    return find()
